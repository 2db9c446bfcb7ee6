"""The values that an update's rewards allow."""

import math
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from rlbias_core._checks import Array
from rlbias_core.value.update import TDUpdate, is_q_learning, read

PROBED_ROWS = 2000
LARGE = 1024.0  # a value beside which a reward's rounding does not hide the discount


def possible_values(update: TDUpdate) -> tuple[float, float]:
    """Return the least and the greatest return that an update's rewards allow; infinite if we know no bound."""
    return bounds(rewards_and_discounts(update))


def bounds(terms: tuple[Array, Array] | None) -> tuple[float, float]:
    """No return passes that of the best row, repeated for ever: r / (1 − γ). Nor that of the worst."""
    if terms is None:
        return -math.inf, math.inf
    rewards, discounts = terms
    with np.errstate(divide="ignore"):
        for_ever = rewards[rewards != 0] / (1 - discounts[rewards != 0]).clip(min=0)
    return float(for_ever.min(initial=0)), float(for_ever.max(initial=0))


def rewards_and_discounts(update: TDUpdate) -> tuple[Array, Array] | None:
    """Return r and γ, if each target is r + γ × a value. Of a ``target`` of the user's, at most 2000 rows are asked.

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
