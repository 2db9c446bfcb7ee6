"""What we read from a torch optimiser: which parameters it moves, how it decays them, and the rule of its steps."""

import copy
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.utils._pytree import tree_map_only

from rlbias_core._torch.parameters import trainable

Group = dict[str, Any]
# These add their weight decay to the gradient, unless a group says that it is decoupled.
COUPLED = (optim.SGD, optim.Adam, optim.RMSprop, optim.Adagrad, optim.Adadelta, optim.Adamax, optim.NAdam, optim.RAdam)


def check_optimizer(optimizer: optim.Optimizer | None, model: nn.Module) -> None:
    """Refuse an optimiser that would not move the model, or that needs a closure."""
    if optimizer is None:
        return
    if not isinstance(optimizer, optim.Optimizer):
        raise ValueError(f"optimizer must be a torch optimiser or None, but is a {type(optimizer).__name__}.")
    if isinstance(optimizer, optim.LBFGS):
        raise ValueError("optimizer must step from one gradient, which LBFGS does not. Give another, or none.")
    if groups_of(optimizer).keys().isdisjoint(trainable(model)):
        raise ValueError("optimizer holds none of the model's parameters. Make it from model.parameters().")


def groups_of(optimizer: optim.Optimizer) -> dict[Tensor, Group]:
    """Map each parameter that an optimiser holds to its settings."""
    return {parameter: group for group in optimizer.param_groups for parameter in group["params"]}


def is_linear(optimizer: optim.Optimizer | None) -> bool:
    """Whether a step is a linear function of the gradients so far: that is SGD, with or without momentum."""
    if optimizer is None:
        return True
    return type(optimizer) is optim.SGD and not any(group["maximize"] for group in optimizer.param_groups)


def decay_rates(optimizer: optim.Optimizer | None, model: nn.Module, loss: Callable[[], Tensor]) -> list[float]:
    """Return the weight decay that is added to the gradient of each of ``model.parameters()``; or none, if none is."""
    groups = groups_of(optimizer) if isinstance(optimizer, COUPLED) else {}
    rates = {each: group["weight_decay"] for each, group in groups.items() if not group.get("decoupled_weight_decay")}
    if not any(rates.values()):
        return []
    # An optimiser skips a parameter that has no gradient, such as a head that the loss never uses.
    parameters = trainable(model)
    gradients = torch.autograd.grad(loss(), parameters, allow_unused=True)
    used = {parameter for parameter, gradient in zip(parameters, gradients, strict=True) if gradient is not None}
    return [float(rates.get(parameter, 0)) if parameter in used else 0.0 for parameter in model.parameters()]


def moved_by(optimizer: optim.Optimizer | None, model: nn.Module) -> list[bool]:
    """Say whether an optimiser moves each of ``model.parameters()``."""
    groups = {} if optimizer is None else groups_of(optimizer)
    return [each.requires_grad and each in groups and bool(groups[each]["lr"] > 0) for each in model.parameters()]


def twin_maker(optimizer: optim.Optimizer, model: nn.Module) -> Callable[[], optim.Optimizer]:
    """Return what makes a copy of an optimiser, with its present state, for whatever parameters a model then holds."""
    originals = list(model.parameters())
    state = tree_map_only(Tensor, lambda value: value.to("cpu", copy=True), optimizer.state_dict())

    def make() -> optim.Optimizer:
        replacements: dict[int, Any] = dict(zip(map(id, originals), model.parameters(), strict=True))
        twin = copy.deepcopy(optimizer, replacements | {id(optimizer.state): defaultdict(dict)})
        twin.load_state_dict(copy.deepcopy(state))  # which gives the state its parameter's device and precision
        return twin

    return make
