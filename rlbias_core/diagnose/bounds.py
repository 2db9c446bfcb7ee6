"""The value bounds: the least and the greatest value that an update's rewards allow.

Suppose that every next state has the value c. If no target is then above c, values that start below c stay below it
under exact backups. The least such c ≥ 0 is the upper bound, and likewise for the lower one. For the target
r + γV(s′) it is the largest r / (1 − γ). With γ = 1 there may be no such c, and the bound is then the sum of all the
rewards in the data, which no episode of them can pass.
"""

import math
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import scipy
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from rlbias_core._checks import Array
from rlbias_core.value.update import TDUpdate, all_sides, is_q_learning, networks, read

EXTREMES = 4  # transitions from each end of a column, or of the targets
FAR = 1e5  # times the largest reward: no discount is told from 1 beyond this


@dataclass(frozen=True)
class ValueBounds:
    """The least and the greatest possible value, which are infinite if unknown, and the largest absolute reward."""

    low: float = -math.inf
    high: float = math.inf
    reward: float = math.inf

    @staticmethod
    def of(rewards: Array, discounts: Array, shares: Array) -> "ValueBounds":
        """Return the bounds for the targets r + γV(s′), at transitions with these shares of the weight."""
        bounds = []
        for sign in (-1, 1):
            rewarded = (sign * rewards > 0) & (shares > 0)
            gains = sign * rewards[rewarded].astype(float)
            if (discounts[rewarded] < 1).all():
                bound = (gains / (1 - discounts[rewarded].astype(float))).max(initial=0)
            else:
                bound = gains @ shares[rewarded] / shares[shares > 0].min()
            bounds.append(sign * float(bound) + 0.0)
        return ValueBounds(bounds[0], bounds[1], float(np.abs(rewards).max()))


def bounds_of(update: TDUpdate, sampled: Array) -> ValueBounds:
    """Return an update's bounds. A user's own target is probed at some sampled transitions, and at the extreme ones."""
    columns = update.data.columns
    if update.known_range is not None:
        return ValueBounds(*update.known_range)
    if is_q_learning(update):
        return ValueBounds.of(columns["rewards"], columns["discounts"], update.data.shares)
    try:
        return _probed(update, sampled)
    except (RuntimeError, ValueError):  # a scripted module takes no hook, and a constant may make no sense
        return ValueBounds()


def _probed(update: TDUpdate, sampled: Array) -> ValueBounds:
    weighted = np.flatnonzero(update.data.shares)
    # A rare reward, under any name, is at one end of a column of single numbers.
    scalars = [each for each in update.data.columns.values() if math.prod(each.shape[1:]) == 1]
    extremes = [weighted[_ends(torch.as_tensor(each[weighted]).double().flatten().numpy())] for each in scalars]
    rows = np.unique(np.concatenate([sampled, *extremes]))
    probed = update.take(rows)
    # A value may be a multiple of the outputs, or a sum of several, plus a constant.
    offset, at_one = (_sides_if_all(probed.take(slice(EXTREMES)), output)[0, 0] for output in (0.0, 1.0))
    if not abs(at_one - offset) > 1e-6 * abs(offset) + 1e-12:
        return ValueBounds()

    def targets_if_all(some: TDUpdate, value: float) -> Array:
        predictions, targets = _sides_if_all(some, (value - offset) / (at_one - offset))
        if not np.allclose(predictions, value, rtol=1e-3, atol=1e-5 * (1 + abs(offset))):
            raise ValueError("The network's outputs do not give its values.")
        return targets

    rewards = targets_if_all(probed, 0.0)
    discounts = targets_if_all(probed, 1.0) - rewards
    largest = float(np.abs(rewards).max())
    candidates = np.union1d(_ends(rewards), _ends(rewards / (1 - discounts).clip(min=1 / FAR)))
    few = update.take(rows[candidates])
    if not discounts.any() and (targets_if_all(few, -1.0) == rewards[candidates]).all():
        return ValueBounds()  # the targets come from some other network
    totals = ValueBounds.of(rewards, np.ones(len(rows)), probed.data.shares)
    scale = len(weighted) / len(rows)

    def bound(sign: int, total: float) -> float:
        def excess(size: float) -> float:
            return float((sign * targets_if_all(few, sign * size)).max()) - size

        if excess(0) <= 0:
            return 0.0
        far = FAR * largest
        while far > largest and not math.isfinite(excess(far)):  # a target that rescales its values may overflow
            far /= 4
        return sign * scipy.optimize.brentq(excess, 0, far, rtol=1e-6) if excess(far) < 0 else scale * total

    return ValueBounds(bound(-1, totals.low), bound(1, totals.high), largest)


def _ends(values: Array) -> Array:
    order = np.argsort(values)
    return np.append(order[:EXTREMES], order[-EXTREMES:])


@torch.no_grad()
def _sides_if_all(update: TDUpdate, value: float) -> Array:
    """Return the predictions and the targets, as they would be if every output of the networks had one value."""

    def constant(output: Tensor) -> Tensor:
        return torch.full_like(output, value) if output.is_floating_point() else output

    def overwrite(_module: nn.Module, _inputs: object, outputs: object) -> object:
        return tree_map_only(Tensor, constant, outputs)

    with ExitStack() as hooks:
        for part in networks(update).modules():  # any of them may be the one that is called
            hooks.enter_context(part.register_forward_hook(overwrite))
        return read(update, lambda: all_sides(update)).cpu().double().numpy()
