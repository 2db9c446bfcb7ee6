"""Take a user's module to another device, and bring it back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rlbias_core._torch.calling import has_hooks, on_copies
from rlbias_core._torch.cuda import cuda_flags
from rlbias_core._torch.devices import Device, asked_for, device_of, pick_device
from rlbias_core._torch.modes import with_gradients
from rlbias_core._torch.parameters import flat_gradient, trainable


def device_for(module: nn.Module, device: Device = None) -> torch.device:
    """Return the device that is asked for, or else the one that a module is on."""
    asked = asked_for(device)
    return device_of(module) if asked is None else asked


@with_gradients
def device_for_large_work(module: nn.Module, device: Device, trial: Callable[[], Tensor]) -> torch.device:
    """Do the same, but by default send a module on the CPU to CUDA, if a trial pass and its gradient run there.

    Nobody asked for that move, so it must break nothing. The module may use CPU tensors or NumPy, and so may a hook,
    on some inputs only.
    """
    home = device_of(module)
    if asked_for(device) is not None or home.type != "cpu" or has_hooks(module):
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
    memory = {tensor: tensor.data for tensor in (*module.parameters(), *module.buffers()) if _can_be_filled(tensor)}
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
    for tensor in (*module.parameters(), *module.buffers()):
        fits = tensor in memory and memory[tensor].shape == tensor.shape
        tensor.data = memory[tensor].copy_(tensor.data) if fits else tensor.data.to(device)
    module.to(device)  # for its gradients
    if optimizer is not None:
        optimizer.load_state_dict(optimizer.state_dict())  # this puts each parameter's state beside it
