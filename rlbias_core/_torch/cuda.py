"""What CUDA needs, and a CPU does not."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn
from torch.backends import cudnn


@contextmanager
def cuda_flags(device: torch.device, module: nn.Module | None = None) -> Iterator[None]:
    """Make work on CUDA repeatable, and a module differentiable. Afterwards torch's flags are as they were.

    Left alone, CUDA adds up scattered terms in any order, as in the gradient of ``gather``, and cuDNN may choose its
    convolutions by timing them. If a layer has no deterministic form, torch warns of it.

    cuDNN's recurrent layers have no backward pass in evaluation mode, and no second derivative. So a module with such
    a layer does without cuDNN.
    """
    with ExitStack() as undo:
        if device.type == "cuda":
            if not torch.are_deterministic_algorithms_enabled():
                undo.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
                torch.set_deterministic_debug_mode("warn")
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
