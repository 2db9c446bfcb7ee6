"""Which device a call gets: the one that it names, or else the one in ``RLBIAS_DEVICE``, or else a default."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

Device = str | torch.device | None
SETTING = "RLBIAS_DEVICE"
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
