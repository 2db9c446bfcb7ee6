"""Study a module in float64, having checked that it is still the same function there."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from rlbias_core._checks import Array
from rlbias_core._torch.calling import evaluating, on_copies, rehearse
from rlbias_core._torch.devices import Device, with_float64
from rlbias_core._torch.modes import Float64, scripts_in_float64, with_gradients
from rlbias_core._torch.moving import device_for
from rlbias_core._torch.parameters import trainable
from rlbias_core._torch.probe import Pass, Response, close, is_repeatable, two_orders

Result = TypeVar("Result")
SAME_FUNCTION = 0.02  # float64 may move an output by this share; a GPU's own products keep only three digits
HALF_ROUNDING = 1e-3  # and by this share of its terms, since any layer may compute in half precision


@with_gradients
def in_float64(module: nn.Module, plain: Pass, rows: int, work: Callable[[], Result], device: Device = None) -> Result:
    """Run ``work`` while a module, in evaluation mode, holds float64 copies of its tensors.

    Args:
        module: It is left as it was, whatever the work does to its parameters.
        plain: The module's outputs for some rows, in whatever precision it then has.
        rows: How many rows there are.
        work: What to run.
        device: For the copies; by default ``RLBIAS_DEVICE``, or else where the module is, with the CPU for MPS.

    Raises:
        ValueError: If the module is random, if its rows depend on each other, or if it is not the same on the copies.
    """
    if any(parameter.is_complex() for parameter in module.parameters()):
        raise ValueError("The network has complex parameters. Keep their real and imaginary parts as real ones.")
    where = with_float64(device_for(module, device))
    _, backwards = two_orders(rows)
    widening = Float64()

    def respond() -> Response:
        return Response.of(plain(backwards), trainable(module))

    def widened(picked: Array) -> Tensor:
        with widening, torch.no_grad():
            return plain(picked)

    def probe_then_work() -> Result:
        for part in module.modules():
            if isinstance(part, nn.Embedding):
                part.sparse = False  # a sparse gradient has no derivative
        with scripts_in_float64(module):
            _check_outputs(widened, rows, own)
            with widening if widening.needed else nullcontext():
                return work()

    with evaluating(module), sdpa_kernel(SDPBackend.MATH):  # the other kernels of attention have no second derivative
        own = rehearse(module, respond)
        # The gradient is compared in the module's own precision: on a kink, another would rightly change it.
        check_copies(module, lambda: respond().gradient, own.gradient)
        return on_copies(module, probe_then_work, torch.float64, where)


def check_copies(module: nn.Module, gradient: Callable[[], Tensor], own: Tensor) -> None:
    """Refuse a module that, on copies of its parameters, does not give its ``own`` gradient."""
    if not own.isfinite().all():
        return
    copied = on_copies(module, gradient)
    if not (torch.equal(copied, own) or close(copied, own)):
        raise ValueError(
            "The network's gradient changes when it is given copies of its parameters. Look for a hook that "
            "alters a gradient, or for code that reaches a parameter other than through the module."
        )


def precision_of(module: nn.Module) -> torch.dtype:
    """Return the coarsest type among a module's trainable parameters."""
    return max((parameter.dtype for parameter in trainable(module)), key=lambda dtype: torch.finfo(dtype).eps)


def _check_outputs(plain: Pass, rows: int, own: Response) -> None:
    """In float64, a few rows backwards must give what they give among all the rows, and what they gave before."""
    _, backwards = two_orders(rows)
    everything = plain(np.arange(rows))
    if not everything.isfinite().all():
        raise ValueError("The network gives values that are not finite. Pass it from before it diverged.")
    precise = own.like(plain(backwards))
    if not precise.has_values(everything[backwards]):
        if not is_repeatable(plain, rows):
            raise ValueError(
                "The network is random even in evaluation mode. Turn its noise off, as with "
                "F.dropout(training=self.training), or draw the noise once and keep it with the rows."
            )
        raise ValueError(
            "The network's outputs for one state depend on the other states. Look for a mean() or softmax() "
            "that lacks its dim=1, or a recurrent layer that runs along the batch."
        )
    slack = SAME_FUNCTION * float(precise.values.abs().max()) + HALF_ROUNDING * own.sensitivity
    if own.values.isfinite().all() and not own.has_values(precise.values, slack):
        raise ValueError("The network gives other outputs in float64. Look for code that tests a tensor's dtype.")
