"""How the force changes with the parameters: by autograd where the probe confirms it, and otherwise by differences.

Some layers have no second derivative in torch, and some have a wrong one. A ``detach`` or a backward hook inside a
network even makes its gradient something other than its derivative. Differences of the plain force see through both.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rlbias_core._checks import Array
from rlbias_core._torch import flat_gradient, trainable, two_orders
from rlbias_core.value._fast import merge_if_it_pays
from rlbias_core.value.stability.scales import Scales, moved
from rlbias_core.value.update import Method, TDUpdate

STEP = 1e-8  # of a difference, as a share of the parameters' sizes
ASIDE = 1e-5  # how far to move from a kink that lies within that step
TRIES = 10
AGREED = 1e-5


def loss_slopes(update: TDUpdate, errors: Tensor) -> Tensor:
    """Return loss′(δ) for each row. It keeps the graph of δ, if that has one."""
    if not errors.requires_grad:
        errors = errors.detach().requires_grad_()
    return flat_gradient(update.loss(errors).sum(), [errors], create_graph=True)


def loss_curvatures(update: TDUpdate) -> Tensor:
    """Return loss″(δ) for each row."""
    if update.loss is torch.square:
        return torch.full_like(update.weights, 2)
    with torch.no_grad():
        errors = update.errors()
    errors.requires_grad_()
    return flat_gradient(loss_slopes(update, errors).sum(), [errors])


class Autograd:
    """The Jacobian J of the semi-gradient's force, at the present parameters.

    The force never differentiates the targets. But they move with the parameters, and its Jacobian must see that.
    With ``targets_as_in="semi"`` it does not, as behind a target network that is never refreshed.
    """

    accuracy = 1e-14

    def __init__(self, update: TDUpdate, targets_as_in: Method) -> None:
        self.parameters = trainable(update.model)
        self.weights = update.weights.clone().requires_grad_()
        predictions, targets = merge_if_it_pays(update).sides(targets_as_in)
        pull = -self.weights * loss_slopes(update, predictions - targets)
        force = flat_gradient(predictions, self.parameters, pull, create_graph=True)
        # Autograd gives Jᵀu. That is linear in u, so differentiating it in u gives J.
        self.u = torch.zeros_like(force, requires_grad=True)
        self.transposed = flat_gradient(force, self.parameters, self.u, create_graph=True)

    def times(self, vector: Tensor) -> Tensor:
        """Return Jv."""
        return flat_gradient(self.transposed, [self.u], vector)

    def row_terms(self, vector: Tensor) -> Tensor:
        """Return each row's term of vᵀJv. J is linear in the rows' weights, so one derivative gives them all."""
        rate = flat_gradient(self.transposed, [self.u], vector, create_graph=True) @ vector
        return flat_gradient(rate, [self.weights]) * self.weights.detach()


class Differences:
    """The same Jacobian, from the plain force a small step either way."""

    accuracy = 1e-7

    def __init__(self, update: TDUpdate, targets_as_in: Method, scales: Scales) -> None:
        self.update = update
        self.targets_as_in = targets_as_in
        self.scales = scales

    def times(self, vector: Tensor) -> Tensor:
        """Return Jv."""
        return self._times(self.update, vector)

    def row_terms(self, vector: Tensor) -> Tensor:
        """Return each row's term of vᵀJv."""
        terms = [vector @ self._times(single_row(self.update, row), vector) for row in range(len(self.update))]
        return torch.stack(terms) * self.update.weights

    def _times(self, update: TDUpdate, vector: Tensor) -> Tensor:
        sizes = self.scales.parameter
        held = update.sides()[1] if self.targets_as_in == "semi" else None

        def scaled_force() -> Tensor:
            errors = update.errors() if held is None else update.predictions() - held
            return -sizes * flat_gradient(update.weights @ update.loss(errors), trainable(update.model))

        return _derivative(update, self.scales, scaled_force, vector, rounding=self.scales.value**2) / sizes


def single_row(update: TDUpdate, row: int) -> TDUpdate:
    """Return the update on one row. It goes twice, since a network that calls squeeze() cannot take one alone."""
    return update.take(np.array([row, row]))


def _derivative(
    update: TDUpdate, scales: Scales, function: Callable[[], Tensor], direction: Tensor, rounding: float
) -> Tensor:
    """Return a function's central difference, from a step that crosses no kink. Its terms have size ``rounding``."""
    if not direction.any():
        return torch.zeros_like(function())
    step = STEP / (direction / scales.parameter).abs().max()

    def at(shift: Tensor) -> Tensor:
        with moved(update, shift):
            return function()

    centre = torch.zeros_like(direction)
    for attempt in range(TRIES):
        behind, here, ahead = (at(centre + sign * step * direction) for sign in (-1, 0, 1))
        bend = (ahead - 2 * here + behind).abs().max()
        if bend <= 1e-3 * (ahead - behind).abs().max() + 1e-13 * (rounding + here.abs().max()):
            return (ahead - behind) / (2 * step)
        centre = scales.nudge(ASIDE, np.random.default_rng(attempt))
    raise ValueError("The network is too rough to differentiate. Look for a part that does not compute in float64.")


def jacobian_of(update: TDUpdate, scales: Scales, targets_as_in: Method = "residual") -> Autograd | Differences:
    """Return the Jacobian, by autograd if that agrees with differences on a few rows."""
    few, aside, direction = _probe(update, scales)
    with moved(update, aside):
        expected = Differences(few, "residual", scales).times(direction)
        try:
            product = Autograd(few, "residual").times(direction)
        except ValueError:  # torch has no second derivative
            return Differences(update, targets_as_in, scales)
    if _agree(product * scales.parameter, expected * scales.parameter, scales.value**2):
        return Autograd(update, targets_as_in)
    return Differences(update, targets_as_in, scales)


def gradient_is_derivative(update: TDUpdate, scales: Scales) -> bool:
    """Whether backward passes tell how the two sides of δ change, along a direction in which the update can move."""
    few, aside, direction = _probe(update, scales)
    parameters = trainable(update.model)

    def both_sides() -> Tensor:
        return torch.cat(few.sides("residual"))

    with moved(update, aside):
        expected = _derivative(update, scales, lambda: both_sides().detach(), direction, rounding=scales.value)
        sides = both_sides()
        mixture = torch.linspace(1, 2, len(sides), dtype=sides.dtype, device=sides.device) * expected.sign()
        return _agree(flat_gradient(sides, parameters, mixture) @ direction, mixture @ expected, scales.value)


def _probe(update: TDUpdate, scales: Scales) -> tuple[TDUpdate, Tensor, Tensor]:
    """Return a few rows, a move off any kink, and a direction in the parameters that get a gradient."""
    rng = np.random.default_rng(0)
    weighted: Array = np.flatnonzero(update.data.shares)
    few = update.take(weighted[two_orders(len(weighted))[0]])
    direction = scales.nudge(1.0, rng) * (scales.gradient > 0)
    return few, scales.nudge(1e-3, rng), direction


def _agree(exact: Tensor, differenced: Tensor, size: float) -> bool:
    return bool((exact - differenced).abs().max() <= AGREED * (differenced.abs().max() + 0.1 * size))
