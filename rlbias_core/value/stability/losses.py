"""The first two derivatives of each row's loss, in its δ."""

import torch
from torch import Tensor

from rlbias_core._torch import flat_gradient
from rlbias_core.value.update import TDUpdate


def loss_slopes(update: TDUpdate, errors: Tensor) -> Tensor:
    """Return loss′(δ) for each row. It keeps the graph of δ, if that has one."""
    if update.loss is torch.square:
        return 2 * errors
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
