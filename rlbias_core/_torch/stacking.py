"""Modules of one architecture, called as one."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import stack_module_state

from rlbias_core._torch.calling import call_with, has_hooks, rehearse
from rlbias_core._torch.devices import device_of
from rlbias_core._torch.parameters import assign, flat_gradient, tensors_of, trainable, unflatten
from rlbias_core._torch.probe import close


def check_stackable(modules: Sequence[nn.Module]) -> None:
    """Refuse modules that differ in anything but the values of their parameters and buffers."""

    def architecture(module: nn.Module) -> object:
        return repr(module), [(tensor.shape, tensor.dtype, tensor.requires_grad) for tensor in tensors_of(module)]

    learning = [parameter for module in modules for parameter in trainable(module)]
    if len(set(learning)) < len(learning):
        raise ValueError("The members share parameters. Give each a network of its own.")
    first = architecture(modules[0])
    for module in modules[1:]:
        if architecture(module) != first:
            raise ValueError("The members must be one architecture. Train the others apart.")
        if has_hooks(module):  # it will go alone, and its hooks may keep tensors of their own
            continue
        for ours, theirs in zip(modules[0].modules(), module.modules(), strict=True):
            for name, value in vars(ours).items():
                is_setting = name != "training" and not name.startswith("_")
                if is_setting and not _same_numbers(value, vars(theirs).get(name, value)):
                    raise ValueError(
                        f"The members must be one architecture, but differ in {name!r}. "
                        "If it is a tensor, use register_buffer."
                    )


def _same_numbers(ours: object, theirs: object) -> bool:
    if isinstance(ours, Tensor | np.ndarray):
        return torch.equal(torch.as_tensor(ours, device="cpu"), torch.as_tensor(theirs, device="cpu"))
    return not isinstance(ours, int | float) or ours == theirs


class Stack:
    """Copies of K modules' tensors on one device. The first module is called with each member's in turn, by ``vmap``.

    Attributes:
        theta: The trainable parameters, one flat row a member.
    """

    def __init__(self, modules: Sequence[nn.Module], device: torch.device) -> None:
        self._modules = modules
        self._trainable = trainable(modules[0])
        parameters, buffers = stack_module_state(list(modules))
        stacks = dict(zip(tensors_of(modules[0]), (*parameters.values(), *buffers.values()), strict=True))
        rows = [stacks.pop(parameter).detach().reshape(len(modules), -1) for parameter in self._trainable]
        self.theta = torch.cat(rows, dim=1).to(device).requires_grad_()
        self._fixed = list(stacks)
        self._fixed_values = [stack.to(device) for stack in stacks.values()]

    def map(self, inputs: Tensor) -> Tensor:
        """Return every member's outputs for a copy of its own inputs. Both have a first axis of K."""

        def of_one_member(theta: Tensor, fixed: list[Tensor], own_inputs: Tensor) -> Tensor:
            values = [*unflatten(theta, self._trainable), *fixed]
            substitutes = dict(zip([*self._trainable, *self._fixed], values, strict=True))
            return call_with(self._modules[0], substitutes, lambda: self._modules[0](own_inputs))

        return torch.vmap(of_one_member)(self.theta, self._fixed_values, inputs.clone())

    def agrees(self, inputs: Tensor) -> bool:
        """Whether ``map`` runs at all, and gives each member the outputs and the gradient of its own module."""

        def mixed(outputs: Tensor) -> Tensor:
            return outputs.nan_to_num(0, 0, 0).tanh().sum()

        def compare() -> bool:
            try:
                together = self.map(inputs)
                gradients = flat_gradient(mixed(together), [self.theta]).view_as(self.theta)
            except (RuntimeError, ValueError):  # not everything can be mapped
                return False
            for member, module in enumerate(self._modules):
                alone = module(inputs[member].to(device_of(module), copy=True))
                gradient = flat_gradient(mixed(alone), trainable(module))
                pairs = ((together[member].detach(), alone.detach()), (gradients[member], gradient))
                if not all(close(ours.to(theirs), theirs) for ours, theirs in pairs):
                    return False
            return True

        return rehearse(nn.ModuleList(self._modules), compare)

    def hand_back(self, member: int) -> None:
        """Copy a member's row of ``theta`` into its own module."""
        assign(trainable(self._modules[member]), self.theta[member].detach())
