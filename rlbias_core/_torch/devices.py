"""Where a computation runs."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

Device = str | torch.device | None
SETTING = "RLBIAS_DEVICE"


def pick_device(device: Device, gains: bool = False) -> torch.device:
    """Return the device that is asked for. If none is, work that ``gains`` from a GPU gets one that is present."""
    asked = asked_for(device)
    if asked is not None:
        return asked
    return torch.device("cuda" if gains and torch.cuda.is_available() else "cpu")


def asked_for(device: Device) -> torch.device | None:
    """Return the device named, or else the one in the environment variable ``RLBIAS_DEVICE``, if any."""
    if device is not None:
        return _checked("device", str(device))
    setting = "".join(os.environ.get(SETTING, "").split()).lower()
    return _checked(SETTING, setting) if setting else None


def _checked(source: str, name: str) -> torch.device:
    parts = re.fullmatch(r"(cpu|cuda)(?::([0-9]+))?", name)
    if parts is None:
        why = " Apple's MPS has no float64, which the analyses need." if name.startswith("mps") else ""
        raise ValueError(f"{source} must be 'cpu', 'cuda' or 'cuda:N', but is {name!r}.{why}")
    kind, index = parts.groups()
    if kind == "cpu":
        return torch.device("cpu")
    number = 0 if index is None else int(index)
    if number >= torch.cuda.device_count():
        raise ValueError(
            f"{source} {name!r} is absent: torch sees {torch.cuda.device_count()} CUDA devices. Use {source}='cpu'."
        )
    return torch.device("cuda") if index is None else torch.device("cuda", number)


def device_of(module: nn.Module, device: Device = None) -> torch.device:
    """Return the device named or, for None, the one that a module is on."""
    return next(module.parameters()).device if device is None else pick_device(device)


@contextmanager
def on_device(module: nn.Module, device: Device) -> Iterator[torch.device]:
    """Move a module to the device named, if one is, and back afterwards."""
    home = device_of(module)
    away = device_of(module, device)
    if away == home:
        yield home
        return
    module.to(away)
    try:
        yield away
    finally:
        module.to(home)
