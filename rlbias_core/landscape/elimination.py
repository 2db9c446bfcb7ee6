"""Grassmann-Taksar-Heyman elimination, which serves both the stationary state and the passage times.

Removing a set of cells S from a chain with rates W leaves a chain on the rest, R::

    W_RR ← W_RR + W_RS G W_SR.

G[i, j] is the time spent in j, starting from i, before leaving S. Every pivot is a sum of outflows
and nothing is subtracted, so each result has a small relative error, however small or large it is.

Afterwards S is recovered from R. A density flows in, ρ_S = ρ_R (W_RS G). What awaits a walker, such as its
probability of an ending, lies where it goes next: u_S = (G W_SR) u_R. The two differ only in the product that is kept.

Numbers are held as they are, or as logarithms. Neither arithmetic can subtract.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rlbias_core.landscape.dissection import Level

TERMS_AT_ONCE = 2**26  # of a product in logarithms, which take 0.5 GB
DIRECTIONS = 4
DIRECT_SIZE = 128  # larger separators are split in two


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


@dataclass(frozen=True)
class Chains:
    """P chains on one grid of N cells.

    Attributes:
        rates: Shape ``(P, 4 + E, N + 1)``, where the last cell is padding. Four rows hold the jumps to the
            neighbours. The E others are further columns of W, which no elimination removes: first the exits, and then
            the clocks. A clock gathers time at its rate, and is no outflow.
        exits: How many ways there are to leave the grid for good.
    """

    rates: Tensor
    exits: int


def eliminate(chains: Chains, levels: list[Level], ops: Plain) -> tuple[list[Tensor], Tensor]:
    """Remove every cell but one, from the leaves up.

    Returns:
        Each level's kept products, shape ``(boxes, P, ...)``, from the whole grid down: G W_SR if the chains have
        exits, and otherwise W_RS G. And the last cell's rates to the exits and clocks, shape ``(P, E)``.
    """
    children: list[tuple[Tensor, Tensor]] = []  # for each half of a box, the rates that remain and their places
    kept = []
    for level in reversed(levels):
        product, remaining = _eliminate_level(level, _assemble(level, chains.rates, children, ops), chains, ops)
        kept.append(product)
        halves = range(min(len(remaining), 2))
        children = [(remaining[half::2], level.in_parent[half::2]) for half in halves]
    through_others = remaining[0, :, 0, 1:]
    direct = chains.rates[:, DIRECTIONS:, levels[0].ring[0]][..., 0]
    return kept[::-1], ops.sum(torch.stack([through_others, direct]), 0)[0]


def _assemble(level: Level, rates: Tensor, children: list[tuple[Tensor, Tensor]], ops: Plain) -> Tensor:
    """Return a level's fronts, shape (boxes, P, size, size + E): the grid's own rates, plus the children's."""
    boxes, s = level.separator.shape
    size = s + level.ring.shape[1]
    extra = rates.shape[1] - DIRECTIONS
    fronts = rates.new_full((boxes, len(rates), size, size + extra), ops.zero)
    entry = level.entry
    if extra:
        fronts[:, :, :s, size:] = rates[:, DIRECTIONS:, level.separator].permute(2, 0, 3, 1)
        entry = entry + entry // size * extra  # the plan's places are for a square front
    flat = fronts.flatten(2)
    ops.scatter_add_(flat, entry[:, None], rates.flatten(1)[:, level.rate].transpose(0, 1))
    for child, place in children:
        columns = place
        if extra:
            columns = torch.cat([place, torch.arange(size, size + extra, device=rates.device).expand(boxes, -1)], 1)
        index = torch.add(columns[:, None, :], place[:, :, None], alpha=size + extra)
        ops.scatter_add_(flat, index.flatten(1)[:, None], child.flatten(2))
    return fronts


def _eliminate_level(level: Level, fronts: Tensor, chains: Chains, ops: Plain) -> tuple[Tensor, Tensor]:
    """Remove one level's separators. Return each box's kept product, and the rates that remain from its ring."""
    boxes, problems, size, _ = fronts.shape
    s = level.separator.shape[1]
    padding = level.separator == chains.rates.shape[2] - 1
    outflow = ops.sum(fronts[:, :, :s, s : size + chains.exits], 3)
    outflow = outflow.masked_fill_(padding[:, None, :, None], ops.one).flatten(0, 1)
    fronts = fronts.flatten(0, 1)
    entering = fronts[:, s:, :s]
    leaving = fronts[:, :s, s:]
    sojourn = _sojourn(fronts[:, :s, :s], outflow, ops)
    if chains.exits:
        product = leaving = ops.matmul(sojourn, leaving)
    else:
        product = entering = ops.matmul(entering, sojourn)
    remaining = ops.add_matmul(fronts[:, s:, s:], entering, leaving)
    return product.unflatten(0, (boxes, problems)), remaining.unflatten(0, (boxes, problems))


def _sojourn(w: Tensor, outflow: Tensor, ops: Plain) -> Tensor:
    """Return G = (diag(total outflow) − W)⁻¹ from the rates within a set and the rates out of it.

    The diagonal of ``w``, a jump from a cell to itself, is never read as a rate.
    """
    s = w.shape[1]
    if s <= DIRECT_SIZE:
        return _gauss_jordan(w, outflow, ops)
    a = slice(s // 2)
    b = slice(s // 2, s)
    first = _sojourn(w[:, a, a], ops.sum(torch.cat([w[:, a, b], outflow[:, a]], 2), 2), ops)
    enter = ops.matmul(w[:, b, a], first)
    leave = ops.matmul(first, w[:, a, b])
    second = _sojourn(
        ops.add_matmul(w[:, b, b], enter, w[:, a, b]), ops.add_matmul(outflow[:, b], enter, outflow[:, a]), ops
    )
    g = torch.empty_like(w)
    g[:, b, b] = second
    g[:, b, a] = ops.matmul(second, enter)
    g[:, a, b] = ops.matmul(leave, second)
    g[:, a, a] = ops.add_matmul(first, g[:, a, b], enter)
    return g


def _gauss_jordan(w: Tensor, outflow: Tensor, ops: Plain) -> Tensor:
    """Reduce [W | pivots | I] one cell at a time, in two operations each. G appears in the place of I.

    Column k of the pivots holds each row's rate out of the set or to a cell after k. It is reduced along with W, so
    its diagonal is ready when needed. A row that is added to itself is only rescaled, which the last line undoes:
    the last of the pivots is the rate out of the set, and the probability of ever leaving is 1.
    """
    s = w.shape[1]
    identity = ops.from_plain(torch.eye(s, dtype=w.dtype, device=w.device)).expand_as(w)
    after = ops.from_plain(w.new_ones(s, s).tril_(-1)).expand_as(w)
    table = torch.cat([w, ops.add_matmul(outflow, w, after), identity], 2)
    for k in range(s):
        shares = ops.divide(table[:, k, None, k + 1 :], table[:, k, None, s + k, None])
        ops.add_product_(table[:, :, k + 1 :], table[:, :, k, None], shares)
    return ops.divide(table[:, :, 2 * s :], table[:, :, 2 * s - 1 : 2 * s])
