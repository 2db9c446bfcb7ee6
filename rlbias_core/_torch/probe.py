"""The probe: before a shortcut is taken, compare it with the module's plain pass, on a few rows in two orders."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from rlbias_core._checks import Array
from rlbias_core._torch.calling import evaluating, on_copies, rehearse
from rlbias_core._torch.devices import Device, device_for, device_of, random_states, with_float64
from rlbias_core._torch.modes import Float64, scripts_in_float64, with_gradients
from rlbias_core._torch.parameters import flat_gradient, flatten, trainable

FEW = 5
Pass = Callable[[Array], Tensor]  # from the numbers of some rows to a module's outputs for those rows
Result = TypeVar("Result")
SAME_FUNCTION = 0.02  # float64 may move an output by this share; a GPU's own products keep only three digits
HALF_ROUNDING = 1e-3  # and by this share of its terms, since any layer may compute in half precision


def two_orders(rows: int) -> tuple[Array, Array]:
    """Return a few row numbers from across a batch, and all but the first of them backwards."""
    spaced = np.linspace(0, rows - 1, FEW).astype(int)
    return spaced, spaced[:0:-1].copy()


@dataclass(frozen=True)
class Response:
    """What a forward and a backward pass gave.

    Attributes:
        values: The outputs.
        gradient: The flat gradient of a fixed mixture of them.
        sensitivity: Σ |θ ∇|. Rounding is small beside this, even where an output cancels to zero.
    """

    values: Tensor
    gradient: Tensor
    sensitivity: float

    @classmethod
    def of(cls, outputs: Tensor, parameters: Sequence[Tensor]) -> "Response":
        """Complete a forward pass with a backward one."""
        eps = torch.finfo(outputs.dtype).eps
        mix = torch.linspace(1, 2, outputs.numel(), dtype=outputs.dtype, device=outputs.device).view(outputs.shape)
        # The backward signal is tiny, so that a hook which only clips large gradients stays idle.
        gradient = flat_gradient(outputs, parameters, mix * eps)
        sensitivity = flatten(parameters).mul_(gradient).abs().sum().nan_to_num(posinf=0.0)
        return cls(outputs.detach(), gradient, float(sensitivity) / eps)

    def like(self, outputs: Tensor) -> "Response":
        """Return other outputs of the same module, to be judged on this pass's scale."""
        return replace(self, values=outputs)

    def has_values(self, values: Tensor, slack: float = 0.0) -> bool:
        """Whether other outputs are these, up to rounding and some slack."""
        eps = torch.finfo(self.values.dtype).eps
        values = values.detach().to(self.values)
        if values.shape != self.values.shape:
            return False
        slack += 16 * eps * self.sensitivity
        return torch.allclose(values, self.values, rtol=eps**0.5, atol=slack, equal_nan=True)

    def matches(self, other: "Response") -> bool:
        """Whether another pass gave the same, forward and backward."""
        same_gradient = torch.equal(other.gradient, self.gradient) or close(other.gradient, self.gradient)
        return same_gradient and self.has_values(other.values)


def close(values: Tensor, reference: Tensor) -> bool:
    """Whether two tensors share half of their digits, as measured against the largest finite entry."""
    tolerance = torch.finfo(reference.dtype).eps ** 0.5
    largest = float(reference.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(values, reference, rtol=0, atol=tolerance * largest, equal_nan=True)


@with_gradients
def agree(plain: Pass, shortcut: Pass, rows: int, parameters: Sequence[Tensor]) -> bool:
    """Whether a shortcut gives the plain pass's outputs in both orders, and its gradient."""
    forwards, backwards = two_orders(rows)
    expected = Response.of(plain(forwards), parameters)
    if not expected.matches(Response.of(shortcut(forwards), parameters)):
        return False
    with torch.no_grad():
        return expected.like(plain(backwards)).has_values(shortcut(backwards))


def rows_are_independent(plain: Pass, rows: int, parameters: Sequence[Tensor]) -> bool:
    """Whether a row's outputs, and their gradient, are the same among a few rows as among all."""
    return agree(plain, lambda picked: plain(np.arange(rows))[picked], rows, parameters)


@torch.no_grad()
def is_repeatable(plain: Pass, rows: int) -> bool:
    """Whether two passes over the same rows give the same."""
    picked = two_orders(rows)[0]
    return torch.allclose(plain(picked), plain(picked), rtol=1e-9, atol=0, equal_nan=True)


def is_pure(module: nn.Module, work: Callable[[], object]) -> bool:
    """Whether some work with a module neither draws a random number nor changes a buffer."""

    def state() -> list[Tensor]:
        return [*random_states(device_of(module)), *(buffer.clone() for buffer in module.buffers())]

    def changes_nothing() -> bool:
        before = state()
        work()
        return all(map(torch.equal, before, state()))

    return rehearse(module, changes_nothing)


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
        # The gradient is compared in the module's own precision: at a tie, another would rightly change it.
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
            "that lacks its dim=1, a recurrent layer that runs along the batch, or BatchNorm in training mode."
        )
    slack = SAME_FUNCTION * float(precise.values.abs().max()) + HALF_ROUNDING * own.sensitivity
    if own.values.isfinite().all() and not own.has_values(precise.values, slack):
        raise ValueError("The network gives other outputs in float64. Look for code that tests a tensor's dtype.")
