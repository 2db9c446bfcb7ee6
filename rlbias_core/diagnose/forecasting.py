"""Will this update diverge? A score from one snapshot, and the alarm that it sets off."""

import math
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from rlbias_core._checks import Array, count
from rlbias_core._torch.devices import Device
from rlbias_core.diagnose.features import Features, features_of
from rlbias_core.diagnose.report import TIE, largest_first
from rlbias_core.value.jacobian import loss_slopes, precisely
from rlbias_core.value.spectra import MAX_ROWS
from rlbias_core.value.update import TDUpdate, check_update, is_q_learning, read

FORECAST_ROWS = 512
DIRECTIONS = 80
THRESHOLD = 1.1e-3  # 8% of the healthy agents score more, on the zoo's tasks for fitting
EXACT_THRESHOLD = 1e-6  # where the sign decides, only rounding must be allowed for
MARGIN = 0.75  # a network's features drift, so we score it with γ this much of the way to 1
LARGEST_MARGIN = 0.075
DIVERGED = 10  # times the largest possible value
DIVERGED_UNPAID = 1e6  # if no transition is paid, a rare reward may have been missed
SMALLER_GAMMA = 0.9  # times γ
PROBED_ROWS = 2000
LARGE = 1024.0  # a value beside which a reward's rounding does not hide the discount


@dataclass(frozen=True, repr=False)
class Forecast:
    """What ``forecast`` found.

    Attributes:
        score: The growth rate of the fastest-growing change in the values, as a share of the rate at which the
            network fits its targets. Larger is riskier. It is infinite if the values are not finite.
        values: The least and the greatest prediction at the transitions that were used.
        possible: The least and the greatest return that the rewards allow; infinite if we know no bound.
        rows: The numbers of those transitions.
        pushes: Each one's contribution to the score; they sum to it.
        remedies: The score with ``"smaller_gamma"`` (0.9 times as large), ``"without_drivers"``, and with the
            ``"target_held_still"``.
        bootstraps: Whether the targets were seen to move with the model. If not, nothing can grow.
        threshold: A score above this sets off the alarm. It is nearly 0 for a linear model that was seen whole.
    """

    score: float
    values: tuple[float, float]
    possible: tuple[float, float]
    rows: Array
    pushes: Array
    remedies: dict[str, float] = field(default_factory=dict)
    bootstraps: bool = True
    threshold: float = THRESHOLD

    @property
    def alarm(self) -> bool:
        """Whether the score is above the threshold, or the values have already diverged."""
        return self.score > self.threshold or self.diverged

    @property
    def size(self) -> float:
        """The largest absolute value, as a share of the largest that is possible; NaN if that is 0 or unknown."""
        bound = max(map(abs, self.possible))
        return max(map(abs, self.values)) / bound if 0 < bound < math.inf else math.nan

    @property
    def diverged(self) -> bool:
        """Whether a value is not finite, or passes both 10 and ten times the largest possible; 10⁶, if that is 0."""
        bound = max(map(abs, self.possible))
        # A new network's values are near 1, however small the rewards are.
        limit = DIVERGED * max(1, bound) if bound else DIVERGED_UNPAID
        return not all(abs(value) < limit for value in self.values)

    @property
    def drivers(self) -> Array:
        """The fewest transitions that give half of the growth, and any that tie with them, strongest first."""
        return self.rows[_strongest(self.pushes)]

    @property
    def reason(self) -> str:
        """Why the alarm is on or off, in a sentence or two."""
        if math.isinf(self.score):
            return "The alarm is on: the values, or their targets, are no longer finite."
        side = "above" if self.score > self.threshold else "below"
        score = f"The score, {self.score:.2g}, is {side} the threshold of {self.threshold:g}."
        if self.diverged:
            return f"The alarm is on: the values are already far outside what these rewards allow. {score}"
        if self.alarm:
            return f"The alarm is on: a change in the values comes back larger through their own targets. {score}"
        if not self.bootstraps:
            return f"The alarm is off, since no target moves with the model. If one should, look at target. {score}"
        return f"The alarm is off, which does not rule out a later divergence. {score}"

    def as_dict(self) -> dict[str, float]:
        """Return the figures as plain numbers, for a logger. The alarm is 0 or 1; what is not finite is left out."""
        figures = {
            "score": self.score,
            "alarm": int(self.alarm),
            "least_value": self.values[0],
            "greatest_value": self.values[1],
            "least_possible": self.possible[0],
            "greatest_possible": self.possible[1],
        }
        return {name: figure for name, figure in figures.items() if math.isfinite(figure)}

    def __repr__(self) -> str:
        return self.reason


def forecast(update: TDUpdate, *, max_rows: int = FORECAST_ROWS, seed: int = 0, device: Device = None) -> Forecast:
    """Forecast from one snapshot whether an update's values will diverge. The model is left untouched.

    The score is the top eigenvalue of Φᵀ(Φ′ − Φ), over the trace of ΦᵀΦ. Φ and Φ′ are the gradients of the predictions
    and of the targets at a sample of the transitions, along the 80 directions in which the network learns fastest. Each
    has the weight w · loss′(δ) / δ, so one that the Huber loss clips counts for less. Unless the model is linear, Φ′ is
    lengthened by ¾(1 − γ), or by 7.5% at most, as a margin for the features' drift.

    The model stands in for its target network, which delays a divergence. The optimiser plays no part, and an actor is
    fixed. An alarm says more than silence does: one look misses over half of the agents that diverge, the slow
    ones most of all, so keep looking. The book's chapter on forecasting gives the figures.

    Args:
        update: What to forecast.
        max_rows: The size of that sample, at most 5000. The threshold was fitted at the default.
        seed: For the sample, and the search for directions.
        device: By default ``RLBIAS_DEVICE``, or else where the model is.

    Example:
        >>> from rlbias_core.problems import counterexamples
        >>> star = counterexamples.baird()
        >>> [forecast(TDUpdate.q_learning(star.q, star.batch, gamma)).alarm for gamma in (0.8, 0.99)]
        [False, True]
    """
    check_update(update)
    rng = np.random.default_rng(count("seed", seed, 0))
    rows = update.data.sample(count("max_rows", max_rows, 1, MAX_ROWS), rng)
    sample = update.take(rows)
    with torch.no_grad():
        predictions, targets = read(sample, lambda: torch.stack(sample.sides()))
    values = float(predictions.min()), float(predictions.max())
    terms = rewards_and_discounts(update)
    if not (predictions - targets).isfinite().all():
        return Forecast(score=math.inf, values=values, possible=bounds(terms), rows=rows, pushes=np.zeros(len(rows)))

    features = precisely(sample, lambda precise: features_of(precise, _weights(precise), rng, DIRECTIONS), device)
    gamma = 1.0 if terms is None else float(terms[1].max())
    contributions = _contributions(features, gamma)
    remaining = np.ones((len(rows), 1))
    remaining[_strongest(contributions)] = 0
    remedies = {
        "smaller_gamma": _contributions(
            replace(features, targets=SMALLER_GAMMA * features.targets), SMALLER_GAMMA * gamma
        ),
        "without_drivers": _contributions(replace(features, predictions=remaining * features.predictions), gamma),
        "target_held_still": _contributions(replace(features, targets=0 * features.targets), gamma),
    }
    seen_whole = len(rows) == np.count_nonzero(update.data.shares) and features.predictions.shape[1] < DIRECTIONS
    return Forecast(
        score=float(contributions.sum()),
        values=values,
        possible=bounds(terms),
        rows=rows,
        pushes=contributions,
        remedies={name: float(each.sum()) for name, each in remedies.items()},
        bootstraps=bool(features.targets.any()),
        threshold=EXACT_THRESHOLD if features.fixed and seen_whole else THRESHOLD,
    )


def _weights(update: TDUpdate) -> Tensor:
    """Return the weights with which a squared TD error has the gradient of the update's own loss."""
    with torch.no_grad():
        errors = update.errors()
    smallest = 0.01 * errors.abs().median() + 1e-100  # or the absolute error would give one transition all the weight
    errors = errors.abs().maximum(smallest).copysign(errors)
    return update.weights * (loss_slopes(update, errors).detach() / errors).clamp(min=0)


def _contributions(features: Features, gamma: float) -> Array:
    """Return each transition's contribution to the score."""
    if not features.predictions.any():
        return np.zeros(len(features.predictions))
    margin = 0 if features.fixed else np.clip(MARGIN * (1 - gamma), 0, LARGEST_MARGIN)
    features = replace(features, targets=(1 + margin) * features.targets)
    rates, modes = np.linalg.eig(features.matrix())
    mode = modes[:, rates.real.argmax()]
    predictions, targets = features.predictions @ mode, features.targets @ mode
    return (predictions.conj() * (targets - predictions)).real / np.square(features.predictions).sum()


def _strongest(contributions: Array) -> Array:
    order = largest_first(contributions)
    positive = contributions[order][contributions[order] > 0]
    if not len(positive):
        return order[:0]
    weakest = positive[np.searchsorted(positive.cumsum(), positive.sum() / 2)]
    return order[contributions[order] >= (1 - TIE) * weakest]


def bounds(terms: tuple[Array, Array] | None) -> tuple[float, float]:
    """No return passes that of the best transition, repeated for ever: r / (1 − γ). Nor that of the worst."""
    if terms is None:
        return -math.inf, math.inf
    rewards, discounts = terms
    with np.errstate(divide="ignore"):
        for_ever = rewards[rewards != 0] / (1 - discounts[rewards != 0]).clip(min=0)
    return float(for_ever.min(initial=0)), float(for_ever.max(initial=0))


def rewards_and_discounts(update: TDUpdate) -> tuple[Array, Array] | None:
    """Return r and γ, if each target is r + γ × a value. Of a ``target`` of the user's, it tries 2000 transitions.

    If the networks give the value c everywhere, such a target is r + γc. Two values of c find r and γ, and a third
    checks them.
    """
    if is_q_learning(update):
        return update.data.columns["rewards"], update.data.columns["discounts"]
    sample = update.take(update.data.sample(PROBED_ROWS, np.random.default_rng(0)))
    try:
        (_, rewards), (_, large), (predictions, check) = (_sides_if_all(sample, c) for c in (0.0, LARGE, -1.0))
    except (RuntimeError, ValueError):  # a scripted module takes no hook, and a constant may make no sense
        return None
    discounts = (large - rewards) / LARGE
    is_plain = np.allclose(predictions, -1) and np.allclose(check, rewards - discounts, rtol=1e-3, atol=1e-3)
    return (rewards, discounts) if is_plain and discounts.any() else None


@torch.no_grad()
def _sides_if_all(update: TDUpdate, value: float) -> Array:
    """Return the predictions and the targets, as they would be if every output of the networks had one value."""

    def overwrite(_module: object, _inputs: object, outputs: object) -> object:
        return tree_map_only(Tensor, lambda output: torch.full_like(output, value), outputs)

    with ExitStack() as hooks:
        for network in (update.model, update.lagged):
            if network is not None:
                hooks.enter_context(network.register_forward_hook(overwrite))
        return read(update, lambda: torch.stack(update.sides())).cpu().double().nan_to_num().numpy()
