"""Points where the Jacobian jumps. No one Jacobian decides there, so we follow the update and see."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlbias_core._checks import Array
from rlbias_core._torch import Trace, assign, flatten, trainable
from rlbias_core.value.data import QData
from rlbias_core.value.sgd import Rule
from rlbias_core.value.stability.jacobian import Spectrum, row_spectrum
from rlbias_core.value.stability.precise import rewards_of, root_mean_square, size_or_one
from rlbias_core.value.training import fastest_stepper
from rlbias_core.value.update import TDUpdate

KINK = 1e-5  # a gap or a ReLU input below this share of its typical size counts as zero
NUDGE = 1e-7
LOOKS = 10
GROWN = 1e4  # a loss this many times its low has left


@dataclass(frozen=True)
class Flow:
    """The semi-gradient's path from a kink.

    Attributes:
        time: When we looked, as steps × lr.
        loss: The loss then.
        top: The largest real part of an eigenvalue then.
        left: Whether the path was leaving.
    """

    time: Array
    loss: Array
    top: Array
    left: bool


def count_kinks(update: TDUpdate) -> tuple[int, int]:
    """Return the number of choices whose two best options tie, and of ReLU inputs at zero."""
    if isinstance(update.data, QData):
        # Each distinct state counts once, and a tie counts only where some target uses it.
        with Trace() as trace:
            values = update.values().detach()
        bootstraps = update.data.columns["discounts"] * update.data.shares > 0
        choices = [values[np.unique(update.data.distinct.of_next_state[bootstraps])]]
    else:
        with Trace() as trace:
            update.sides("residual")
        choices = trace.choices
    bends = sum(int((inputs.abs() <= KINK * root_mean_square(inputs)).sum()) for inputs in trace.bends)
    return sum(map(_ties, choices)), bends


def _ties(options: Tensor) -> int:
    if options.shape[-1] < 2:
        return 0
    best, second = options.topk(2).values.unbind(-1)
    return int((best - second <= KINK * root_mean_square(best.nan_to_num(0, 0, 0))).sum())


def follow(update: TDUpdate, here: Spectrum, zero: float, steps: int, rng: np.random.Generator) -> Flow:
    """Follow the update from a nudge and from its opposite. Return the path that left, or else the last."""
    parameters = trainable(update.model)
    home = flatten(parameters)
    nudge = flatten(
        [each.new_tensor(rng.standard_normal(each.shape) * NUDGE * size_or_one(each)) for each in parameters]
    )
    # Euler's steps must not outrun any decaying mode, however fast it turns.
    decaying = here.eigenvalues[here.eigenvalues.real < -zero]
    longest = 1 / here.scale if here.scale else 1.0
    rule = Rule("semi", lr=float(np.min(-decaying.real / np.abs(decaying) ** 2, initial=longest)))
    for start in (home + nudge, home - nudge):
        assign(parameters, start)
        flow = _path(update, rule, steps // LOOKS, zero)
        if flow.left:
            break
    assign(parameters, home)
    return flow


def _path(update: TDUpdate, rule: Rule, stride: int, zero: float) -> Flow:
    """Take steps, and look every so often, until the path is seen to leave."""
    stepper = fastest_stepper(update)
    floor = (1e-12 * size_or_one(rewards_of(update))) ** 2  # rounding alone moves a loss below this
    losses: list[float] = []
    tops: list[float] = []
    for look in range(LOOKS + 1):
        if look:
            stepper.run(rule, stride)
        with torch.no_grad():
            loss = float(update.objective())
        losses.append(loss)
        tops.append(row_spectrum(update, modes=0).top if loss < 1e100 else np.inf)
        grown = not loss < GROWN * max(min(losses), floor)
        rising = look >= 2 and loss > max(1.01 * losses[-2], floor)
        left = grown or (rising and min(tops[-2:]) > zero)
        if left:
            break
    times = np.arange(len(losses)) * stride * rule.lr
    return Flow(time=times, loss=np.array(losses), top=np.array(tops), left=left)
