"""Will this update diverge? Make a look-ahead run, and see whether its values pass the value bound."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from rlbias_core._checks import Array, count
from rlbias_core._torch.calling import call_with, on_device, rehearse
from rlbias_core._torch.devices import Device, device_for, device_of
from rlbias_core._torch.modes import with_gradients
from rlbias_core._torch.parameters import assign, flat_gradient, flatten, trainable
from rlbias_core._torch.probe import precision_of
from rlbias_core._torch.sandbox import repeatable, sandbox
from rlbias_core._waiting import with_progress
from rlbias_core.diagnose.ahead import SEGMENTS, SPEED, Progress, run_ahead
from rlbias_core.diagnose.bounds import ValueBounds, bounds_of
from rlbias_core.diagnose.report import largest_first
from rlbias_core.value.jacobian import MIXTURES, size_or_one
from rlbias_core.value.spectra import MAX_ROWS
from rlbias_core.value.update import (
    TDUpdate,
    all_sides,
    altered,
    check_update,
    networks,
    pieces,
    schedule_of,
    target_pairs,
)

FORECAST_ROWS = 512
THRESHOLD = 2.0  # times the value bound
DIVERGED = 10  # likewise
DIVERGED_WITHOUT_REWARD = 1e6  # if no transition has a reward, a rare reward may have been missed
RUN_TIE = 0.05  # a run finds its eigenvector only roughly, so contributions within this share tie
TRACKED = 8  # minibatches, on which the values are followed
ASSUMED_BATCH = 64
HEAVY = 2**21  # bytes, as of a few dozen images, that nobody takes in one step
UNBOUNDED_REACH = 100  # with no known bound, the values may move by so many times the largest TD error
REACH_WITHOUT_REWARD = 10  # and with no reward, by so many
WRONG_SIGN = 1000  # times the largest reward: the most that a value of a sign that no reward has may reach
# From the stored zoo's held-out tasks, for the first check:
TRUE_POSITIVE_RATE = 0.57
FALSE_POSITIVE_RATE = 0.04
LATEST = 3  # most real runs took from one to so many times the forecast's steps to pass the threshold


@dataclass(frozen=True, repr=False)
class Forecast:
    """What ``forecast`` found.

    The *value bound* is the largest absolute value that the rewards allow. *Normalised* ``|Q|``, or the ``size``, is
    the largest absolute value of a prediction, divided by that bound.

    Attributes:
        score: The predicted peak of normalised ``|Q|``, from the look-ahead run; infinite if a value was not finite.
        horizon: How many of the update's gradient steps the run stood for. It stops early at ten times the bound.
        steps: The steps from now at which it was measured, from 0 to the horizon.
        sizes: Normalised ``|Q|`` at each.
        diverged: Whether a value is already ten times the bound; or, if no transition has a reward, 10⁶ or more.
        assumed: What the update did not say, and what stood in for it, in words.
        values: The least and the greatest prediction now, at the transitions that were sampled.
        possible: The least and the greatest value that the rewards allow; infinite if we know no bound.
        scale: What ``score`` and ``sizes`` are multiples of: the value bound, or 1 if that is less. If the bound is 0
            or unknown, it is a reference value, from the present predictions and TD errors.
        rows: The indices of those transitions.
        pushes: Each one's contribution to the growth: w Δprediction (Δtarget − Δprediction) over the run, divided by
            Σ w Δprediction². The run is a power iteration, so these are the terms of the top eigenvalue.
        bootstraps: Whether the targets were seen to move with the model. If not, nothing can grow.
        remedies: The predicted peak with each cure that was tried, best first. Only ``diagnose_update`` tries any,
            after an alarm: ``"layer_norm"``, ``"residual_mix"``, ``"smaller_gamma"``, ``"slower_target"``,
            ``"squared_loss"``, ``"smaller_lr"`` and ``"without_drivers"``, as far as the update can take them.
        threshold: A predicted peak above this raises the alarm.
    """

    score: float
    horizon: int
    steps: Array
    sizes: Array
    diverged: bool
    assumed: tuple[str, ...]
    values: tuple[float, float]
    possible: tuple[float, float]
    rows: Array
    pushes: Array
    scale: float = 1.0
    bootstraps: bool = True
    remedies: dict[str, float] = field(default_factory=dict)
    threshold: float = THRESHOLD

    @property
    def alarm(self) -> bool:
        """Whether the predicted peak is above the threshold, or the values have already diverged."""
        return self.score > self.threshold or self.diverged

    @property
    def size(self) -> float:
        """Normalised ``|Q|`` now; NaN if the value bound is 0 or unknown."""
        bound = max(map(abs, self.possible))
        return max(map(abs, self.values)) / bound if 0 < bound < math.inf else math.nan

    @property
    def scale_name(self) -> str:
        """What ``scale`` is: ``"value bound"`` or ``"reference value"``."""
        return "value bound" if self.scale == max(map(abs, self.possible)) else "reference value"

    @property
    def onset(self) -> float:
        """After how many steps the run passed the threshold; NaN with no alarm. Adam's real runs take longer."""
        return float(self.steps[np.argmax(self.sizes > self.threshold)]) if self.alarm else math.nan

    @property
    def drivers(self) -> Array:
        """The fewest transitions that give half of the growth, and any that tie with them, strongest first."""
        order = largest_first(self.pushes)
        positive = self.pushes[order][self.pushes[order] > 0]
        if not len(positive):
            return self.rows[:0]
        weakest = positive[np.searchsorted(positive.cumsum(), positive.sum() / 2)]
        return self.rows[order[self.pushes[order] >= (1 - RUN_TIE) * weakest]]

    @property
    def reason(self) -> str:
        """Whether the values are likely to diverge, how soon, how reliable that is, and what was assumed."""
        if not np.isfinite(self.values).all():
            return "The values have already diverged: they are no longer finite. The alarm is on."
        if self.diverged:
            return "The values have already diverged: they are far outside what the rewards allow. The alarm is on."
        if self.alarm:
            when = f"in about {_rounded(self.onset)} to {_rounded(LATEST * self.onset)} gradient steps"
            outlook = f"likely to diverge {when if self.onset else 'from where they are'}"
        else:
            outlook = f"unlikely to diverge in the next {_rounded(self.horizon)} gradient steps"
        if self.scale_name == "value bound":
            meaning = "the largest |Q| that the rewards allow"
        else:
            meaning = "since the rewards give no usable bound on |Q|"
        text = (
            f"The values are {outlook}. In a look-ahead run, a sped-up copy of this training, the largest |Q| peaked "
            f"at {self.score:.3g} times the {self.scale_name} ({self.scale:,.4g}, {meaning}). "
            f"The alarm is {'on' if self.alarm else 'off'}: its threshold for that multiple is {self.threshold:g}, and "
            "to diverge here means to pass it. "
            f"In our benchmark, the first such check raised the alarm for {TRUE_POSITIVE_RATE:.0%} of the diverging "
            f"agents, and for {FALSE_POSITIVE_RATE:.0%} of the healthy ones."
        )
        if not self.bootstraps:
            text += " Note that no target moves with the model. If one should, check the update's target and lagged."
        return f"{text} This assumes {'; '.join(self.assumed)}." if self.assumed else text

    def as_dict(self) -> dict[str, float]:
        """Return the figures as plain numbers, for a logger. The alarm is 0 or 1; what is not finite is left out."""
        figures = {
            "score": self.score,
            "alarm": int(self.alarm),
            "horizon": self.horizon,
            "onset": self.onset,
            "least_value": self.values[0],
            "greatest_value": self.values[1],
            "least_possible": self.possible[0],
            "greatest_possible": self.possible[1],
        }
        return {name: figure for name, figure in figures.items() if math.isfinite(figure)}

    def __repr__(self) -> str:
        return self.reason


def _rounded(steps: float) -> str:
    return f"{float(f'{steps:.2g}'):,.0f}"


def forecast(
    update: TDUpdate, *, max_rows: int = FORECAST_ROWS, seed: int = 0, device: Device = None, progress: bool = True
) -> Forecast:
    """Forecast whether an update's values will diverge, by a look-ahead run. Everything is then put back as it was.

    It takes 320 of the update's steps, or of its own ``step``, on the data that it has now. Each stands for up to ten:
    the learning rates are that much larger, momentum decays faster, and the target-update period is shorter. So the
    forecast horizon is up to 3,200 steps. The alarm is raised if the values pass twice the value bound, which is the
    largest absolute value that the rewards allow, and counts as at least 1.

    What the update does not say is assumed, and the result says so: Adam, or SGD for a single layer, at a learning
    rate that suits the model; a target network that follows the model; and minibatches of 64, past ``max_rows``
    transitions or 2 MB of them.

    New data can rescue an agent that learns online, and a divergence can start after the horizon. The book's chapter
    on forecasting counts both kinds of error.

    Args:
        update: What to forecast. Its networks run in the mode that they are in.
        max_rows: The values are measured at a sample of this many transitions, at most 5000. The steps draw from all.
        seed: For that sample, the minibatches, and the global generators during the run.
        device: By default ``RLBIAS_DEVICE``, or else where the model is. An update's own ``step`` always runs there.
        progress: Whether a run of over five seconds shows a progress bar.

    Example:
        >>> from rlbias_core.problems import counterexamples
        >>> star = counterexamples.baird()
        >>> [forecast(TDUpdate.q_learning(star.q, star.batch, gamma)).alarm for gamma in (0.8, 0.99)]
        [False, True]
    """
    check_update(update)
    return forecast_at(update, count("max_rows", max_rows, 1, MAX_ROWS), count("seed", seed, 0), device, progress)


@with_gradients
def forecast_at(
    update: TDUpdate, max_rows: int, seed: int, device: Device, progress: bool, lr_scale: float = 1.0
) -> Forecast:
    """Forecast an update whose learning rates are multiplied by ``lr_scale``."""
    rng = np.random.default_rng(seed)
    rows = update.data.sample(max_rows, rng)
    update, assumed = _with_schedule(update, max_rows)
    with _restored(update, seed, device):
        sample = update.take(rows)
        start = _sides(sample)
        values = float(start[0].min()), float(start[0].max())
        possible = bounds_of(update, rows)
        limits = _limits(possible, start)
        scale = max(-limits[0], limits[1])
        path = [Progress(0, _normalised_q(start[0], limits))]
        is_huge = not possible.reward and max(map(abs, values)) >= DIVERGED_WITHOUT_REWARD
        diverged = path[0].size >= DIVERGED or is_huge
        if math.isinf(possible.high):
            assumed.append(f"that the values may reach ±{limits[1]:.3g}, since the target gave no bound")
        nudged = end = start
        if start.isfinite().all() and not diverged:
            tracked = sample.take(sample.data.sample(TRACKED * max(update.batch_size or max_rows, 8), rng))
            rate = _fitting_rate(tracked, scale)
            if update.optimizer is None and update.step is None:
                update.optimizer = _usual_optimizer(tracked, rate, rng)
                name, lr = type(update.optimizer).__name__, update.optimizer.defaults["lr"]
                assumed.insert(0, f"{name} at a learning rate of {lr:.2g}, since no optimizer was given")
            _nudge(update, rate / 10, rng)
            nudged = _sides(sample)
            path += _follow(update, tracked, limits, seed, lr_scale, progress)
            end = _sides(sample)
    steps, sizes = np.array([(each.steps, each.size) for each in path]).T
    # Values that start far off and come back are no cause for alarm.
    counted = np.append(sizes[:-1] <= THRESHOLD, True).argmax()
    return Forecast(
        score=float(sizes[counted:].max()) if start.isfinite().all() else math.inf,
        horizon=round(steps[-1]),
        steps=steps.round(),
        sizes=sizes,
        diverged=bool(diverged),
        assumed=tuple(assumed),
        values=values,
        possible=(possible.low, possible.high),
        rows=rows,
        scale=scale,
        pushes=_contributions(end - nudged, sample.data.shares),
        bootstraps=len(path) == 1 or not (torch.equal(nudged[1], start[1]) and torch.equal(end[1], start[1])),
    )


def _with_schedule(update: TDUpdate, max_rows: int) -> tuple[TDUpdate, list[str]]:
    """Give an update any minibatch size or schedule that it lacks, and say so."""
    assumed = []
    update = altered(update)
    for converted in ("rows", "weights"):  # the run may be on another device
        vars(update).pop(converted, None)
    is_heavy = len(update) > ASSUMED_BATCH and update.data.nbytes > HEAVY
    if update.batch_size is None and (len(update) > max_rows or is_heavy):
        update.batch_size = ASSUMED_BATCH
        if update.step is None:
            assumed.append(f"minibatches of {ASSUMED_BATCH}, since no batch_size was given")
    if update.lagged is not None and schedule_of(update) is None:
        update.refresh_every = 1
        behaviour = "follows the model at every step" if target_pairs(update) else "never changes"
        assumed.append(f"a target network that {behaviour}, since no refresh_every or tau was given")
    return update, assumed


@contextmanager
def _restored(update: TDUpdate, seed: int, device: Device) -> Iterator[None]:
    both = networks(update)
    where = device_for(update.model, device) if update.step is None else device_of(update.model)
    with on_device(both, where, update.optimizer), repeatable(seed, where), sandbox(both):
        yield


@torch.no_grad()
def _sides(sample: TDUpdate) -> Tensor:
    """Return the predictions, and the targets once the target network has caught up: shape (2, N), on the CPU."""
    pairs = target_pairs(sample)
    caught_up = {lagged: own.detach().to(lagged, copy=True) for lagged, own in pairs.items()}
    both = networks(sample)
    return rehearse(both, lambda: call_with(both, caught_up, lambda: all_sides(sample))).cpu().double()


def _limits(possible: ValueBounds, sides: Tensor) -> tuple[float, float]:
    """Return the negative and the positive value that normalise to 1. A new network's values are near 1 in any task."""
    predictions, targets = sides.nan_to_num(0, 0, 0)
    bound = max(-possible.low, possible.high)
    if 0 < bound < math.inf:
        least = max(min(bound, WRONG_SIGN * possible.reward), 1)
        return min(possible.low, -least), max(possible.high, least)
    # Even a stable update may carry the values some way before it brings them back.
    steps = UNBOUNDED_REACH if bound else REACH_WITHOUT_REWARD
    reach = max(float(predictions.abs().max() + steps * (targets - predictions).abs().max()), 1)
    return -reach, reach


def _normalised_q(predictions: Tensor, limits: tuple[float, float]) -> float:
    if not predictions.isfinite().all():
        return math.inf
    return max(float(predictions.min()) / limits[0], float(predictions.max()) / limits[1])


def _fitting_rate(sample: TDUpdate, limit: float) -> float:
    """Return 1% of the parameters' size, or less if moving each by so much would move the values by 3% of a limit."""
    parameters = trainable(sample.model)
    few = sample.take(slice(sample.batch_size))
    gradient = rehearse(networks(few), lambda: flat_gradient(few.predictions().mean(), parameters))
    return min(0.01 * size_or_one(flatten(parameters)), 0.03 * limit / max(float(gradient.abs().sum()), 1e-30))


def _usual_optimizer(sample: TDUpdate, rate: float, rng: np.random.Generator) -> torch.optim.Optimizer:
    """Return Adam for a network. One layer gets SGD, at a learning rate that its NTK's trace shows to be safe."""
    parameters = trainable(sample.model)
    layers = [part for part in sample.model.modules() if any(each.requires_grad for each in part.parameters(False))]
    if len(layers) > 1:
        return torch.optim.Adam(parameters, rate, eps=max(1e-8, torch.finfo(precision_of(sample.model)).tiny ** 0.5))
    mixtures = sample.weights.sqrt() * sample.weights.new_tensor(rng.choice([-1, 1], (MIXTURES, len(sample))))
    errors = rehearse(networks(sample), sample.errors)
    trace = np.mean([float(flat_gradient(errors, parameters, each).square().sum()) for each in mixtures])
    typical = errors.new_full((1,), size_or_one(errors))
    stiffness = float(sample.loss(typical) / typical**2) * float(trace)  # which allows for a loss that clips
    return torch.optim.SGD(parameters, 0.75 / SPEED / (stiffness or 1))


def _nudge(update: TDUpdate, size: float, rng: np.random.Generator) -> None:
    """At an exact fixed point no step would move, however unstable it is."""
    parameters = trainable(update.model)
    here = flatten(parameters)
    assign(parameters, here + size * here.new_tensor(rng.uniform(-1, 1, len(here))))


def _follow(
    update: TDUpdate, tracked: TDUpdate, limits: tuple[float, float], seed: int, lr_scale: float, progress: bool
) -> list[Progress]:
    """Look ahead until the steps are spent, or the values have diverged."""
    parts = pieces(tracked)

    @torch.no_grad()
    def measure() -> float:
        return _normalised_q(rehearse(update.model, lambda: torch.cat([part.predictions() for part in parts])), limits)

    path: list[Progress] = []
    segments = with_progress(run_ahead(update, measure, seed, lr_scale), SEGMENTS, "segment", progress)
    with closing(segments):
        for here in segments:
            if here.steps > (path[-1].steps if path else 0):
                path.append(here)
            if here.size >= DIVERGED:
                break
    return path


def _contributions(changes: Tensor, shares: Array) -> Array:
    predictions, targets = (changes / size_or_one(changes[0])).nan_to_num(0, 0, 0).numpy()
    return shares * predictions * (targets - predictions) / (shares @ predictions**2 or 1)
