"""From the verdict for a small learning rate to the verdict for the update that is run.

SGD is judged exactly, by its multipliers. If its learning rate or its target network's schedule was not given, many
are tried, and they must all agree. On minibatches the mean update is judged so, and a run checks the sampling noise.
Anything else is judged by a run: an adaptive optimiser, a point with no Jacobian, or too many eigenmodes.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
from torch.optim import Optimizer

from rlbias_core._checks import Array
from rlbias_core._torch.calling import call_with
from rlbias_core._torch.parameters import trainable
from rlbias_core.value.eigenvalues import GROWS, Verdict
from rlbias_core.value.jacobian import Scales, dense, jacobian_of
from rlbias_core.value.multipliers import Momentum, multipliers, multipliers_of_modes
from rlbias_core.value.optimizers import groups_of, is_linear
from rlbias_core.value.perturbation import perturb_and_run
from rlbias_core.value.spectra import Spectrum, weighted_ntks
from rlbias_core.value.steps import Rule
from rlbias_core.value.update import TDUpdate, altered, schedule_of, target_pairs, uses_minibatches

Result = TypeVar("Result")
Schedule = tuple[int, float]  # the target-update period, and τ

MAX_EXACT = 1000  # eigenmodes, where the multipliers need a whole matrix
MAX_SCANNED = 200  # and where they are needed for many settings
RESOLUTION = 1e-9  # a multiplier nearer to 1 belongs to a slow eigenmode, whose own eigenvalue says more
LEAST_TAU = 1e-8  # the multipliers of a smaller τ are lost in rounding
RUN_LENGTH = 10  # times flow_steps. Adam's second moment takes thousands of steps to forget its first gradients
LAGS = 20  # the fewest lags of the target network, or growth times of an eigenmode, over which a run shows anything


class Finding(NamedTuple):
    """A ``verdict``, the ``reason`` for it and, if it is exact, the largest ``multiplier`` a step."""

    verdict: Verdict
    reason: str
    multiplier: float = math.nan


@dataclass(frozen=True)
class Point:
    """A fixed point, as the analysis for a small learning rate found it. Use it inside ``precisely``.

    Attributes:
        given: The user's update.
        twin: Makes a copy of its optimiser, if it has one.
        ideal: What ``precisely`` made of it.
        scales: Typical sizes there.
        spectrum: The Jacobian's.
        zeros: The real part that counts as zero, for each eigenvalue.
        solved: Whether the function-space Jacobian stands for the one in the parameters.
        is_smooth: Whether there is a Jacobian at all.
    """

    given: TDUpdate
    twin: Callable[[], Optimizer] | None
    ideal: TDUpdate
    scales: Scales
    spectrum: Spectrum
    zeros: Array
    solved: bool
    is_smooth: bool

    def as_run(self, work: Callable[[TDUpdate], Result]) -> Result:
        """Run ``work`` on the whole update, with copies of its optimiser and of a target network that has caught up."""
        given = self.given
        settings = {name: vars(given)[name] for name in ("lagged", "penalty", "refresh_every", "tau", "batch_size")}
        whole = altered(self.ideal, **settings, steps_taken=0)
        whole.optimizer = None if self.twin is None else self.twin()
        if given.lagged is None:
            return work(whole)
        own_parts = set(given.lagged.modules()) - set(whole.model.modules())
        tensors = [tensor for part in own_parts for tensor in (*part.parameters(False), *part.buffers(False))]
        return call_with(given.lagged, {tensor: tensor.detach().clone() for tensor in tensors}, lambda: work(whole))


def has_lag(update: TDUpdate) -> bool:
    """Whether an update's target can differ from its model."""
    return update.lagged is not None and schedule_of(update) != (1, 1.0)


def judge_whole(point: Point, flow_steps: int, rng: np.random.Generator) -> Finding:
    """Judge an update that has an optimiser, a target network, or a penalty at a non-differentiable point."""
    update = point.given
    missing = _missing(update)
    linear = _by_multipliers(point) if point.is_smooth and is_linear(update.optimizer) else None
    if has_lag(update) and missing:
        return linear or Finding("undecided", f"The verdict may depend on the target network's lag. Give {missing}.")
    if linear is not None and (linear.verdict in GROWS or not uses_minibatches(update)):
        return linear

    run = point.as_run(lambda whole: _by_running(point, whole, flow_steps, rng))
    if linear is None:
        return run
    return linear._replace(
        verdict=run.verdict if run.verdict in GROWS else linear.verdict,
        reason=f"{linear.reason} That is for the mean over minibatches. {run.reason}",
    )


def _missing(update: TDUpdate) -> str:
    """Name what an update with a target network must be given, for its lag to be known."""
    wanted = [] if schedule_of(update) else ["refresh_every or tau"]
    if update.optimizer is None:
        wanted.append("its optimizer")
    return f"the update {', and '.join(wanted)}" if wanted else ""


def _by_multipliers(point: Point) -> Finding | None:
    """Return the exact verdict. If there are too many eigenmodes for that, or some are missing, return None."""
    whole = point.given
    lags = has_lag(whole)
    rule = point.as_run(_rule_of)
    is_uniform = rule is None or np.ndim(rule.lr) == 0
    if rule is not None and is_uniform and not lags:
        found = _verdict(point, multipliers_of_modes(point.spectrum.eigenvalues, rule), idle=0, schedule=(1, 1.0))
        return _if_sound(point, found, whole)

    parameters = len(point.scales.parameter)
    by_ntk = point.solved and is_uniform and len(whole) < parameters
    is_known = not (lags and _missing(whole))
    size = len(whole) if by_ntk else parameters
    if size > (MAX_EXACT if is_known else MAX_SCANNED) or (lags and not target_pairs(whole)):
        return None
    if (whole.tau or 1) < LEAST_TAU:
        return None

    def jacobian(update: TDUpdate) -> Array:
        if by_ntk:
            return weighted_ntks(update)[1].cpu().numpy()
        return dense(jacobian_of(update, point.scales), point.scales.parameter)

    following = jacobian(point.ideal)
    frozen = point.as_run(lambda run: jacobian(altered(point.ideal, lagged=run.lagged))) if lags else None

    def judged(rule: Momentum, schedule: Schedule) -> Finding:
        idle = size - len(point.spectrum.eigenvalues)
        return _verdict(point, multipliers(following, rule, frozen, *schedule), idle, schedule)

    if rule is not None and is_known:
        return _if_sound(point, judged(rule, schedule_of(whole) or (1, 1.0)), whole)
    assert frozen is not None
    fastest = max(point.spectrum.scale, float(np.linalg.norm(frozen, 2)))
    safe_lr = replace(point.spectrum, scale=fastest).safe_lr(point.zeros)
    return _scan(point, whole, ((each, judged(*each)) for each in _candidates(rule, schedule_of(whole), safe_lr)))


def _rule_of(whole: TDUpdate) -> Momentum | None:
    """Return SGD's settings: single numbers, or one for each parameter if its groups differ."""
    if whole.optimizer is None:
        return None
    parameters = trainable(whole.model)
    groups = groups_of(whole.optimizer)
    rules = [Momentum.of(groups[each]) for each in parameters]
    if len(set(rules)) == 1:
        return rules[0]
    settings = np.repeat([list(vars(rule).values()) for rule in rules], [each.numel() for each in parameters], axis=0)
    return Momentum(*settings.T)


def _verdict(point: Point, values: Array, idle: int, schedule: Schedule) -> Finding:
    """Name a point by a period's multipliers. Those of the ``idle`` directions, and of a zero eigenvalue, are 1."""
    eigenvalues = point.spectrum.eigenvalues
    is_zero = np.abs(eigenvalues) <= point.zeros
    values = values[np.argsort(np.abs(values - 1))][idle + is_zero.sum() :]
    period, tau = schedule
    rounding = RESOLUTION * min(1, 1000 * tau) + 1e-14 * period  # a small τ brings every multiplier near to 1
    is_slow = np.abs(values - 1) <= rounding
    slowest = np.argsort(np.abs(eigenvalues))[: is_zero.sum() + is_slow.sum()]
    growth = np.append(np.abs(values[~is_slow]) - 1, eigenvalues[slowest].real)
    zeros = np.append(np.full((~is_slow).sum(), rounding), point.zeros[slowest])

    verdict: Verdict = "stable" if growth.size and (growth < -zeros).all() else "marginal"
    if growing := (growth > zeros).sum():  # a velocity and a lag always decay, so only the model's eigenmodes count
        verdict = "saddle" if growing < len(eigenvalues) else "unstable"
    largest = np.abs(values).max(initial=1.0 if is_zero.any() else 0.0)
    return Finding(verdict, "", float(largest ** (1 / period)))


def _if_sound(point: Point, found: Finding, whole: TDUpdate) -> Finding | None:
    """Give the reason. Growth needs only one eigenmode to show it, and any other verdict needs them all."""
    if found.verdict not in GROWS and not point.spectrum.complete:
        return None
    period = (schedule_of(whole) or (1, 1.0))[0]
    each = "step" if period == 1 else f"target-update period of {period:,} steps"
    factor = found.multiplier**period
    size = f"{factor:.4g}" if abs(factor - 1) > 1e-3 else f"1 {'+' if factor > 1 else '−'} {abs(factor - 1):.2g}"
    return found._replace(reason=f"With this optimiser, each {each} multiplies the top eigenmode by {size}.")


def _candidates(
    rule: Momentum | None, schedule: Schedule | None, safe_lr: float
) -> Iterator[tuple[Momentum, Schedule]]:
    """Yield settings that span what was not given. With no learning rate, a longer period stands for a larger one."""
    if schedule is not None:
        period, tau = schedule
        yield from ((Momentum(lr), schedule) for lr in safe_lr * np.geomspace(1e-3 * tau / period, 1, 40))
        return
    rule = rule or Momentum(safe_lr / 10)
    yield from ((rule, (period, 1.0)) for period in np.unique(np.geomspace(1, 1e8, 41).round().astype(int)).tolist())
    yield from ((rule, (1, tau)) for tau in np.geomspace(0.5, 1e-6, 20))


def _scan(
    point: Point, whole: TDUpdate, findings: Iterator[tuple[tuple[Momentum, Schedule], Finding]]
) -> Finding | None:
    """Return the verdict that all the settings share, or else two that disagree."""
    first, shared = next(findings)
    for settings, found in findings:
        if found.verdict != shared.verdict and not {found.verdict, shared.verdict} <= set(GROWS):
            return Finding(
                "undecided",
                f"The verdict is “{shared.verdict}” {_in_words(*first)}, but “{found.verdict}” "
                f"{_in_words(*settings)}. Give {_missing(whole)}.",
            )
    if shared.verdict not in GROWS and not point.spectrum.complete:
        return None
    return Finding(shared.verdict, "The verdict was the same for every lag of the target network that we tried.")


def _in_words(rule: Momentum, schedule: Schedule) -> str:
    period, tau = schedule
    given = [f"refresh_every={period}"] * (period > 1 or tau == 1) + [f"tau={tau:.2g}"] * (tau < 1)
    return f"for SGD at learning rate {np.max(rule.lr):.2g} with {' and '.join(given)}"


def _by_running(point: Point, whole: TDUpdate, flow_steps: int, rng: np.random.Generator) -> Finding:
    """A run can show growth. It is taken for stability only where nothing exact can be had, and if it was long."""
    spectrum = point.spectrum
    period, tau = schedule_of(whole) or (1, 1.0)
    rule = Rule("semi", lr=spectrum.safe_lr(point.zeros))  # for an update with no optimiser
    run = perturb_and_run(whole, point.scales, spectrum, rule, RUN_LENGTH * flow_steps, rng)
    reason = (
        f"Perturbed, and run for {run.steps:,} of its own steps, the update {run.outcome}: "
        f"the values' distance from the point went from {run.start:.2g} to {run.end:.2g}."
    )
    is_growing = spectrum.eigenvalues.real > point.zeros
    if run.outcome == "left":
        return Finding("unstable" if spectrum.complete and is_growing.all() else "saddle", reason)
    if is_linear(whole.optimizer) or not point.is_smooth:
        return Finding("undecided", reason)
    slowest = max(period / tau, spectrum.scale / spectrum.top if is_growing.any() else 0)
    if run.outcome == "wandered" or run.steps < LAGS * slowest:
        return Finding("undecided", f"{reason} A longer run may tell: raise flow_steps.")
    return Finding("stable", reason)
