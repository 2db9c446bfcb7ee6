"""Study a module in float64, having checked that it is still the same function there."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from rlbias_core._torch.calling import evaluating, on_copies, rehearse
from rlbias_core._torch.devices import Device
from rlbias_core._torch.modes import Float64, with_gradients
from rlbias_core._torch.parameters import trainable
from rlbias_core._torch.probe import Pass, Response, is_repeatable, two_orders

Result = TypeVar("Result")
SAME_FUNCTION = 0.02  # float64 may move an output by this share; a GPU's own products keep only three digits


@with_gradients
def in_float64(module: nn.Module, plain: Pass, rows: int, work: Callable[[], Result], device: Device = None) -> Result:
    """Run ``work`` while a module, in evaluation mode, holds float64 copies of its tensors.

    Args:
        module: It is left as it was, whatever the work does to its parameters.
        plain: The module's outputs for some rows, in whatever precision it then has.
        rows: How many rows there are.
        work: What to run.
        device: Where to put the copies; by default, where the module is.

    Raises:
        ValueError: If the module is random, if its rows depend on each other, or if it differs on the copies.
    """
    forwards, backwards = two_orders(rows)

    def respond() -> Response:
        return Response.of(plain(forwards), trainable(module))

    def probe_then_work() -> Result:
        for part in module.modules():
            if isinstance(part, nn.Embedding):
                part.sparse = False  # a sparse gradient has no derivative
        with Float64() as widening:
            precise = respond()
            if not is_repeatable(plain, rows):
                raise ValueError(
                    "The network is random even in evaluation mode. Turn its noise off, as with "
                    "F.dropout(training=self.training), or draw the noise once and keep it with the rows."
                )
            with torch.no_grad():
                everything = plain(np.arange(rows))
                reordered = replace(precise, values=plain(backwards))
        if not (precise.has_values(everything[forwards]) and reordered.has_values(everything[backwards])):
            raise ValueError(
                "The network's outputs for one state depend on the other states. Look for a mean() or softmax() "
                "that lacks its dim=1, or a recurrent layer that runs along the batch."
            )
        if not own.has_values(precise.values, SAME_FUNCTION):
            raise ValueError("The network gives other outputs in float64. Look for code that tests a tensor's dtype.")
        with Float64() if widening.needed else nullcontext():
            return work()

    with evaluating(module), sdpa_kernel(SDPBackend.MATH):  # the other kernels of attention have no second derivative
        own = rehearse(module, respond)
        if own.values.isfinite().all() and not own.matches(on_copies(module, respond)):
            raise ValueError(
                "The network's gradient changes when it is given copies of its parameters. Look for a hook that "
                "alters a gradient, or for code that reaches a parameter other than through the module."
            )
        return on_copies(module, probe_then_work, torch.float64, device)
