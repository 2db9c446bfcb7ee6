"""A network as a small linear model: its features along the directions in which it learns fastest.

For small moves u of the parameters, the predictions change by Gu and the targets by G′u. Lanczos's method on GGᵀ finds
a few orthonormal directions V that hold most of G. Then Φ = GV and Φ′ = G′V are the features of a linear problem, such
as Baird's star. It takes one backward pass and two forward ones a direction, on any network.

The forecast reads its score from that problem, and ``headroom`` finds the learning rate at which its steps overshoot.
"""

import math
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, optim

from rlbias_core._checks import Array
from rlbias_core._torch.calling import call_with
from rlbias_core._torch.devices import Device
from rlbias_core._torch.parameters import flat_gradient, flatten, trainable, unflatten
from rlbias_core.value._factorised import factorised_ntks
from rlbias_core.value.eigenvalues import orthogonalise
from rlbias_core.value.jacobian import gradient_is_derivative, loss_curvatures, moved, precisely, size_or_one
from rlbias_core.value.multipliers import Momentum, multipliers_of_modes
from rlbias_core.value.optimizers import Group, groups_of
from rlbias_core.value.update import TDUpdate

STEP = 1e-8  # of a difference, as a share of the parameters' size
OFF_TIES = 1e-4  # a nudge of this share first, since a difference across a tie belongs to neither action
RESOLVED = 1e-7  # a direction that learns this much slower than the fastest is lost in the differences' rounding
DIRECTIONS = 20  # the fastest modes overshoot first
DAMPED = 1e-4  # a mode that decays slower than this share of the fastest one is not counted
FACTORS = np.geomspace(1e-12, 1e12, 24 * 500 + 1)  # half a percent apart


@dataclass(frozen=True)
class Features:
    """The linear update u ← u − lr Φᵀ(Φ − Φ′)u. Each row of Φ and Φ′ is scaled by the root of its weight.

    Attributes:
        predictions: Φ, the features of the predictions, shape ``(N, directions)``.
        targets: Φ′, those of the targets.
        fixed: Whether the features stay as they are while the model learns: whether it is linear.
    """

    predictions: Array
    targets: Array
    fixed: bool

    def matrix(self) -> Array:
        """Return Φᵀ(Φ′ − Φ), whose eigenvalues are the rates of growth."""
        return self.predictions.T @ (self.targets - self.predictions)


def features_of(
    update: TDUpdate, weights: Tensor, rng: np.random.Generator, directions: int, rates: Tensor | None = None
) -> Features:
    """Linearise an update, inside ``precisely``, with these weights on its transitions, and any step sizes."""
    home = flatten(trainable(update.model))
    root = weights.sqrt().cpu().numpy()
    with moved(update, OFF_TIES * size_or_one(home) * home.new_tensor(rng.standard_normal(len(home)))):
        kernels = factorised_ntks(update) if rates is None and gradient_is_derivative(update) else None
        respond = _Differences(update, rates)
        probe = rng.standard_normal(len(update))
        near, far = respond(probe)[0], respond(probe, share=1.0)[0]
        times = respond if kernels is None else partial(np.matmul, torch.stack(kernels).cpu().numpy())
        mixtures, predictions, targets = _lanczos(
            lambda mixture: root * times(root * mixture), len(update), directions, rng
        )
    speeds, axes = np.linalg.eigh(mixtures @ predictions)
    kept = speeds > RESOLVED * speeds[-1]
    to_directions = axes[:, kept] / np.sqrt(speeds[kept])
    fixed = np.abs(far - near).max() <= 1e-5 * np.abs(near).max()
    return Features(predictions=predictions @ to_directions, targets=targets @ to_directions, fixed=bool(fixed))


class _Differences:
    """Gives GGᵀc and G′Gᵀc: how the two sides respond to a step along Gᵀc."""

    def __init__(self, update: TDUpdate, rates: Tensor | None) -> None:
        self.update = update
        self.rates = 1.0 if rates is None else rates
        self.parameters = trainable(update.model)
        self.home = flatten(self.parameters)
        self.predictions = update.predictions()
        self.here = self._sides_at(self.home)

    def __call__(self, coefficients: Array, share: float = STEP) -> Array:
        move = self.rates * flat_gradient(self.predictions, self.parameters, self.home.new_tensor(coefficients))
        step = share * size_or_one(self.home) / size_or_one(move)
        return ((self._sides_at(self.home + step * move) - self.here) / step).cpu().numpy()

    @torch.no_grad()
    def _sides_at(self, place: Tensor) -> Tensor:
        """Moving the parameters themselves would spoil the graph of the predictions."""
        stand_ins: dict[Tensor, Tensor] = dict(zip(self.parameters, unflatten(place, self.parameters), strict=True))
        return torch.stack(call_with(self.update.model, stand_ins, self.update.sides))


def _lanczos(
    respond: Callable[[Array], Array], rows: int, steps: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Return orthonormal mixtures of the transitions, as rows, and each side's responses to them, as columns."""
    mixtures = np.zeros((min(steps, rows), rows))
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
    """Return the factor by which the optimiser's rate can grow before a damped mode overshoots: below 1, it does.

    A target network is constant, as it is between refreshes. The result is NaN unless the optimiser is SGD, or an
    Adam, AdamW or RMSprop that has taken a step.
    """
    optimizer = update.optimizer
    if optimizer is None or not (isinstance(optimizer, optim.SGD) or _is_scaled(optimizer)):
        return math.nan
    groups = groups_of(optimizer)
    rates = flatten([_rates(each, groups.get(each), optimizer) for each in trainable(update.model)])

    def linearise(precise: TDUpdate) -> Features:
        stiffness = precise.weights * loss_curvatures(precise).clamp(min=0)
        return features_of(precise, stiffness, rng, DIRECTIONS, rates.to(stiffness))

    features = precisely(update, linearise, device)
    if update.lagged is not None:
        features = replace(features, targets=0 * features.targets)
    eigenvalues = np.linalg.eigvals(features.matrix())  # these include the learning rate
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
