"""Two ways to hold non-negative numbers: as they are, or as logarithms. Neither can subtract."""

import math

import torch
from torch import Tensor

TERMS_AT_ONCE = 2**26  # of a product in logarithms, which take 0.5 GB


class Plain:
    """Ordinary float64: fast, and exact to round-off while the numbers span less than about e⁷⁰⁰."""

    zero = 0.0
    one = 1.0

    def from_plain(self, a: Tensor) -> Tensor:
        return a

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
        return torch.bmm(a, b)

    def add_matmul(self, c: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return torch.baddbmm(c, a, b)

    def scatter_add_(self, total: Tensor, index: Tensor, values: Tensor) -> None:
        total.scatter_add_(-1, index.expand_as(values), values)


class Logarithmic(Plain):
    """Each number is held as its logarithm: many times slower, and it cannot underflow."""

    zero = -math.inf
    one = 0.0

    def from_plain(self, a: Tensor) -> Tensor:
        return a.log()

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
        rows = TERMS_AT_ONCE // max(b.numel(), 1) + 1
        return torch.cat([(part[..., None] + b[:, None]).logsumexp(2) for part in a.split(rows, 1)], 1)

    def add_matmul(self, c: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return torch.logaddexp(c, self.matmul(a, b))

    def scatter_add_(self, total: Tensor, index: Tensor, values: Tensor) -> None:
        index = index.expand_as(values)
        scale = total.scatter_reduce(-1, index, values, "amax").nan_to_num(neginf=0.0)
        total.sub_(scale).exp_().scatter_add_(-1, index, (values - scale.gather(-1, index)).exp_())
        total.log_().add_(scale)
