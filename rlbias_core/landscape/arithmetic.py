"""Two ways to hold non-negative numbers: as they are, or as logarithms. Neither can subtract."""

import math

import torch
from torch import Tensor

from rlbias_core._compiled import slices

PRODUCTS_AT_ONCE = 32  # how many multiplications a matrix product makes in the time of one plain operation


class Plain:
    """Ordinary float64: fast, and exact to round-off while the numbers span less than about e⁷⁰⁰."""

    zero = 0.0
    one = 1.0

    def from_log(self, a: Tensor) -> Tensor:
        return a.exp()

    def to_log(self, a: Tensor) -> Tensor:
        return a.log()

    def sum(self, a: Tensor, dim: int) -> Tensor:
        return a.sum(dim, keepdim=True)

    def divide(self, a: Tensor, b: Tensor) -> Tensor:
        return a / b

    def add_product_(self, total: Tensor, a: Tensor, b: Tensor) -> None:
        total.addcmul_(a, b)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return _joined([torch.bmm(a[:, rows], b) for rows in _row_slices(a, b)])

    def add_matmul(self, c: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return _joined([torch.baddbmm(c[:, rows], a[:, rows], b) for rows in _row_slices(a, b)])

    def scatter_add_(self, total: Tensor, index: Tensor, values: Tensor) -> None:
        total.scatter_add_(-1, index.expand_as(values), values)


class Logarithmic(Plain):
    """Each number is held as its logarithm: several times slower, and it cannot underflow."""

    zero = -math.inf
    one = 0.0

    def from_log(self, a: Tensor) -> Tensor:
        return a

    def to_log(self, a: Tensor) -> Tensor:
        return a

    def sum(self, a: Tensor, dim: int) -> Tensor:
        return a.logsumexp(dim, keepdim=True)

    def divide(self, a: Tensor, b: Tensor) -> Tensor:
        return a - b

    def add_product_(self, total: Tensor, a: Tensor, b: Tensor) -> None:
        torch.logaddexp(total, a + b, out=total)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """Multiply with each row and column scaled to 1, then redo the entries that still underflow."""
        if not a.numel() or not b.numel():  # on a line, the first separator is the one cell that remains
            return torch.bmm(a, b).fill_(self.zero)
        row = a.amax(2, keepdim=True)
        column = b.amax(1, keepdim=True)
        scaled = super().matmul((a - _finite(row)).exp_(), (b - _finite(column)).exp_())
        lost = (scaled < 1e-280) & row.isfinite() & column.isfinite()
        result = scaled.log_().add_(row).add_(column)
        for entries in lost.nonzero().split(2**18 // a.shape[2] + 1):
            box, i, j = entries.T
            result[box, i, j] = (a[box, i] + b.mT[box, j]).logsumexp(1)
        return result

    def add_matmul(self, c: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return torch.logaddexp(c, self.matmul(a, b))

    def scatter_add_(self, total: Tensor, index: Tensor, values: Tensor) -> None:
        index = index.expand_as(values)
        scale = _finite(total.scatter_reduce(-1, index, values, "amax"))
        total.sub_(scale).exp_().scatter_add_(-1, index, (values - scale.gather(-1, index)).exp_())
        total.log_().add_(scale)


def _row_slices(a: Tensor, b: Tensor) -> list[slice]:
    """Cut up a product that would keep Ctrl-C waiting."""
    if not a.numel():
        return [slice(None)]
    return list(slices(a.shape[1], cost=b.numel() // PRODUCTS_AT_ONCE + 1))


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def _finite(scale: Tensor) -> Tensor:
    return scale.nan_to_num(neginf=0.0)
