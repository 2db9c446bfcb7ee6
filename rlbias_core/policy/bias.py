"""Measures of the bias in sampled episodes."""

from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from rlbias_core._checks import Array, check_fits, column, count, number, one_of
from rlbias_core._torch.calling import evaluating, has_hooks, on_copies, on_device, rehearse
from rlbias_core._torch.devices import device_for
from rlbias_core._torch.modes import with_gradients
from rlbias_core._torch.parameters import as_floats, count_trainable, flat_gradient, trainable
from rlbias_core.policy._kernel import is_compiled
from rlbias_core.policy.config import PolicyConfig
from rlbias_core.policy.episodes import Episodes
from rlbias_core.policy.estimator import Estimator, ExactWeighting
from rlbias_core.policy.learner import learner_for, ratio_deviation
from rlbias_core.policy.network import log_probability, observation_form, unchecked
from rlbias_core.policy.probe import as_drawn, check_episodes, precisely


@with_gradients
def sampled_gradients(
    policy: nn.Module,
    episodes: Episodes,
    gamma: float,
    weighting: ExactWeighting = "discounted",
    *,
    groups: int | None = None,
    advantages: ArrayLike | None = None,
) -> Array:
    """Return each episode's sampled policy gradient, Σₜ wₜ Aₜ ∇ ln π(aₜ | sₜ), as a row over the flat parameters.

    The mean of the rows estimates ``exact_gradient``. They are computed in evaluation mode and, unless the policy
    has hooks, in float64.

    Args:
        policy: The module that played the episodes.
        episodes: As ``collect`` returns them.
        gamma: The discount.
        weighting: ``"discounted"`` has wₜ = γᵗ, and ``"uniform"`` has wₜ = 1.
        groups: If given, the episodes are split in order into this many groups, and each row is one group's mean.
        advantages: The advantage Aₜ of each sample, as from ``fitted_advantages``; by default, the raw returns.
    """
    one_of("weighting", weighting, get_args(ExactWeighting))
    estimator = Estimator(number("gamma", gamma, 0, 1), weighting)
    check_episodes(policy, episodes)
    if advantages is None:
        advantages = estimator.advantages(episodes)
    advantages = column("advantages", advantages, len(episodes), "steps")
    weights = estimator.state_weights(episodes)
    starts = episodes.starts
    n_groups = len(starts) if groups is None else min(count("groups", groups), len(starts))
    size = count_trainable(policy)
    check_fits(f"{n_groups:,} gradients", 8 * n_groups * size, "Pass a smaller number of groups.")
    grouped_starts = np.array_split(starts, n_groups)
    ends = [*(group[0] for group in grouped_starts[1:]), len(episodes)]

    def gradients() -> Array:
        form = observation_form(policy, episodes.observations)
        result = np.empty((n_groups, size))
        for row, (group, end) in enumerate(zip(grouped_starts, ends, strict=True)):
            steps = slice(group[0], end)
            observations = form(policy, episodes.observations[steps])
            actions, fixed = as_drawn(policy, episodes, steps)
            log_pi = log_probability(policy, observations, as_floats(policy, actions), fixed)
            terms = estimator.objective(
                log_pi=log_pi,
                log_old=log_pi.detach(),
                advantages=as_floats(policy, advantages[steps]),
                weights=as_floats(policy, weights[steps]),
            )
            result[row] = flat_gradient(terms.sum() / len(group), trainable(policy)).cpu().double().numpy()
        return result

    if has_hooks(policy):  # a parameter's hooks would not follow its copy
        with evaluating(policy), on_device(policy, device_for(policy)), unchecked():
            return rehearse(policy, gradients)
    return precisely(policy, episodes.observations, episodes.actions, gradients)


@dataclass(frozen=True)
class Spread:
    """The *bias spread* of Pan et al.: distances between policies that were trained for one epoch from one start.

    Each is the expected absolute ratio deviation (EARD) of their equation 25, the mean of ``|π / π′ − 1|``.

    Attributes:
        plain: Between the unbiased and the biased update, with SGD. This is their dis₂.
        corrected: The same with RMSProp and KL regularisation, which they call the correction. This is their dis₁.
        noise: Between two unbiased SGD updates that differ only in the order of their samples.
        plain_step: The policy change of the unbiased SGD update: its distance from the start.
        corrected_step: The same with RMSProp and KL regularisation.
    """

    plain: float
    corrected: float
    noise: float
    plain_step: float
    corrected_step: float


def bias_spread(
    policy: nn.Module,
    episodes: Episodes,
    config: PolicyConfig,
    epoch: int = 0,
    *,
    kl: float = 0.3,
    seed: int = 0,
) -> Spread:
    """Measure the bias spread as in Figure 4 of Pan et al.: train copies of a policy for one epoch, and compare them.

    The copies share one order of samples, and each starts a new optimiser.

    Args:
        policy: The module that played the episodes. It is left untouched.
        episodes: One epoch's episodes.
        config: Gives the learning rate, the discount and whether to standardise the returns.
        epoch: Which epoch this is, for the learning rate and the order of the samples.
        kl: The strength α of the KL regularisation, in the updates that have it.
        seed: For the order of the samples.
    """
    check_episodes(policy, episodes)
    if not is_compiled(policy):
        precisely(policy, episodes.observations, episodes.actions, lambda: None)  # its copies must stand in for it
    sgd = replace(config, optimizer="sgd", kl=0.0, reverse_kl=0.0, weighting="discounted")
    corrected = replace(sgd, optimizer="rmsprop", kl=kl)

    def log_pi_after(settings: PolicyConfig, order: int = 0) -> Array:
        def train() -> Array:
            learner = learner_for(policy, settings)
            if learner.update(episodes, epoch, np.random.default_rng([seed, epoch, 2 + order])) is None:
                return np.full(len(episodes), np.nan)
            return learner.log_probabilities(episodes, drawn)

        return on_copies(policy, train)

    with evaluating(policy), on_device(policy, device_for(policy)):
        drawn = as_drawn(policy, episodes)
        start = learner_for(policy, config).log_probabilities(episodes, drawn)
        after_sgd = log_pi_after(sgd)
        after_corrected = log_pi_after(corrected)
        return Spread(
            plain=ratio_deviation(after_sgd, log_pi_after(replace(sgd, weighting="uniform"))),
            corrected=ratio_deviation(after_corrected, log_pi_after(replace(corrected, weighting="uniform"))),
            noise=ratio_deviation(after_sgd, log_pi_after(sgd, order=1)),
            plain_step=ratio_deviation(after_sgd, start),
            corrected_step=ratio_deviation(after_corrected, start),
        )


def relative_spread(corrected: Array, plain: Array) -> Array:
    """Return Pan et al.'s dis% = (dis₁ − dis₂) / (dis₁ + dis₂), from −1 to 1.

    Below 0, RMSProp and KL regularisation reduce the bias spread. An overflow counts as the largest distance.

    Args:
        corrected: dis₁, as in ``Spread.corrected``.
        plain: dis₂, as in ``Spread.plain``.
    """
    first, second = (np.clip(np.asarray(distance, dtype=float), 1e-300, 1e300) for distance in (corrected, plain))
    return (first - second) / (first + second)
