"""Whether the update is at rest, and where it would be but for the rounding of its training."""

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, gmres
from torch import Tensor

from rlbias_core._checks import Array
from rlbias_core._torch import assign, flat_gradient, flatten, trainable
from rlbias_core.value.stability.derivatives import jacobian_of
from rlbias_core.value.stability.losses import loss_curvatures, loss_slopes
from rlbias_core.value.stability.precise import rewards_of, size_or_one
from rlbias_core.value.stability.scales import Scales
from rlbias_core.value.update import TDUpdate

AT_REST = 1e-6  # the share of the rows' pulls that may remain, where they cancel
SLOWEST = 2000  # a learning rate is taken to be at most this many times below the fastest that is safe
NEAR = 0.02  # the share of the values by which rounding may keep a run from its fixed point
DWARFED = 100  # a reward this many times the median is no measure of what counts as small
NEWTON_STEPS = 12
PRODUCTS = 60  # with the Jacobian, in each of those


def size_of(update: TDUpdate, per_row: Tensor) -> float:
    """Return the weighted root mean square of one number a row."""
    return float((update.weights @ per_row.detach().square()).sqrt())


@torch.no_grad()
def residual_of(update: TDUpdate) -> float:
    """Return the size of δ."""
    return size_of(update, update.errors())


def is_solved(update: TDUpdate, scales: Scales, max_residual: float) -> bool:
    """Whether δ is zero, at rows where the loss curves upwards."""
    rewards = rewards_of(update)
    allowed = max_residual * min(size_or_one(rewards), DWARFED * _median_size(rewards)) + 1e-15 * scales.terms
    return residual_of(update) <= allowed and bool((loss_curvatures(update) > 0).all())


def uncancelled(update: TDUpdate, scales: Scales) -> float:
    """Return the largest share of the rows' pulls on any one parameter that does not cancel."""
    with torch.no_grad():
        errors = update.errors()
    pulls = size_of(update, loss_slopes(update, errors)) * scales.gradient
    return float(torch.where(pulls > 0, _force(update).abs() / pulls, 0).max())


def settle(update: TDUpdate, scales: Scales, trained_in: torch.dtype, max_residual: float) -> bool:
    """Move to the fixed point at which a run has stopped, if it has, and say whether it has.

    A run stops short when its steps are lost in rounding. If they are that small, Newton's method goes on in float64.
    The run counts as at rest if that finds a fixed point with nearly the same values.
    """
    if is_solved(update, scales, max_residual):
        return True
    share = uncancelled(update, scales)
    parameters = trainable(update.model)
    home = flatten(parameters)
    lost = min(SLOWEST * torch.finfo(trained_in).eps * scales.terms, 2 * NEAR * scales.value)
    if share > AT_REST and share * residual_of(update) > lost:
        return False
    before, targets = (side.detach() for side in update.sides())
    sizes = before.abs().clamp(min=_median_size(torch.cat([before, targets])))
    for _ in range(NEWTON_STEPS):
        step = _newton_step(update, scales)
        # A long step is no correction of rounding. It runs along a direction that hardly changes the values.
        if not (step.abs() <= scales.parameter.maximum(home.abs())).all():
            break
        assign(parameters, flatten(parameters) + step)
        if not size_of(update, (update.predictions() - before) / sizes) <= NEAR:
            assign(parameters, home)
            break
        if is_solved(update, scales, max_residual) or uncancelled(update, scales) <= AT_REST**2:
            return True
    if uncancelled(update, scales) <= AT_REST:
        return True
    assign(parameters, home)
    return share <= AT_REST


def _median_size(values: Tensor) -> float:
    return float(values[values != 0].abs().median()) if values.any() else 1.0


def _force(update: TDUpdate) -> Tensor:
    return -flat_gradient(update.objective("semi"), trainable(update.model))


def _newton_step(update: TDUpdate, scales: Scales) -> Tensor:
    """Solve J · step = −force, roughly, with each parameter in its own units."""
    jacobian = jacobian_of(update, scales)
    sizes = scales.parameter

    def product(vector: Array) -> Array:
        return (sizes * jacobian.times(sizes * sizes.new_tensor(vector))).cpu().numpy()

    operator = LinearOperator((len(sizes), len(sizes)), product, dtype=np.float64)
    step, _ = gmres(operator, -(sizes * _force(update)).cpu().numpy(), rtol=0.03, restart=PRODUCTS, maxiter=1)
    return sizes * sizes.new_tensor(step)
