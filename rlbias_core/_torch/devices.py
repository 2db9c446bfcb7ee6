"""Which device a call gets, and what makes work there repeatable: seeds, and CUDA's flags."""

import os
import random
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.backends import cudnn
from torch.nn.attention import SDPBackend, sdpa_kernel

from rlbias_core._checks import count

Device = str | torch.device | None
SETTING = "RLBIAS_DEVICE"
# From these sizes, work goes to CUDA by default. Each is somewhat above where an H200 overtook 16 CPU threads.
CUDA_FROM = {
    "cells": 2**16,  # of all the landscapes in a call
    "values": 2**27,  # transitions × parameters in a step, over all the Q-networks
}
_OVERRIDE: ContextVar[str | None] = ContextVar("override", default=None)


def pick_device(device: Device = None, gains: bool = False) -> torch.device:
    """Return the device named, or else the one in the environment variable ``RLBIAS_DEVICE``, or else the CPU.

    Args:
        device: ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
        gains: Whether the work is large enough to gain from a GPU. CUDA, if present, is then the last resort instead.
    """
    asked = asked_for(device)
    if asked is not None:
        return asked
    return torch.device("cuda" if gains and torch.cuda.is_available() else "cpu")


def asked_for(device: Device) -> torch.device | None:
    """Return the device named, or else the one in the setting, if any."""
    if device is not None:
        return _checked("device", str(device))
    setting = _OVERRIDE.get()
    if setting is None:
        setting = "".join(os.environ.get(SETTING, "").split()).lower()
    return _checked(SETTING, setting) if setting else None


@contextmanager
def as_setting(device: Device) -> Iterator[None]:
    """Act as if ``RLBIAS_DEVICE`` named this device or, for None, were not set."""
    token = _OVERRIDE.set("" if device is None else str(device))
    try:
        yield
    finally:
        _OVERRIDE.reset(token)


def _checked(source: str, name: str) -> torch.device:
    parts = re.fullmatch(r"(cpu|cuda)(?::([0-9]+))?", name)
    if parts is None:
        message = f"{source} must be 'cpu', 'cuda' or 'cuda:N', but is {name!r}."
        if name.startswith("mps"):
            message += " MPS has no float64. Name no device: a module there is trained there, and analysed on the CPU."
        raise ValueError(message)
    kind, index = parts.groups()
    if kind == "cpu":
        return torch.device("cpu")
    number = 0 if index is None else int(index)
    if number >= torch.cuda.device_count():
        raise ValueError(
            f"{source} {name!r} is absent: torch sees {torch.cuda.device_count()} CUDA devices. Use {source}='cpu'."
        )
    return torch.device("cuda") if index is None else torch.device("cuda", number)


def device_of(module: nn.Module) -> torch.device:
    """Return the device that a module is on."""
    return next(module.parameters()).device


def with_float64(device: torch.device) -> torch.device:
    """Return a device, or the CPU in place of Apple's MPS, which has no float64."""
    return torch.device("cpu") if device.type == "mps" else device


def converted(tensor: Tensor, device: Device, dtype: torch.dtype | None, copy: bool = False) -> Tensor:
    """Return a tensor on a device, and in a type, without its being float64 on MPS in between."""
    if tensor.is_mps:
        return tensor.to(device=device).to(dtype=dtype, copy=copy)
    return tensor.to(dtype=dtype, copy=copy).to(device=device)


def device_for(module: nn.Module, device: Device = None) -> torch.device:
    """Return the device that is asked for, or else the one that a module is on."""
    asked = asked_for(device)
    return device_of(module) if asked is None else asked


@contextmanager
def cuda_flags(device: torch.device, module: nn.Module | None = None) -> Iterator[None]:
    """Make work on CUDA repeatable, and a module differentiable. Afterwards torch's flags are as they were.

    Left alone, CUDA adds up scattered terms in any order, as in the gradient of ``gather``, and cuDNN may choose its
    convolutions by timing them. If a layer has no deterministic form, torch warns of it. In that mode it only warns of
    attention's fused kernels too, so attention runs as plain matrix products.

    cuDNN's recurrent layers have no backward pass in evaluation mode, and no second derivative. So a module with such
    a layer does without cuDNN.
    """
    with ExitStack() as undo:
        if device.type == "cuda":
            if not torch.are_deterministic_algorithms_enabled():
                undo.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
                torch.set_deterministic_debug_mode("warn")
            if torch.is_deterministic_algorithms_warn_only_enabled():
                undo.enter_context(sdpa_kernel(SDPBackend.MATH))
            if cudnn.benchmark:
                undo.callback(setattr, cudnn, "benchmark", True)
                cudnn.benchmark = False
            if cudnn.enabled and module is not None and _is_recurrent(module):
                undo.callback(setattr, cudnn, "enabled", True)
                cudnn.enabled = False
        yield


def _is_recurrent(module: nn.Module) -> bool:
    """A scripted or exported layer has lost its class, but keeps the names of its weights."""
    return any("weight_hh_l" in name for name, _ in module.named_parameters())


def cuda_allocations() -> int:
    """Return how many times this process has taken memory on CUDA. Asking does not start CUDA."""
    if not torch.cuda.is_initialized():
        return 0
    cards = range(torch.cuda.device_count())
    return sum(torch.cuda.memory_stats(card).get("allocation.all.allocated", 0) for card in cards)


@contextmanager
def seeded(seed: int | None, device: torch.device | str = "cpu") -> Iterator[None]:
    """Fork the CPU's generator and a device's own and, unless ``seed`` is None, seed them."""
    device = torch.device(device)
    others = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(others, device_type=device.type):
        if seed is not None:
            torch.default_generator.manual_seed(count("seed", seed, 0))
            for other in others:
                with torch.accelerator.device_index(other.index):  # torch.manual_seed would seed every card
                    torch.get_device_module(other).manual_seed(seed)
        yield


def random_states(device: torch.device) -> list[Tensor]:
    """Return the states of the generators that a module on a device may draw from: the CPU's, and the device's."""
    own = [] if device.type == "cpu" else [torch.get_device_module(device).get_rng_state(device)]
    return [torch.get_rng_state(), *own]


def set_random_states(device: torch.device, states: list[Tensor]) -> None:
    """Restore what ``random_states`` returned."""
    torch.set_rng_state(states[0])
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(states[1], device)


@contextmanager
def numpy_seeded(seed: int) -> Iterator[None]:
    """Seed NumPy's global generator, and restore it afterwards."""
    before = np.random.get_state(legacy=False)  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(before)  # noqa: NPY002


@contextmanager
def all_seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch, and restore them afterwards."""
    short_seed = seed % 2**32  # all that NumPy's global generator takes
    before = random.getstate()
    random.seed(seed)
    try:
        with numpy_seeded(short_seed), seeded(short_seed, device):
            yield
    finally:
        random.setstate(before)
