"""Grassmann-Taksar-Heyman elimination, which serves both the stationary state and the passage times.

Removing a set of cells S from a chain with rates W leaves a chain on the rest, R::

    W_RR ← W_RR + W_RS G W_SR.

G[i, j] is the time spent in j, starting from i, before leaving S. Every pivot is a sum of outflows
and nothing is subtracted, so each result has a small relative error, however small or large it is.

Afterwards S is recovered from R. A density flows in, ρ_S = ρ_R (W_RS G). What awaits a walker, such as its
chance of an ending, lies where it goes next: u_S = (G W_SR) u_R. The two differ only in the product that is kept.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rlbias_core.landscape.arithmetic import Plain
from rlbias_core.landscape.dissection import Level

DIRECTIONS = 4
DIRECT_SIZE = 32  # larger separators are split in two
CPU_CHUNK = 2**19  # entries of fronts handled at once, to stay in the cache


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
    rates = chains.rates
    problems, rows, _ = rates.shape
    # Arrays are (box, problem, ...). The leaves' children are empty.
    children = rates.new_empty(len(levels[-1].ring), problems, 0, rows - DIRECTIONS)
    places = torch.as_tensor(levels[-1].ring[:, :0], device=rates.device)
    kept = []
    for level in reversed(levels):
        product, children = _eliminate_level(level, chains, children, places, ops)
        kept.append(product)
        places = torch.as_tensor(level.in_parent, device=rates.device)
    through_others = children[0, :, 0, 1:]
    direct = rates[:, DIRECTIONS:, int(levels[0].ring[0, 0])]
    return kept[::-1], ops.sum(torch.stack([through_others, direct]), 0)[0]


def _eliminate_level(
    level: Level, chains: Chains, children: Tensor, places: Tensor, ops: Plain
) -> tuple[Tensor, Tensor]:
    """Remove one level's separators. Return each box's kept product, and the rates that remain from its ring.

    ``children`` holds the rates that the level below left, and ``places`` where those stand in this level's fronts.
    """
    rates = chains.rates
    problems, rows, padded_cells = rates.shape
    boxes, s = level.separator.shape
    r = level.ring.shape[1]
    extra = rows - DIRECTIONS
    size = s + r
    children = children.unflatten(0, (boxes, -1))
    places = places.unflatten(0, (boxes, -1))
    padding = torch.as_tensor(level.separator == padded_cells - 1, device=rates.device)
    kept = rates.new_empty(boxes, problems, *((s, r + extra) if chains.exits else (r, s)))
    remaining = rates.new_empty(boxes, problems, r, r + extra)
    chunk = boxes if rates.is_cuda else CPU_CHUNK // (problems * size * (size + extra)) + 1
    for start in range(0, boxes, chunk):
        part = slice(start, start + chunk)
        front = _assemble(level, part, rates, children[part], places[part], ops)
        outflow = ops.sum(front[:, :, :s, s : size + chains.exits], 3)
        outflow = outflow.masked_fill_(padding[part, None, :, None], ops.one).flatten(0, 1)
        front = front.flatten(0, 1)
        entering = front[:, s:, :s]
        leaving = front[:, :s, s:]
        sojourn = _sojourn(front[:, :s, :s], outflow, ops)
        if chains.exits:
            product = leaving = ops.matmul(sojourn, leaving)
        else:
            product = entering = ops.matmul(entering, sojourn)
        kept[part].flatten(0, 1).copy_(product)
        remaining[part].flatten(0, 1).copy_(ops.add_matmul(front[:, s:, s:], entering, leaving))
    return kept, remaining


def _assemble(level: Level, part: slice, rates: Tensor, children: Tensor, places: Tensor, ops: Plain) -> Tensor:
    """Return the fronts of some boxes, shape (boxes, P, size, size + E): the grid's own rates, plus the children's."""
    separator, rate, entry = (
        torch.as_tensor(indices[part], device=rates.device) for indices in (level.separator, level.rate, level.entry)
    )
    boxes, s = separator.shape
    size = s + level.ring.shape[1]
    extra = rates.shape[1] - DIRECTIONS
    front = rates.new_full((boxes, len(rates), size, size + extra), ops.zero)
    front[:, :, :s, size:] = rates[:, DIRECTIONS:, separator].permute(2, 0, 3, 1)
    flat = front.flatten(2)
    if extra:  # the plan's places are for a square front
        entry = entry + entry // size * extra
    ops.scatter_add_(flat, entry[:, None], rates.flatten(1)[:, rate].transpose(0, 1))
    extra_columns = torch.arange(size, size + extra, device=rates.device).expand(boxes, -1)
    for child, place in zip(children.unbind(1), places.unbind(1), strict=True):
        columns = torch.cat([place, extra_columns], 1)
        index = place[:, :, None] * (size + extra) + columns[:, None, :]
        ops.scatter_add_(flat, index.flatten(1)[:, None], child.flatten(2))
    return front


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
    """Reduce [W | outflow | I] one cell at a time; G appears in the place of I."""
    boxes, s, _ = w.shape
    if boxes > s:  # let the longer axis be the contiguous one
        table = w.new_full((s, 2 * s + 1, boxes), ops.zero).permute(2, 0, 1)
    else:
        table = w.new_full((boxes, s, 2 * s + 1), ops.zero)
    table[:, :, :s] = w
    table[:, :, s : s + 1] = outflow
    table[:, :, s + 1 :].diagonal(0, 1, 2).fill_(ops.one)
    for k in range(s):
        window = table.narrow(2, k + 1, s + 1)
        row = window.narrow(1, k, 1)
        share = ops.divide(row, ops.sum(row.narrow(2, 0, s - k), 2))
        ops.add_product_(window, table.narrow(2, k, 1), share)
        row.copy_(share)
    return table[:, :, s + 1 :].contiguous()
