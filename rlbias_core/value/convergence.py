"""Whether an update is at a fixed point, and where that point would be but for rounding or noise."""

import numpy as np
import scipy
import torch
from torch import Tensor

from rlbias_core._checks import Array
from rlbias_core._torch.parameters import assign, flat_gradient, flatten, trainable
from rlbias_core.value.jacobian import Scales, jacobian_of, loss_curvatures, loss_slopes, rewards_of, size_or_one
from rlbias_core.value.update import TDUpdate, force_of, penalty_of

UNCANCELLED = 1e-6  # the share of the transitions' gradients that may remain, where they cancel
SLOWEST = 2000  # a learning rate is taken to be at most this many times below the fastest that is safe
NEAR = 0.02  # the share of the values by which rounding or noise may keep a run from its fixed point
DWARFED = 100  # a reward this many times the median is no measure of what counts as small
NEWTON_STEPS = 12
PRODUCTS = 60  # with the Jacobian, in each of those


def size_of(update: TDUpdate, per_transition: Tensor) -> float:
    """Return the weighted root mean square of one number a transition."""
    return float((update.weights @ per_transition.detach().square()).sqrt())


@torch.no_grad()
def residual_of(update: TDUpdate) -> float:
    """Return the size of the TD errors."""
    return size_of(update, update.errors())


def _penalty_size(update: TDUpdate, scales: Scales) -> float:
    """Return about the size of a TD error whose gradient is as large as the penalty's."""
    gradient = flat_gradient(penalty_of(update), trainable(update.model))
    return float((gradient * scales.parameter).abs().max()) / scales.value


def is_solved(update: TDUpdate, scales: Scales, max_residual: float) -> bool:
    """Whether the TD errors and the penalty's gradient are all zero, where the loss curves upwards."""
    rewards = rewards_of(update)
    allowed = max_residual * min(size_or_one(rewards), DWARFED * _median_size(rewards)) + 1e-15 * scales.terms
    is_small = residual_of(update) + _penalty_size(update, scales) <= allowed
    return is_small and bool((loss_curvatures(update) > 0).all())


def _uncancelled(update: TDUpdate, scales: Scales) -> float:
    """Return the largest share of the gradients in any one parameter that does not cancel."""
    with torch.no_grad():
        errors = update.errors()
    gradients = size_of(update, loss_slopes(update, errors)) * scales.gradient
    gradients += _penalty_size(update, scales) * scales.value / scales.parameter
    return float(torch.where(gradients > 0, force_of(update).abs() / gradients, 0).max())


def imbalance(update: TDUpdate, scales: Scales) -> float:
    """Return the size of the force, as that of the TD errors that would give it if nothing cancelled."""
    return _uncancelled(update, scales) * (residual_of(update) + _penalty_size(update, scales))


def lost_in_rounding(scales: Scales, trained_in: torch.dtype) -> float:
    """Return the ``imbalance`` below which a run's steps may change no parameter."""
    return SLOWEST * torch.finfo(trained_in).eps * scales.terms


def settle(update: TDUpdate, scales: Scales, stalls_at: float, max_residual: float) -> bool:
    """Move to the fixed point at which a run has stalled, if it has, and say whether it has.

    A run stalls when its steps are lost in rounding, or in noise. If its imbalance is below ``stalls_at``, Newton's
    method goes on in float64. The run has converged if that finds a fixed point with nearly the same values.
    """
    if is_solved(update, scales, max_residual):
        return True
    share = _uncancelled(update, scales)
    if share > UNCANCELLED and imbalance(update, scales) > min(stalls_at, 2 * NEAR * scales.value):
        return False
    parameters = trainable(update.model)
    home = flatten(parameters)
    before, targets = (side.detach() for side in update.sides())
    sizes = before.abs().clamp(min=_median_size(torch.cat([before, targets])))
    for _ in range(NEWTON_STEPS):
        step = _newton_step(update, scales)
        # A long step is no small correction. It runs along a direction that hardly changes the values.
        if not (step.abs() <= scales.parameter.maximum(home.abs())).all():
            break
        assign(parameters, flatten(parameters) + step)
        if not size_of(update, (update.predictions() - before) / sizes) <= NEAR:
            assign(parameters, home)
            break
        if is_solved(update, scales, max_residual) or _uncancelled(update, scales) <= UNCANCELLED**2:
            return True
    if _uncancelled(update, scales) <= UNCANCELLED:
        return True
    assign(parameters, home)
    return share <= UNCANCELLED


def _median_size(values: Tensor) -> float:
    return float(values[values != 0].abs().median()) if values.any() else 1.0


def _newton_step(update: TDUpdate, scales: Scales) -> Tensor:
    """Solve J · step = −force, roughly, with each parameter in its own units."""
    jacobian = jacobian_of(update, scales)
    sizes = scales.parameter

    def product(vector: Array) -> Array:
        return (sizes * jacobian.times(sizes * sizes.new_tensor(vector))).cpu().numpy()

    operator = scipy.sparse.linalg.LinearOperator((len(sizes), len(sizes)), product, dtype=np.float64)
    wanted = -(sizes * force_of(update)).cpu().numpy()
    step, _ = scipy.sparse.linalg.gmres(operator, wanted, rtol=0.03, restart=PRODUCTS, maxiter=1)
    return sizes * sizes.new_tensor(step)
