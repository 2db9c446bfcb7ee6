"""Ridge regression on random ReLU features, which gives a baseline for the advantages, and learned state weights.

A baseline b(s, t) adds b ∇ ln π to each term, and that has mean zero, provided that b has not seen the action. So the
baseline of an episode is fitted to other episodes. If it fits badly, the estimate is only noisier.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from rlbias_core._checks import Array, column, number
from rlbias_core._torch.calling import evaluating, rehearse
from rlbias_core.policy.episodes import Episodes
from rlbias_core.policy.network import ActorCritic, observation_form

FEATURES = 512  # of a baseline, at most
WEIGHT_FEATURES = 32  # of the learned weights
STEPS_A_FEATURE = 40
FOLDS = 5
RIDGE = 1e-5
CLEARLY = 4  # standard errors
FITTED_STEPS = 20_000  # at most
BLOCK = 2**20  # numbers that are worked on at once, which bounds the memory


def fitted_advantages(policy: nn.Module, episodes: Episodes, gamma: float) -> Array:
    """Return each sample's advantage: its return, less a baseline that is fitted to the other episodes.

    The baseline is a ridge regression on random features of the observation and the time.

    Args:
        policy: The module that played the episodes. If it is an ``ActorCritic`` with this discount, its critic values
            what would have followed an episode that was cut short, and is one more input of the baseline. Where the
            episodes show its scale or level to be wrong, as after training on normalised rewards, its values are
            rescaled and shifted.
        episodes: As ``collect`` returns them.
        gamma: The discount.
    """
    gamma = number("gamma", gamma, 0, 1)
    time = episodes.time
    hints = [time, gamma ** (time.max() - time)]  # the second is how returns fall away before a time limit
    after = np.zeros(len(episodes.starts))
    if isinstance(policy, ActorCritic) and policy.gamma == gamma:
        hints.append(_values(policy, episodes.observations))
        if episodes.truncated.any():
            if episodes.last_observations is None:
                raise ValueError("episodes need their last_observations, for the critic to value those cut short.")
            after[episodes.truncated] = _values(policy, episodes.last_observations[episodes.truncated])
            after = _calibrated(after, hints[-1], episodes, gamma)
    returns = episodes.returns(gamma, after)

    steps = np.arange(len(episodes))
    folds = episodes.starts.searchsorted(steps, "right") % FOLDS
    features = _random_features(episodes.observations.reshape(len(steps), -1), np.column_stack(hints))
    fitted = np.random.default_rng(0).permutation(steps)[:FITTED_STEPS]
    inputs = np.concatenate([features(block) for block in _blocks(fitted, episodes.observations)])
    weights = _fit_without_each_fold(inputs, returns[fitted], folds[fitted])
    baseline = [(features(block) * weights[folds[block]]).sum(1) for block in _blocks(steps, episodes.observations)]
    return returns - np.concatenate(baseline)


def _calibrated(after: Array, values: Array, episodes: Episodes, gamma: float) -> Array:
    """Return a critic's values after each episode, in the units of these episodes' rewards.

    The critic V becomes V + a (V − mean V) + b, where a and b are the LSTD(1) solution on those two features. Each is
    used only if it is clearly not 0, so that a critic which is right stays as it is.
    """
    features = np.column_stack([values - values.mean(), np.ones(len(values))])
    last_features = np.column_stack([after - values.mean(), np.ones(len(after))]) * episodes.truncated[:, None]
    steps = np.arange(len(episodes))
    episode = episodes.last_steps.searchsorted(steps)
    steps_left = episodes.last_steps[episode] + 1 - steps
    slopes = features - gamma ** steps_left[:, None] * last_features[episode]
    errors = episodes.returns(gamma, after) - values
    inverse = np.linalg.pinv(features.T @ slopes)
    correction = inverse @ features.T @ errors
    by_episode = np.add.reduceat(features * (errors - slopes @ correction)[:, None], episodes.starts)
    standard_errors = np.linalg.norm(by_episode @ inverse.T, axis=0)
    return after + last_features @ np.where(np.abs(correction) > CLEARLY * standard_errors, correction, 0)


def fitted_weights(states: Array, targets: Array) -> Array:
    """Return each state's fit to some targets, within their range, from the standardised state and features of it."""
    deviation = states.std(0)
    standard = (states - states.mean(0)) / np.where(deviation > 0, deviation, 1)
    hidden = _random_layer(states.shape[1], WEIGHT_FEATURES, np.random.default_rng(0))(standard)
    features = np.column_stack([standard[:, :WEIGHT_FEATURES], hidden - hidden.mean(0)])
    fitted = features @ _ridge(features.T @ features, features.T @ targets, 1e-6 * len(states))
    return np.clip(targets.mean() + fitted, targets.min(), targets.max())


def _random_layer(inputs: int, width: int, rng: np.random.Generator) -> Callable[[Array], Array]:
    mixing = rng.standard_normal((inputs, width))
    offsets = rng.standard_normal(width)
    return lambda standard: np.maximum(standard @ mixing / np.sqrt(inputs) + offsets, 0)


def _ridge(squares: Array, products: Array, penalty: float) -> Array:
    """Return the w that minimises |Xw − y|² + penalty |w|², from XᵀX and Xᵀy."""
    return np.linalg.solve(squares + penalty * np.eye(squares.shape[-1]), products)


def _values(agent: ActorCritic, observations: Array) -> Array:
    form = observation_form(agent, observations)

    def evaluate() -> Array:
        blocks = _blocks(np.arange(len(observations)), observations)
        return torch.cat([agent.critic(form(agent, observations[block])) for block in blocks]).cpu().double().numpy()

    with evaluating(agent), torch.no_grad():
        return column("critic's output", rehearse(agent, evaluate), len(observations), "observations")


def _random_features(observations: Array, hints: Array) -> Callable[[Array], Array]:
    """Return the function that gives some steps their features: a constant, the hints, and random ReLUs of all."""
    rng = np.random.default_rng(0)
    some = _blocks(rng.permutation(len(hints)), observations)[0]
    sample = np.column_stack([observations[some], hints[some]])
    centre = sample.mean(0)
    deviation = np.where(np.ptp(sample, axis=0) > 0, sample.std(0), np.inf)  # a constant input is left out
    width = min(len(hints) // STEPS_A_FEATURE, FEATURES)
    hidden = _random_layer(len(centre), width, rng)

    def features(steps: Array) -> Array:
        standard = (np.column_stack([observations[steps], hints[steps]]) - centre) / deviation
        standard = standard.clip(-5, 5)  # the fit must not be carried far beyond its data
        return np.column_stack([np.ones(len(steps)), standard[:, -hints.shape[1] :], hidden(standard)])

    return features


def _fit_without_each_fold(inputs: Array, targets: Array, folds: Array) -> Array:
    """Return a row of weights for each fold, from a ridge regression on the other folds."""
    parts = [(inputs[folds == fold], targets[folds == fold]) for fold in range(FOLDS)]
    squares = np.array([x.T @ x for x, _ in parts])
    products = np.array([x.T @ y[:, None] for x, y in parts])
    return _ridge(squares.sum(0) - squares, products.sum(0) - products, 0.1 + RIDGE * len(inputs))[..., 0]


def _blocks(steps: Array, observations: Array) -> list[Array]:
    length = max(BLOCK // (observations[0].size + FEATURES), 32)
    return np.split(steps, range(length, len(steps), length))
