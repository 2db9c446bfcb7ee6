"""The global generators that other people's code draws from."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from rlbias_core._checks import count


def generators_of(device: torch.device | str) -> list[torch.Generator]:
    """Return the generators that a module on this device may draw from: the CPU's, and the device's own."""
    device = torch.device(device)
    generators = [torch.default_generator]
    if device.type == "cuda":
        current = torch.cuda.current_device()  # this also creates the generators
        generators.append(torch.cuda.default_generators[current if device.index is None else device.index])
    if device.type == "mps":
        generators.append(torch.mps._get_default_mps_generator())
    return generators


@contextmanager
def seeded(seed: int | None, device: torch.device | str = "cpu") -> Iterator[None]:
    """Seed a device's generators, unless ``seed`` is None, and put them back as they were afterwards."""
    before = {generator: generator.get_state() for generator in generators_of(device)}
    if seed is not None:
        for generator in before:
            generator.manual_seed(count("seed", seed, 0))
    try:
        yield
    finally:
        for generator, state in before.items():
            generator.set_state(state)


@contextmanager
def numpy_seeded(seed: int) -> Iterator[None]:
    """Do the same for NumPy's global generator."""
    before = np.random.get_state(legacy=False)  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(before)  # noqa: NPY002
