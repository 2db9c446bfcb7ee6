"""How the force changes with the parameters: by autograd where the probe confirms it, and otherwise by differences.

Some layers have no second derivative in torch, and some have a wrong one. A ``detach`` or a backward hook inside a
network even makes its gradient something other than its derivative. Differences of the plain force see through both.
"""

import numpy as np
import torch
from torch import Tensor

from rlbias_core._torch import flat_gradient, flatten, trainable, two_orders
from rlbias_core.value._fast import merge_if_it_pays
from rlbias_core.value.stability import _fast
from rlbias_core.value.stability.losses import loss_slopes
from rlbias_core.value.stability.scales import Scales, moved
from rlbias_core.value.update import Method, TDUpdate

STEP = 1e-8  # of a difference, as a share of the parameters' sizes
ASIDE = 1e-5  # how far to move from a kink that lies within that step
TRIES = 10
OFF_KINKS = 1e-3  # how far to move before a probe, since training may end on kinks
AGREED = 1e-5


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
        if not vector.any():
            return vector
        step = STEP / (vector / sizes).abs().max()
        held = update.sides()[1] if self.targets_as_in == "semi" else None

        def force_at(shift: Tensor) -> Tensor:
            with moved(update, shift):
                errors = update.errors() if held is None else update.predictions() - held
                return -sizes * flat_gradient(update.weights @ update.loss(errors), trainable(update.model))

        centre = torch.zeros_like(vector)
        for attempt in range(TRIES):
            behind, here, ahead = (force_at(centre + sign * step * vector) for sign in (-1, 0, 1))
            rounding = 1e-13 * (self.scales.terms * self.scales.value + here.abs().max())
            if (ahead - 2 * here + behind).abs().max() <= 1e-3 * (ahead - behind).abs().max() + rounding:
                return (ahead - behind) / (2 * step * sizes)
            centre = self.scales.nudge(ASIDE, np.random.default_rng(attempt))  # the step crossed a kink
        raise ValueError("The network is too rough to differentiate. Look for a part that does not compute in float64.")


Jacobian = Autograd | Differences | _fast.ByHand


def single_row(update: TDUpdate, row: int) -> TDUpdate:
    """Return the update on one row. It goes twice, since a network that calls squeeze() cannot take one alone."""
    return update.take(np.array([row, row]))


def jacobian_of(update: TDUpdate, scales: Scales, targets_as_in: Method = "residual") -> Jacobian:
    """Return the Jacobian, by autograd if that agrees with differences on a few rows; or by hand, if that does too."""
    few = _few_rows(update)
    rng = np.random.default_rng(0)
    direction = scales.nudge(1.0, rng) * (scales.gradient > 0)
    with moved(update, scales.nudge(OFF_KINKS, rng)):
        expected = scales.parameter * Differences(few, "residual", scales).times(direction)
        try:
            product = scales.parameter * Autograd(few, "residual").times(direction)
        except ValueError:  # torch has no second derivative
            return Differences(update, targets_as_in, scales)
    if not (product - expected).abs().max() <= AGREED * (expected.abs().max() + 0.1 * scales.terms * scales.value):
        return Differences(update, targets_as_in, scales)
    fast = _fast.jacobian_for(update, targets_as_in, few, lambda v: Autograd(few, targets_as_in).times(v), scales)
    return Autograd(update, targets_as_in) if fast is None else fast


def gradient_is_derivative(update: TDUpdate) -> bool:
    """Whether a backward pass tells how a few predictions change, as each parameter moves by a share of its size."""
    few = _few_rows(update)
    parameters = trainable(update.model)
    mixture = few.weights.cpu().cumsum(0).to(few.weights)  # CUDA has no repeatable cumsum

    def total() -> Tensor:
        return mixture @ few.predictions()

    direction = flatten(parameters).abs_().mul_(flat_gradient(total(), parameters).sign_())
    with moved(update, OFF_KINKS * direction):
        here = total()
        slope = float(flat_gradient(here, parameters) @ direction)
        differences = []
        for step in (STEP, -STEP):
            with moved(update, step * direction), torch.no_grad():
                differences.append(float(total() - here) / step)
    slack = AGREED * (abs(slope) + abs(float(here.detach())))
    return min(differences) - slack <= slope <= max(differences) + slack  # which holds beside a kink too


def _few_rows(update: TDUpdate) -> TDUpdate:
    weighted = np.flatnonzero(update.data.shares)
    return update.take(weighted[two_orders(len(weighted))[0]])
