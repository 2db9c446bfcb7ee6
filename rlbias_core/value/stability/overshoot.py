"""Is the learning rate too large for a mode that small steps would damp?

A mode that decays at rate μ a step has its error multiplied by 1 − μ, so plain steps overshoot beyond μ = 2. With
momentum β, the multipliers z solve z² − (1 + β − aμ) z + β − bμ = 0, where a and b depend on the optimiser.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, optim

from rlbias_core._checks import Array
from rlbias_core._torch import Device, flatten, trainable
from rlbias_core.value.stability.features import Features, features_of
from rlbias_core.value.stability.losses import loss_curvatures
from rlbias_core.value.stability.precise import precisely
from rlbias_core.value.update import TDUpdate

DIRECTIONS = 20  # the fastest modes overshoot first
DAMPED = 1e-4  # a mode that decays slower than this share of the fastest one is not counted
FACTORS = np.geomspace(1e-12, 1e12, 24 * 500 + 1)  # half a percent apart


def headroom(update: TDUpdate, rng: np.random.Generator, device: Device = None) -> float:
    """Return the factor by which the optimiser's rate can grow before a damped mode overshoots: below 1, it does.

    A target network is held still, as it is between refreshes. The result is NaN unless the optimiser is SGD, or an
    Adam, AdamW or RMSprop that has taken a step.
    """
    optimizer = update.optimizer
    if optimizer is None or not (isinstance(optimizer, optim.SGD) or _is_scaled(optimizer)):
        return math.nan
    groups = {parameter: group for group in optimizer.param_groups for parameter in group["params"]}
    rates = flatten([_rates(each, groups.get(each), optimizer) for each in trainable(update.model)])

    def linearise(precise: TDUpdate) -> Features:
        stiffness = precise.weights * loss_curvatures(precise).clamp(min=0)
        return features_of(precise, stiffness, rng, DIRECTIONS, rates.to(stiffness))

    features = precisely(update, linearise, device)
    if update.lagged is not None:
        features = replace(features, ahead=0 * features.ahead)
    decays = -np.linalg.eigvals(features.matrix()).astype(complex)
    decays = decays[decays.real > DAMPED * np.abs(decays).max(initial=0)]
    overshoots = (_multipliers(FACTORS[:, None] * decays, optimizer.param_groups[0]) > 1 + 1e-9).any(1)
    return float(FACTORS[overshoots.argmax()]) if overshoots.any() else math.inf


def _is_scaled(optimizer: optim.Optimizer) -> bool:
    return isinstance(optimizer, optim.Adam | optim.RMSprop) and any(optimizer.state.values())


def _rates(parameter: Tensor, group: dict[str, Any] | None, optimizer: optim.Optimizer) -> Tensor:
    """Return how far each number in a parameter now moves for a unit of its gradient, on the CPU."""
    state = optimizer.state.get(parameter)
    if group is not None and isinstance(optimizer, optim.SGD):
        return torch.full_like(parameter, float(group["lr"]), dtype=torch.float64, device="cpu")
    if group is None or not state:
        return torch.zeros_like(parameter, dtype=torch.float64, device="cpu")
    if isinstance(optimizer, optim.Adam):
        square = state.get("max_exp_avg_sq", state["exp_avg_sq"]) / (1 - group["betas"][1] ** state["step"])
    else:
        square = (state["square_avg"] - state.get("grad_avg", 0) ** 2).clamp(min=0)
    square = square.cpu().double()
    # A parameter that has had no gradient yet has no scale: its first one will set it.
    return (square > 0) * float(group["lr"]) / (square.sqrt() + group["eps"])


def _multipliers(decays: Array, group: dict[str, Any]) -> Array:
    """Return the larger |z| for each μ."""
    if "betas" in group:
        beta = float(group["betas"][0])
        a, b = 1 - beta, 0.0
    elif group.get("nesterov"):
        beta = group["momentum"]
        a, b = 1 + beta, beta
    else:
        beta = group["momentum"]
        a, b = 1 - (group.get("dampening", 0) if beta else 0), 0.0
    half = (1 + beta - a * decays) / 2
    root = np.sqrt(half**2 - beta + b * decays)
    return np.maximum(np.abs(half + root), np.abs(half - root))
