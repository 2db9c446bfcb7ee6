"""Call a user's own module with other tensors, in another mode or on another device, and leave it as it was."""

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from inspect import isfunction
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.optim import Optimizer

from rlbias_core._checks import Array
from rlbias_core._torch.devices import (
    Device,
    asked_for,
    converted,
    cuda_flags,
    device_for,
    device_of,
    pick_device,
    seeded,
)
from rlbias_core._torch.modes import SHORT, Trace, with_gradients
from rlbias_core._torch.parameters import as_floats, as_tensor, count_trainable, flat_gradient, tensors_of, trainable

Result = TypeVar("Result")
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
GRADIENT_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
Form = Callable[[nn.Module, Array], Tensor]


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
        with seeded(None, device), cuda_flags(device, module), uncompiled():
            return call_with(module, buffers, work)
    finally:
        for part, saved in attributes.items():
            vars(part).clear()
            vars(part).update(saved)


def uncompiled() -> AbstractContextManager[object]:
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


def multiplications(module: nn.Module, work: Callable[[], object]) -> int:
    """Estimate how many some work with a module takes. In float64 a convolution's are slow, and each counts as 16."""
    counts = []

    def count(part: Any, _inputs: object, outputs: Tensor) -> None:
        counts.append(outputs.numel() * part.weight[0].numel() * (1 if isinstance(part, nn.Linear) else 16))

    with ExitStack() as hooks:
        for part in module.modules():
            if isinstance(part, nn.Linear | nn.modules.conv._ConvNd):
                hooks.enter_context(part.register_forward_hook(count))
        work()
    return max(sum(counts), count_trainable(module))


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


@with_gradients
def device_for_large_work(module: nn.Module, device: Device, gains: bool, trial: Callable[[], Tensor]) -> torch.device:
    """Return the device that is asked for, or else the module's own, or CUDA if the work ``gains`` from it.

    Nobody asked for that move, so a trial pass must first run there. The module may use CPU tensors or NumPy, and so
    may a hook, on some inputs only.
    """
    home = device_of(module)
    if not gains or asked_for(device) is not None or home.type != "cpu" or has_hooks(module):
        return device_for(module, device)
    best = pick_device(None, gains=True)
    if best == home:
        return home
    try:
        on_copies(module, lambda: flat_gradient(trial().sum(), trainable(module)), device=best)
    except Exception:  # if the fault is not the device's, it will show again on the CPU
        return home
    return best


@contextmanager
def on_device(module: nn.Module, device: torch.device, optimizer: Optimizer | None = None) -> Iterator[None]:
    """Move a module and its optimiser's state to a device. Afterwards its new values are in its old memory.

    So views of its tensors stay valid, and the block may hold another, which takes the module home for a while.
    """
    home = device_of(module)
    if device == home:
        with cuda_flags(device, module):
            yield
        return
    memory = {tensor: tensor.data for tensor in tensors_of(module) if _can_be_filled(tensor)}
    try:
        with cuda_flags(device, module):
            _move(module, optimizer, device, {})
            yield
    finally:
        _move(module, optimizer, home, memory)


def _can_be_filled(tensor: Tensor) -> bool:
    """An expanded tensor keeps many entries in one place."""
    return tensor.layout == torch.strided and 0 not in tensor.stride()


@with_gradients
def _move(module: nn.Module, optimizer: Optimizer | None, device: torch.device, memory: dict[Tensor, Tensor]) -> None:
    """Move each tensor, into the memory given for it, if any."""
    for tensor in tensors_of(module):
        fits = tensor in memory and memory[tensor].shape == tensor.shape
        tensor.data = memory[tensor].copy_(tensor.data) if fits else tensor.data.to(device)
    module.to(device)  # for its gradients
    if optimizer is not None:
        optimizer.load_state_dict(optimizer.state_dict())  # this puts each parameter's state beside it


def _as_indices(module: nn.Module, states: Array) -> Tensor:
    return as_tensor(module, states).long()


def _as_features(module: nn.Module, states: Array) -> Tensor:
    return as_floats(module, states[:, None] if states.ndim == 1 else states)


def input_form(module: nn.Module, states: Array, name: str) -> tuple[Form, object]:
    """Return the first way to pass some states that a module accepts, and what it then returns.

    Arrays of whole numbers go as they are if they can, since a network may scale bytes itself. Failing that, or if its
    arithmetic on them would wrap around, they go as indices, and then as floats. A state that is one whole number goes
    as an index if it can, and any other single number as a row of one feature.
    """
    forms: list[Form] = [_as_features]
    if states.dtype.kind in "iu":
        forms = [as_tensor, _as_indices, *forms] if states.ndim > 1 else [_as_indices, *forms]
    failures = []

    def first_that_runs() -> tuple[Form, object]:
        for form in forms:
            inputs = form(module, states)
            try:
                with Trace() as trace:
                    outputs = module(inputs)
            except (RuntimeError, IndexError, TypeError, ValueError, AssertionError) as error:
                failures.append(error)
                continue
            if not (trace.wraps and inputs.dtype in SHORT):
                return form, outputs
        causes = " Or: ".join(dict.fromkeys(map(str, failures)))
        raise ValueError(f"{name} cannot take states of shape {tuple(inputs.shape[1:])}: {causes}") from failures[-1]

    with torch.no_grad(), evaluating(module):
        return rehearse(module, first_that_runs)


class Snapshot(nn.Module):
    """Calls a module, in evaluation mode, with the parameters and buffers that it once had."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        vars(self)["module"] = module  # and so it is no child of this one
        copies = copies_of(module)
        self.kept = nn.ParameterList(copies[parameter] for parameter in module.parameters())
        for number, buffer in enumerate(module.buffers()):
            self.register_buffer(f"buffer{number}", copies[buffer])

    def forward(self, *inputs: Any) -> Any:
        module = vars(self)["module"]
        substitutes = dict(zip(tensors_of(module), tensors_of(self), strict=True))
        with evaluating(module):
            return call_with(module, substitutes, lambda: module(*inputs))


@with_gradients
def snapshot(module: nn.Module, outputs_of: Callable[[nn.Module], Tensor]) -> nn.Module:
    """Return a deep copy, unless none can be made, or a closure in it still leads to the module's own parameters."""
    with suppress(RuntimeError, TypeError):
        twin = copy.deepcopy(module)
        both = nn.ModuleList([module, twin])
        if not rehearse(both, lambda: flat_gradient(outputs_of(twin).sum(), trainable(module))).any():
            return twin
    return Snapshot(module)
