"""The probe: before a shortcut is taken, compare it with the module's plain pass, on a few rows in two orders."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from rlbias_core._checks import Array
from rlbias_core._torch.calling import rehearse
from rlbias_core._torch.devices import device_of
from rlbias_core._torch.modes import with_gradients
from rlbias_core._torch.parameters import flat_gradient, flatten
from rlbias_core._torch.seeds import generators_of

FEW = 5
Pass = Callable[[Array], Tensor]  # from the numbers of some rows to a module's outputs for those rows


def two_orders(rows: int) -> tuple[Array, Array]:
    """Return a few row numbers from across a batch, and all but the first of them backwards."""
    spread = np.linspace(0, rows - 1, FEW).astype(int)
    return spread, spread[:0:-1].copy()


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
        draws = [generator.get_state() for generator in generators_of(device_of(module))]
        return [*draws, *(buffer.clone() for buffer in module.buffers())]

    def changes_nothing() -> bool:
        before = state()
        work()
        return all(map(torch.equal, before, state()))

    return rehearse(module, changes_nothing)
