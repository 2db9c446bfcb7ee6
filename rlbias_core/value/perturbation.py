"""Where no linear map is exact, we perturb the parameters, run the update, and see whether it leaves.

That is so at a non-differentiable point, where linear regions meet and the Jacobian jumps: a tie between actions, or a
ReLU input at zero. It is also so for an adaptive optimiser, and for the sampling noise of minibatches.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from rlbias_core._checks import Array
from rlbias_core._torch.modes import Trace
from rlbias_core._torch.parameters import flat_gradient, flatten, trainable
from rlbias_core.value._fast_steps import fastest_stepper
from rlbias_core.value.convergence import residual_of, size_of
from rlbias_core.value.data import QData
from rlbias_core.value.eigenvalues import CONVERGED
from rlbias_core.value.jacobian import Scales, moved, rewards_of, root_mean_square, size_or_one
from rlbias_core.value.optimizers import groups_of, is_linear
from rlbias_core.value.spectra import Spectrum, ntk_spectrum
from rlbias_core.value.steps import Rule, Stepper, longest_chunk
from rlbias_core.value.update import TDUpdate, is_q_learning, penalty_of, uses_minibatches

AT_BOUNDARY = 1e-5  # a difference in action values, or a ReLU input, below this share of its typical size counts as 0
PERTURBATION = 1e-7  # as a share of the parameters' sizes
CHECKS = 10
GROWN = 1e4  # a run whose loss is this many times its lowest has left

ADAPTIVE_PERTURBATION = 1e-3  # an adaptive optimiser leaves at a steady pace, and not exponentially
RUN_CHECKS = 200
# A run's distance from the point, in units of how far one step can move the values:
NEAR = 3  # ending beyond this, an adaptive optimiser has left if an eigenvalue is positive too
FAR = 20  # and beyond this, in any case
GONE = 10**4  # any run has left as soon as it passes this
MOVED = 0.1  # the share of the values by which they differ at another fixed point


@dataclass(frozen=True)
class Flow:
    """The path of the semi-gradient, at a small learning rate, from a perturbed non-differentiable fixed point.

    Attributes:
        time: The training time of each record, as steps × lr.
        loss: The loss at each.
        top: The top eigenvalue at each, as its real part.
        left: Whether the path was leaving the fixed point.
    """

    time: Array
    loss: Array
    top: Array
    left: bool


def gradient_jumps(update: TDUpdate, scales: Scales) -> bool:
    """Whether some gradient jumps close by. This also finds what a trace cannot, such as a clamp or a pool."""
    rng = np.random.default_rng(0)
    mixture = update.weights.sqrt().repeat(2) * update.weights.new_tensor(rng.uniform(1, 2, 2 * len(update)))
    perturbation = scales.perturbation(PERTURBATION, rng)
    gradients = []
    for multiple in (-1, 0, 1, 2):  # with only three, the jump of |x| at 0 would check like a straight line
        with moved(update, multiple * perturbation):
            total = mixture @ torch.cat(update.sides("residual")) + penalty_of(update) / scales.value
            gradients.append(scales.parameter * flat_gradient(total, trainable(update.model)))
    second_differences = torch.stack(gradients).diff(n=2, dim=0)
    return bool(second_differences.abs().max() > PERTURBATION * (gradients[1].abs().max() + scales.value))


def count_boundaries(update: TDUpdate, scales: Scales) -> tuple[int, int]:
    """Return the number of choices whose two best options tie, and of ReLU inputs at zero."""
    if isinstance(update.data, QData) and is_q_learning(update):
        # Each distinct state counts once, and a tie counts only where some target uses it.
        with Trace() as trace:
            values = update.values().detach()
        bootstraps = update.data.columns["discounts"] * update.data.shares > 0
        choices = [values[np.unique(update.data.distinct.of_next_state[bootstraps])]]
    else:
        with Trace() as trace:
            update.predictions()
        bootstraps = _bootstrapping(update, scales)
        if len(bootstraps):
            with trace:
                update.take(np.resize(bootstraps, max(len(bootstraps), 2))).targets()
        choices = trace.choices
    bends = sum(int((inputs.abs() <= AT_BOUNDARY * _size(inputs)).sum()) for inputs in trace.preactivations)
    return sum(map(_ties, choices)), bends


@torch.no_grad()
def _bootstrapping(update: TDUpdate, scales: Scales) -> Array:
    """Return the transitions whose targets move with the parameters. A tie at a terminal state does not count."""
    here = update.targets()
    perturbation = scales.perturbation(AT_BOUNDARY, np.random.default_rng(0))
    changes = torch.zeros_like(here)
    for shift in (perturbation, -perturbation):
        with moved(update, shift):
            changes += (update.targets() - here).abs()
    return np.flatnonzero((changes * update.weights).cpu().numpy())


def _size(values: Tensor) -> float:
    return root_mean_square(values.nan_to_num(0, 0, 0))


def _ties(options: Tensor) -> int:
    if options.shape[-1] < 2:
        return 0
    best, second = options.topk(2).values.unbind(-1)
    return int((best - second <= AT_BOUNDARY * _size(best)).sum())


def follow(update: TDUpdate, here: Spectrum, zero: float, steps: int, perturbation: Tensor) -> Flow:
    """Follow the update from a perturbation and from its opposite. Return the path that left, or else the last."""
    rule = Rule("semi", lr=here.safe_lr(zero))
    for shift in (perturbation, -perturbation):
        with moved(update, shift):
            flow = _path(update, rule, steps // CHECKS, zero)
        if flow.left:
            break
    return flow


def _path(update: TDUpdate, rule: Rule, stride: int, zero: float) -> Flow:
    """Take steps, and check every so often, until the path is seen to leave."""
    stepper = fastest_stepper(update)
    chunk = longest_chunk([update])
    floor = (1e-12 * size_or_one(rewards_of(update))) ** 2  # rounding alone moves a loss below this
    losses: list[float] = []
    tops: list[float] = []
    for check in range(CHECKS + 1):
        for done in range(0, stride if check else 0, chunk):
            stepper.run(rule, min(stride - done, chunk))
        with torch.no_grad():
            loss = float(update.objective())
        losses.append(loss)
        tops.append(ntk_spectrum(update, modes=0).top if loss < 1e100 else np.inf)
        grown = not loss < GROWN * max(min(losses), floor)
        rising = check >= 2 and loss > max(1.01 * losses[-2], floor)
        left = grown or (rising and min(tops[-2:]) > zero)
        if left:
            break
    times = np.arange(len(losses)) * stride * rule.lr
    return Flow(time=times, loss=np.array(losses), top=np.array(tops), left=left)


@dataclass(frozen=True)
class Run:
    """The whole update's own steps from beside a fixed point. A distance is the root-mean-square change in the values.

    Attributes:
        outcome: It ``"left"``, ``"stayed"`` or ``"wandered"``: it was still drifting, or oscillated too widely to tell.
        steps: How many it took.
        start: Its distance after the perturbation.
        end: Its typical distance over its last quarter.
    """

    outcome: Literal["left", "stayed", "wandered"]
    steps: int
    start: float
    end: float


def perturb_and_run(
    update: TDUpdate, scales: Scales, here: Spectrum, rule: Rule, steps: int, rng: np.random.Generator
) -> Run:
    """Perturb the parameters, at random and along the top eigenvector, and take the update's own steps.

    An adaptive optimiser never converges: it oscillates by about its learning rate. SGD on minibatches does likewise.
    So a run is measured against the reach of one step, and its drift by its mean over a quarter of the run.
    """
    is_adaptive = not is_linear(update.optimizer)
    share = ADAPTIVE_PERTURBATION if is_adaptive else PERTURBATION
    perturbation = scales.perturbation(share, rng)
    before = update.predictions().detach()

    def distance() -> float:
        return size_of(update, update.predictions() - before)

    along_mode = 0.0
    for mode in here.modes[:1]:
        direction = perturbation.new_tensor(mode.real + mode.imag)
        direction *= share / (direction / scales.parameter).abs().max()
        perturbation += direction if direction @ perturbation >= 0 else -direction  # so that the two do not cancel
        with moved(update, direction):
            along_mode = distance()
    stride = steps // RUN_CHECKS | 1  # odd, since an oscillation often has a period of two steps
    stepper = Stepper(update, seed=int(rng.integers(2**31)))
    noise = residual_of(update) if uses_minibatches(update) else 0.0
    changes = []
    with moved(update, perturbation):
        stepper.move_target(1.0)  # or a long period would undo the perturbation before the target saw it
        start = distance()
        stepper.run(rule, 1)
        first = distance()  # a non-differentiable penalty has a large gradient however near the point is
        reach = max(start, first, share * scales.value, noise, _reach_of_a_step(update, scales) if is_adaptive else 0)
        while stepper.taken < steps:
            stepper.run(rule, stride)
            changes.append(update.predictions().detach() - before)
            latest = size_of(update, changes[-1])
            if not latest <= GONE * reach:
                return Run("left", stepper.taken, start, latest)

    _, early, _, late = torch.stack(changes).tensor_split(4)
    end = size_of(update, late.square().mean(0).sqrt())
    early_drift = size_of(update, early.mean(0))
    drift = size_of(update, late.mean(0))
    oscillation = size_of(update, late.std(0))
    is_elsewhere = drift > max(MOVED * max(scales.value, size_or_one(rewards_of(update))), NEAR * oscillation, noise)
    is_away = is_elsewhere or (is_adaptive and end > NEAR * reach)
    grows = here.top > CONVERGED * here.scale
    if (is_adaptive and end > FAR * reach) or (is_away and grows):
        return Run("left", stepper.taken, start, end)
    # With a positive eigenvalue, the run must be seen to come back: slow growth would pass for staying.
    allowed = max(0.9 * early_drift, along_mode / 2) if grows else max(1.1 * early_drift, reach)
    return Run("wandered" if is_away or drift > max(allowed, oscillation) else "stayed", stepper.taken, start, end)


def _reach_of_a_step(update: TDUpdate, scales: Scales) -> float:
    """An adaptive optimiser can move every parameter by its learning rate, however small the gradient is."""
    assert update.optimizer is not None
    groups = groups_of(update.optimizer)
    rates = [torch.full_like(each, float(groups[each]["lr"])) for each in trainable(update.model)]
    return float(flatten(rates) @ scales.gradient)
