"""Where a computation runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

Device = str | torch.device | None


def pick_device(device: Device) -> torch.device:
    """Return the device named or, for None, CUDA when present and otherwise the CPU."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(device).partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdigit()):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', but is {device!r}.")
    number = int(index) if index else 0
    if kind == "cuda" and number >= torch.cuda.device_count():
        raise ValueError(
            f"device {str(device)!r} is absent: torch sees {torch.cuda.device_count()} CUDA devices. Use device='cpu'."
        )
    return torch.device(device)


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
