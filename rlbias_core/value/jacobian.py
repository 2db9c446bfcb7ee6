"""The Jacobian J of the semi-gradient's force, in float64, and the scales by which to measure it.

Products Jv come from autograd where a probe confirms it, and otherwise from finite differences. Some layers have no
second derivative in torch, and some have a wrong one. A ``detach`` inside a network or a penalty even makes its
gradient something other than its derivative. Differences of the plain force see through both.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rlbias_core._checks import Array
from rlbias_core._torch.calling import call_with, evaluating, has_hooks, rehearse
from rlbias_core._torch.devices import Device
from rlbias_core._torch.modes import with_gradients
from rlbias_core._torch.parameters import assign, flat_gradient, flatten, tensors_of, trainable
from rlbias_core._torch.probe import check_copies, in_float64, two_orders
from rlbias_core.mdp import Transitions
from rlbias_core.value.update import Method, TDUpdate, altered, decay_as_penalty, force_of, penalty_of, target_pairs

STEP = 1e-8  # of a finite difference, as a share of the parameters' sizes
LONG_STEP = 3e-7  # one that float32 would notice too
ASIDE = 1e-5  # how far to move from a non-differentiable point that lies within that step
TRIES = 10
OFF_BOUNDARY = 1e-3  # how far to move before a probe, since training may end on the boundary of a linear region
AGREED = 1e-5
TOO_ROUGH = "The network is too rough to differentiate. Look for a part that does not compute in float64."
MIXTURES = 6  # random ones, from which the gradients' sizes are estimated
Result = TypeVar("Result")


def as_update(q: nn.Module | TDUpdate, batch: Transitions | None, gamma: float | None) -> TDUpdate:
    """Return the update that was given, or else Q-learning's."""
    if isinstance(q, TDUpdate) and batch is None and gamma is None:
        return q
    if isinstance(q, TDUpdate) or batch is None or gamma is None:
        raise ValueError("Pass either a TDUpdate alone, or a network q with its batch and gamma.")
    return TDUpdate.q_learning(q, batch, gamma)


@with_gradients
def precisely(update: TDUpdate, work: Callable[[TDUpdate], Result], device: Device = None) -> Result:
    """Run ``work`` on an update in float64 and evaluation mode. The work may move the parameters, which are copies.

    The update that it gets is idealised. Its target network is tied to the model, as at any fixed point, and every
    step takes all the transitions. It has no optimiser, whose weight decay has joined the penalty.
    """
    ideal = decay_as_penalty(update.take(slice(None)))
    ideal = altered(ideal, lagged=None, refresh_every=None, tau=None, batch_size=None)
    mirrored = bool(target_pairs(update))

    def both_sides(picked: Array) -> Tensor:
        few = ideal.take(picked)
        try:
            sides = torch.stack(few.sides("residual"), dim=1)
            with torch.enable_grad():
                is_random = not torch.allclose(penalty_of(few), penalty_of(few), rtol=1e-9, atol=0, equal_nan=True)
        except (RuntimeError, IndexError, AttributeError, TypeError) as error:
            raise ValueError(
                "predict, target and any penalty must work on any few of the transitions, in float64 and with the "
                f"model as its own target network, but: {error}"
            ) from error
        if is_random:
            raise ValueError("penalty changes from call to call. Draw its noise once, and keep it with the rows.")
        return sides

    def tied() -> Result:
        """A target may reach its network by a closure, and not by its argument."""
        if update.lagged is None or not mirrored:
            return work(ideal.take(slice(None)))
        with evaluating(update.lagged):
            pairs = dict(zip(tensors_of(update.lagged), tensors_of(update.model), strict=True))
            return call_with(update.lagged, pairs, lambda: work(ideal.take(slice(None))))

    if has_hooks(update.model):  # one that clips may be idle in the probe, and not on the update itself
        with evaluating(update.model):
            check_copies(update.model, lambda: force_of(ideal), rehearse(update.model, lambda: force_of(ideal)))
    return in_float64(update.model, both_sides, len(update), tied, device)


def root_mean_square(values: Tensor) -> float:
    """Return the typical size of some numbers."""
    return float(values.detach().square().mean().sqrt())


def size_or_one(values: Tensor) -> float:
    """Return the typical size of some numbers, as a unit to measure by: 1 if they are all zero."""
    size = root_mean_square(values)
    return size if size > 0 else 1.0


@torch.no_grad()
def rewards_of(update: TDUpdate) -> Tensor:
    """Return the rewards or, if the rows do not name them, what is left of the targets at zero parameters."""
    if "rewards" in update.rows:
        return update.rows["rewards"].double()
    zeros: dict[Tensor, Tensor] = {parameter: torch.zeros_like(parameter) for parameter in update.model.parameters()}
    return call_with(update.model, zeros, update.targets).nan_to_num(0, 0, 0)


@dataclass(frozen=True)
class Scales:
    """Typical sizes at a point.

    Attributes:
        value: That of the predictions and targets.
        terms: That of the terms which sum to a value, and so set its rounding. They are larger if they cancel.
        gradient: That of a prediction's derivative in each parameter, roughly; 0 where it is only rounding.
        parameter: That of each parameter, but no more than would change the values by their own size.
    """

    value: float
    terms: float
    gradient: Tensor
    parameter: Tensor

    @staticmethod
    def of(update: TDUpdate) -> "Scales":
        """Measure them."""
        predictions, targets = update.sides("residual")
        value = size_or_one(torch.cat([predictions, targets])[update.weights.repeat(2) > 0])
        gradient = _gradient_sizes(update, predictions)
        influence = gradient.maximum(_gradient_sizes(update, targets))
        parameters = trainable(update.model)
        terms = max(value, float((flatten(parameters) * influence).norm()))
        sizes = flatten([each.abs().clamp(min=size_or_one(each)) for each in parameters])
        return Scales(value=value, terms=terms, gradient=gradient, parameter=sizes.minimum(value / influence))

    def perturbation(self, share: float, rng: np.random.Generator) -> Tensor:
        """Return a random perturbation of the parameters, by about this share of their sizes."""
        return share * self.parameter * self.parameter.new_tensor(rng.standard_normal(len(self.parameter)))


def _gradient_sizes(update: TDUpdate, outputs: Tensor) -> Tensor:
    """Estimate the root mean square, over the transitions, of the outputs' derivative in each parameter."""
    parameters = trainable(update.model)
    mixtures = outputs.new_tensor(np.random.default_rng(0).standard_normal((MIXTURES, len(update))))
    square = torch.zeros_like(flatten(parameters))
    for mixture in mixtures * update.weights.sqrt():
        mixed = flat_gradient(outputs, parameters, mixture)
        square.addcmul_(mixed, mixed)
    # A derivative that is zero but for rounding comes out differently from three times the signal.
    rounding = mixed - flat_gradient(outputs, parameters, 3 * mixture) / 3
    return (square / MIXTURES).sqrt() * (rounding.square() < 1e-6 * square)


@contextmanager
def moved(update: TDUpdate, shift: Tensor | float = 0.0) -> Iterator[None]:
    """Shift the parameters, and put them back afterwards, wherever they have gone meanwhile."""
    parameters = trainable(update.model)
    home = flatten(parameters)
    assign(parameters, home + shift)
    try:
        yield
    finally:
        assign(parameters, home)


def loss_slopes(update: TDUpdate, errors: Tensor) -> Tensor:
    """Return loss′(δ) for each transition. It keeps the graph of δ, if that has one."""
    if update.loss is torch.square:
        return 2 * errors
    if not errors.requires_grad:
        errors = errors.detach().requires_grad_()
    return flat_gradient(update.loss(errors).sum(), [errors], create_graph=True)


def loss_curvatures(update: TDUpdate) -> Tensor:
    """Return loss″(δ) for each transition."""
    if update.loss is torch.square:
        return torch.full_like(update.weights, 2)
    with torch.no_grad():
        errors = update.errors()
    errors.requires_grad_()
    return flat_gradient(loss_slopes(update, errors).sum(), [errors])


class Autograd:
    """The Jacobian at the present parameters.

    The force never differentiates the targets. But they move with the parameters, and its Jacobian must see that.
    With ``targets_as_in="semi"`` it does not, as behind a target network that is never updated.
    """

    accuracy = 1e-14

    def __init__(self, update: TDUpdate, targets_as_in: Method) -> None:
        parameters = trainable(update.model)
        self.weights = update.weights.clone().requires_grad_()
        predictions, targets = update.sides(targets_as_in)
        slopes = self.weights * loss_slopes(update, predictions - targets)
        force = -flat_gradient(predictions, parameters, slopes, create_graph=True)
        force = force - flat_gradient(penalty_of(update), parameters, create_graph=True)
        # Autograd gives Jᵀu. That is linear in u, so differentiating it in u gives J.
        self.u = torch.zeros_like(force, requires_grad=True)
        self.transposed = flat_gradient(force, parameters, self.u, create_graph=True)

    def times(self, vector: Tensor) -> Tensor:
        """Return Jv."""
        return flat_gradient(self.transposed, [self.u], vector)

    def terms(self, vector: Tensor) -> Tensor:
        """Return each transition's term of vᵀJv. J is linear in their weights, so one derivative gives them all."""
        rate = flat_gradient(self.transposed, [self.u], vector, create_graph=True) @ vector
        slopes = flat_gradient(rate, [self.weights])
        weights = self.weights.detach()
        from_penalty = rate.detach() - weights @ slopes
        return weights * (slopes + from_penalty)


class Differences:
    """The same Jacobian, from the plain force a small step either way."""

    accuracy = 1e-7

    def __init__(self, update: TDUpdate, targets_as_in: Method, scales: Scales, step: float = STEP) -> None:
        self.update = update
        self.step = step
        self.targets_as_in = targets_as_in
        self.scales = scales

    def times(self, vector: Tensor) -> Tensor:
        """Return Jv."""
        return self._times(self.update, vector)

    def terms(self, vector: Tensor) -> Tensor:
        """Return each transition's term of vᵀJv. It goes twice, as a network that calls squeeze() cannot take one."""
        singles = [self.update.take(np.array([row, row])) for row in range(len(self.update))]
        return torch.stack([vector @ self._times(single, vector) for single in singles]) * self.update.weights

    def _times(self, update: TDUpdate, vector: Tensor) -> Tensor:
        sizes = self.scales.parameter
        if not vector.any():
            return vector
        step = self.step / (vector / sizes).abs().max()
        if self.targets_as_in == "semi":
            targets = update.sides()[1]
            update = altered(update, target=lambda *_: targets)

        def force_at(shift: Tensor) -> Tensor:
            with moved(update, shift):
                return sizes * force_of(update)

        centre = torch.zeros_like(vector)
        for attempt in range(TRIES):
            backward, here, forward = (force_at(centre + sign * step * vector) for sign in (-1, 0, 1))
            rounding = 1e-13 * (self.scales.terms * self.scales.value + here.abs().max())
            if (forward - 2 * here + backward).abs().max() <= 1e-3 * (forward - backward).abs().max() + rounding:
                return (forward - backward) / (2 * step * sizes)
            centre = self.scales.perturbation(ASIDE, np.random.default_rng(attempt))  # the step crossed such a point
        raise ValueError(TOO_ROUGH)


Jacobian = Autograd | Differences


def jacobian_of(update: TDUpdate, scales: Scales, targets_as_in: Method = "residual") -> Jacobian:
    """Return the Jacobian, by autograd if that agrees with differences on a few transitions."""
    few = _few_transitions(update) if update.penalty is None else update  # a penalty may be idle on most of them
    rng = np.random.default_rng(0)
    direction = scales.perturbation(1.0, rng)
    if update.penalty is None:
        direction *= scales.gradient > 0
    with moved(update, scales.perturbation(OFF_BOUNDARY, rng)):
        expected = scales.parameter * Differences(few, "residual", scales).times(direction)
        slack = AGREED * (expected.abs().max() + 0.1 * scales.terms * scales.value)

        def agrees(jacobian: Jacobian) -> bool:
            return bool((scales.parameter * jacobian.times(direction) - expected).abs().max() <= slack)

        try:
            by_autograd = agrees(Autograd(few, "residual"))
        except ValueError:  # torch has no second derivative
            by_autograd = False
        # Over the short step, a part that rounds to float32 may not change at all, and so pass for a constant.
        if not by_autograd and not agrees(Differences(few, "residual", scales, LONG_STEP)):
            raise ValueError(TOO_ROUGH)
    return Autograd(update, targets_as_in) if by_autograd else Differences(update, targets_as_in, scales)


def dense(jacobian: Jacobian, like: Tensor) -> Array:
    """Return the whole matrix. ``like`` is any flat vector over the parameters."""
    units = torch.eye(len(like), dtype=like.dtype, device=like.device)
    return torch.stack([jacobian.times(unit) for unit in units], dim=1).cpu().numpy()


def gradient_is_derivative(update: TDUpdate) -> bool:
    """Whether a backward pass tells how a few predictions change, as each parameter moves by a share of its size."""
    few = _few_transitions(update)
    parameters = trainable(update.model)
    mixture = few.weights.cpu().cumsum(0).to(few.weights)  # CUDA has no repeatable cumsum

    def total() -> Tensor:
        return mixture @ few.predictions()

    direction = flatten(parameters).abs_().mul_(flat_gradient(total(), parameters).sign_())
    with moved(update, OFF_BOUNDARY * direction):
        here = total()
        slope = float(flat_gradient(here, parameters) @ direction)
        differences = []
        for step in (STEP, -STEP):
            with moved(update, step * direction), torch.no_grad():
                differences.append(float(total() - here) / step)
    slack = AGREED * (abs(slope) + abs(float(here.detach())))
    return min(differences) - slack <= slope <= max(differences) + slack  # which also holds where the slope jumps


def _few_transitions(update: TDUpdate) -> TDUpdate:
    weighted = np.flatnonzero(update.data.shares)
    return update.take(weighted[two_orders(len(weighted))[0]])
