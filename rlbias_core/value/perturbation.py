"""Points where the Jacobian jumps. No one Jacobian decides there, so we follow the update and see."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlbias_core._checks import Array
from rlbias_core._torch.modes import Trace
from rlbias_core._torch.parameters import flat_gradient, trainable
from rlbias_core.value._fast_steps import fastest_stepper
from rlbias_core.value.data import QData
from rlbias_core.value.jacobian import Scales, moved, rewards_of, root_mean_square, size_or_one
from rlbias_core.value.spectra import Spectrum, row_spectrum
from rlbias_core.value.steps import Rule, longest_chunk
from rlbias_core.value.update import TDUpdate, is_q_learning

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


def gradient_jumps(update: TDUpdate, scales: Scales) -> bool:
    """Whether some gradient jumps within a nudge. This needs no sight of the kink, which may be a clamp or a pool."""
    rng = np.random.default_rng(0)
    mixture = update.weights.sqrt().repeat(2) * update.weights.new_tensor(rng.uniform(1, 2, 2 * len(update)))
    nudge = scales.nudge(NUDGE, rng)
    gradients = []
    for shift in (-nudge, 0 * nudge, nudge):
        with moved(update, shift):
            sides = torch.cat(update.sides("residual"))
            gradients.append(scales.parameter * flat_gradient(sides, trainable(update.model), mixture))
    behind, here, ahead = gradients
    return bool((ahead - 2 * here + behind).abs().max() > NUDGE * (here.abs().max() + scales.value))


def count_kinks(update: TDUpdate, scales: Scales) -> tuple[int, int]:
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
        bootstraps = _rows_that_bootstrap(update, scales)
        if len(bootstraps):
            with trace:
                update.take(np.resize(bootstraps, max(len(bootstraps), 2))).targets()
        choices = trace.choices
    bends = sum(int((inputs.abs() <= KINK * _size(inputs)).sum()) for inputs in trace.bends)
    return sum(map(_ties, choices)), bends


@torch.no_grad()
def _rows_that_bootstrap(update: TDUpdate, scales: Scales) -> Array:
    """Return the rows whose targets move with the parameters. A terminal state's tie is no kink."""
    here = update.targets()
    nudge = scales.nudge(KINK, np.random.default_rng(0))
    changes = torch.zeros_like(here)
    for shift in (nudge, -nudge):
        with moved(update, shift):
            changes += (update.targets() - here).abs()
    return np.flatnonzero((changes * update.weights).cpu().numpy())


def _size(values: Tensor) -> float:
    return root_mean_square(values.nan_to_num(0, 0, 0))


def _ties(options: Tensor) -> int:
    if options.shape[-1] < 2:
        return 0
    best, second = options.topk(2).values.unbind(-1)
    return int((best - second <= KINK * _size(best)).sum())


def follow(update: TDUpdate, here: Spectrum, zero: float, steps: int, nudge: Tensor) -> Flow:
    """Follow the update from a nudge and from its opposite. Return the path that left, or else the last."""
    # Euler's steps must not outrun any decaying mode, however fast it turns.
    decaying = here.eigenvalues[here.eigenvalues.real < -zero]
    longest = 1 / here.scale if here.scale else 1.0
    rule = Rule("semi", lr=float(np.min(-decaying.real / np.abs(decaying) ** 2, initial=longest)))
    for shift in (nudge, -nudge):
        with moved(update, shift):
            flow = _path(update, rule, steps // LOOKS, zero)
        if flow.left:
            break
    return flow


def _path(update: TDUpdate, rule: Rule, stride: int, zero: float) -> Flow:
    """Take steps, and look every so often, until the path is seen to leave."""
    stepper = fastest_stepper(update)
    chunk = longest_chunk([update])
    floor = (1e-12 * size_or_one(rewards_of(update))) ** 2  # rounding alone moves a loss below this
    losses: list[float] = []
    tops: list[float] = []
    for look in range(LOOKS + 1):
        for done in range(0, stride if look else 0, chunk):
            stepper.run(rule, min(stride - done, chunk))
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
