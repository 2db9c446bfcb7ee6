"""The learning rate at which an optimiser's steps overshoot.

For small moves u of the parameters, the predictions change by Gu and the targets by G′u. Lanczos's method on GGᵀ finds
the few orthonormal directions V in which a network learns fastest, which overshoot first. Then Φ = GV and Φ′ = G′V are
the features of a small linear problem, whose step is u ← u + Φᵀ(Φ′ − Φ)u.
"""

import math
from bisect import bisect
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, optim

from rlbias_core._checks import Array
from rlbias_core._torch.calling import call_with
from rlbias_core._torch.devices import Device
from rlbias_core._torch.parameters import flat_gradient, flatten, trainable, unflatten
from rlbias_core.value.eigenvalues import orthogonalise
from rlbias_core.value.jacobian import loss_curvatures, moved, precisely, size_or_one
from rlbias_core.value.multipliers import Momentum, multipliers_of_modes
from rlbias_core.value.optimizers import Group, groups_of
from rlbias_core.value.update import TDUpdate

STEP = 1e-8  # of a difference, as a share of the parameters' size
OFF_TIES = 1e-4  # a nudge of this share first, since a difference across a tie belongs to neither action
RESOLVED = 1e-7  # a direction that learns this much slower than the fastest is lost in the differences' rounding
DIRECTIONS = 20
DAMPED = 1e-4  # a mode that decays slower than this share of the fastest one is not counted
FACTORS = np.geomspace(1e-12, 1e12, 24 * 500 + 1)  # half a percent apart


def _features(update: TDUpdate, rates: Tensor, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return Φ and Φ′, inside ``precisely``. They include the learning rates, and the root of each w · loss″(δ)."""
    home = flatten(trainable(update.model))
    root = (update.weights * loss_curvatures(update).clamp(min=0)).sqrt().cpu().numpy()
    with moved(update, OFF_TIES * size_or_one(home) * home.new_tensor(rng.standard_normal(len(home)))):
        respond = _Differences(update, rates.to(home))
        mixtures, predictions, targets = _lanczos(lambda mixture: root * respond(root * mixture), len(update), rng)
    speeds, axes = np.linalg.eigh(mixtures @ predictions)
    kept = speeds > RESOLVED * speeds[-1]
    to_directions = axes[:, kept] / np.sqrt(speeds[kept])
    return predictions @ to_directions, targets @ to_directions


class _Differences:
    """Gives GGᵀc and G′Gᵀc: how the two sides respond to a step along Gᵀc."""

    def __init__(self, update: TDUpdate, rates: Tensor) -> None:
        self.update = update
        self.rates = rates
        self.parameters = trainable(update.model)
        self.home = flatten(self.parameters)
        self.predictions = update.predictions()
        self.here = self._sides_at(self.home)

    def __call__(self, coefficients: Array) -> Array:
        move = self.rates * flat_gradient(self.predictions, self.parameters, self.home.new_tensor(coefficients))
        step = STEP * size_or_one(self.home) / size_or_one(move)
        return ((self._sides_at(self.home + step * move) - self.here) / step).cpu().numpy()

    @torch.no_grad()
    def _sides_at(self, place: Tensor) -> Tensor:
        """Moving the parameters themselves would spoil the graph of the predictions."""
        stand_ins: dict[Tensor, Tensor] = dict(zip(self.parameters, unflatten(place, self.parameters), strict=True))
        return torch.stack(call_with(self.update.model, stand_ins, self.update.sides))


def _lanczos(respond: Callable[[Array], Array], rows: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Return orthonormal mixtures of the transitions, as rows, and each side's responses to them, as columns."""
    mixtures = np.zeros((min(DIRECTIONS, rows), rows))
    predictions, targets = np.zeros((2, rows, len(mixtures)))
    mixture = 1 + rng.standard_normal(rows)
    for k in range(len(mixtures)):
        mixture, _ = orthogonalise(mixture, mixtures)
        mixtures[k] = mixture / np.linalg.norm(mixture)
        predictions[:, k], targets[:, k] = respond(mixtures[k])
        # The noise takes over when the mixtures so far span all that they can reach.
        noise = 1e-9 * rng.standard_normal(rows)
        mixture = predictions[:, k] / size_or_one(torch.from_numpy(predictions[:, k])) + noise
    return mixtures, predictions, targets


def headroom(update: TDUpdate, rng: np.random.Generator, device: Device = None) -> float:
    """Return the factor by which the learning rate can grow before a decaying mode overshoots: below 1, it does.

    A target network is constant, as it is between its updates. The result is NaN unless the optimiser is SGD, or an
    Adam, AdamW or RMSprop that has taken a step. It is NaN too under BatchNorm in training mode, whose curvature is
    not that of evaluation mode.
    """
    optimizer = update.optimizer
    if any(part.training and hasattr(part, "running_mean") for part in update.model.modules()):
        return math.nan
    if optimizer is None or not (isinstance(optimizer, optim.SGD) or _is_scaled(optimizer)):
        return math.nan
    groups = groups_of(optimizer)
    rates = flatten([_rates(each, groups.get(each), optimizer) for each in trainable(update.model)])

    predictions, targets = precisely(update, lambda precise: _features(precise, rates, rng), device)
    eigenvalues = np.linalg.eigvals(predictions.T @ (targets - predictions if update.lagged is None else -predictions))
    damped = eigenvalues[eigenvalues.real < -DAMPED * np.abs(eigenvalues).max(initial=0)]
    rule = Momentum.of(optimizer.param_groups[0])

    def overshoots(factor: float) -> bool:
        return bool((np.abs(multipliers_of_modes(damped, replace(rule, lr=factor))) > 1 + 1e-9).any())

    first = bisect(FACTORS, False, key=overshoots)
    return float(FACTORS[first]) if first < len(FACTORS) else math.inf


def _is_scaled(optimizer: optim.Optimizer) -> bool:
    return isinstance(optimizer, optim.Adam | optim.RMSprop) and any(optimizer.state.values())


def _rates(parameter: Tensor, group: Group | None, optimizer: optim.Optimizer) -> Tensor:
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
