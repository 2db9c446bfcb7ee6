"""Keep runs apart. Threads share the global generators and thread counts, so the runs of one process take turns."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

import torch
from threadpoolctl import threadpool_limits

from rlbias_core._torch import Device, numpy_seeded, pick_device, seeded

_TURN = threading.RLock()
IN_A_RUN = ContextVar("in_a_run", default=False)  # whether this thread has the turn
DASK_DRAWS = ("dask.sizeof", "distributed.comm.core", "distributed.scheduler", "distributed.utils_comm")  # modules


@contextmanager
def isolated(seed: int, device: Device) -> Iterator[None]:
    """Wait for the process's turn, take one thread and seed the global generators. Afterwards put all of it back."""
    short_seed = seed % 2**32  # all that NumPy's global generator takes
    _give_dask_its_own_generator()
    with _TURN, ExitStack() as undo:
        undo.callback(IN_A_RUN.reset, IN_A_RUN.set(True))
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        undo.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(random.setstate, random.getstate())
        torch.set_num_threads(1)
        random.seed(seed)
        with (
            threadpool_limits(1),
            numpy_seeded(short_seed),
            seeded(short_seed, pick_device(device, gains=True)),
        ):
            yield


def _give_dask_its_own_generator() -> None:
    """A Dask worker's messages, heartbeats included, draw from Python's global generator while a run is under way."""
    for name in DASK_DRAWS:
        module = sys.modules.get(name)
        if getattr(module, "random", None) is random:
            vars(module)["random"] = random.Random()
