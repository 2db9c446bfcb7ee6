"""Call a user's own module with other tensors, or in another mode, and leave it as it was."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from inspect import isfunction
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.func import functional_call

from rlbias_core._torch.cuda import cuda_flags
from rlbias_core._torch.devices import Device, converted, device_of
from rlbias_core._torch.seeds import seeded

Result = TypeVar("Result")
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
GRADIENT_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


class _Host(nn.Module):
    """Lets ``functional_call`` run any function of a module, and not only its ``forward``."""

    def __init__(self, guest: nn.Module) -> None:
        super().__init__()
        self.guest = guest

    def __call__(self, work: Callable[[], Result]) -> Result:
        return work()


def call_with(module: nn.Module, substitutes: dict[Tensor, Tensor], work: Callable[[], Result]) -> Result:
    """Run ``work`` while a module holds substitutes for some of its parameters and buffers."""
    if not substitutes:
        return work()
    host = _Host(module)
    # Each place is named once. Given both names of a shared layer, torch would leave the substitute in it.
    by_name = {}
    for path, part in host.named_modules():
        for listed in (part.named_parameters, part.named_buffers):
            for name, tensor in listed(path, recurse=False, remove_duplicate=False):
                if tensor in substitutes:
                    by_name[name] = substitutes[tensor]
    return functional_call(host, by_name, (work,), tie_weights=False)


def rehearse(module: nn.Module, work: Callable[[], Result]) -> Result:
    """Run ``work``, then undo what it did to a module's buffers and attributes, and to torch's randomness."""
    attributes = {part: dict(vars(part)) for part in module.modules()}
    buffers = {buffer: buffer.clone() for buffer in module.buffers()}
    device = device_of(module)
    try:
        with seeded(None, device), cuda_flags(device, module), _uncompiled():
            return call_with(module, buffers, work)
    finally:
        for part, saved in attributes.items():
            vars(part).clear()
            vars(part).update(saved)


def _uncompiled() -> AbstractContextManager[object]:
    """Run a compiled module as it was written: a compiled backward pass can be neither repeated nor differentiated."""
    nothing_is_compiled = "torch._dynamo" not in sys.modules  # and importing the compiler takes seconds
    return nullcontext() if nothing_is_compiled else torch.compiler.set_stance("force_eager")


def on_copies(
    module: nn.Module, work: Callable[[], Result], dtype: torch.dtype | None = None, device: Device = None
) -> Result:
    """Rehearse ``work`` while a module holds copies of its tensors, in another precision or on another device.

    The work may move the parameters as it likes.
    """
    return call_with(module, copies_of(module, dtype, device), lambda: rehearse(module, work))


def copies_of(module: nn.Module, dtype: torch.dtype | None = None, device: Device = None) -> dict[Tensor, Tensor]:
    """Return a copy of each of a module's parameters and buffers, for ``call_with``."""
    where = device_of(module) if device is None else device

    def copy(tensor: Tensor) -> Tensor:
        return converted(tensor.detach(), where, dtype if tensor.is_floating_point() else None, copy=True)

    copies = {buffer: copy(buffer) for buffer in module.buffers()}
    return copies | {each: nn.Parameter(copy(each), each.requires_grad) for each in module.parameters()}


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Put a module in evaluation mode, and each of its parts back in its own mode afterwards."""
    modes = {part: part.training for part in module.modules()}
    set_mode(module, False)
    try:
        yield
    finally:
        for part, mode in modes.items():  # a parent comes before its children, which then overrule it
            if part.training != mode:
                set_mode(part, mode)


def set_mode(module: nn.Module, training: bool) -> None:
    """Put a module in training or evaluation mode."""
    with suppress(NotImplementedError):  # an exported module has only the mode that it was exported in
        module.train(training)


def has_hooks(module: nn.Module) -> bool:
    """Whether a hook would run in a module's passes. It may act on only some inputs, so no probe can clear it."""
    on_all_modules = any(getattr(nn.modules.module, f"_global{kind}") for kind in HOOKS)
    on_parts = any(getattr(part, kind) for part in module.modules() for kind in HOOKS)
    on_parameters = any(getattr(parameter, kind) for parameter in module.parameters() for kind in GRADIENT_HOOKS)
    return on_all_modules or on_parts or on_parameters


def is_stock(module: nn.Module, *kinds: type) -> bool:
    """Whether a module is made of these very classes, with no hook or replaced method, so that we may imitate it."""
    parts = list(module.modules())
    replaced = any(isfunction(getattr(type(part), name, None)) for part in parts for name in vars(part))
    return all(type(part) in kinds for part in parts) and not replaced and not has_hooks(module)


def dense_layers(module: nn.Module, *activations: type) -> list[nn.Linear]:
    """Return a stock module's dense layers, if it is exactly Linear, activation, …, Linear, and otherwise none."""
    if not is_stock(module, nn.Sequential, nn.Linear, *activations):
        return []
    parts = list(module) if type(module) is nn.Sequential else [module]
    layers = [part for part in parts[::2] if type(part) is nn.Linear]
    alternates = len(parts) == 2 * len(layers) - 1 and all(type(part) in activations for part in parts[1::2])
    return layers if alternates else []
