"""Checks of an update's loss and optimiser."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rlbias_core._torch import trainable


def loss_of_error(loss: Callable[..., Tensor] | None, model: nn.Module) -> Callable[[Tensor], Tensor]:
    """Return a loss as a function of δ. Torch's own take a prediction and a target, and use their difference."""
    if loss is None:
        return torch.square
    if not callable(loss):
        raise ValueError(f"loss must be a function of δ, but is {loss!r}.")
    errors = trainable(model)[0].new_tensor([-2.0, 0.5, 3.0])

    def against_zero(errors: Tensor) -> Tensor:
        return loss(errors, torch.zeros_like(errors))

    try:
        losses = loss(errors)
        of_error = loss
    except TypeError:
        losses = loss(errors + 1, torch.ones_like(errors))
        of_error = against_zero
    if not isinstance(losses, Tensor) or losses.shape != errors.shape:
        raise ValueError("loss must return one number for each δ. Give torch's own losses reduction='none'.")
    if not torch.allclose(losses, of_error(errors)):
        raise ValueError("loss must depend on δ = prediction − target alone.")
    return of_error


def check_optimizer(optimizer: torch.optim.Optimizer | None, model: nn.Module) -> None:
    """Refuse an optimiser that would not move the model."""
    if optimizer is None:
        return
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise ValueError(f"optimizer must be a torch optimiser or None, but is a {type(optimizer).__name__}.")
    held = {parameter for group in optimizer.param_groups for parameter in group["params"]}
    if held.isdisjoint(trainable(model)):
        raise ValueError("optimizer holds none of the model's parameters. Make it from model.parameters().")
