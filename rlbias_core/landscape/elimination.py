"""The stationary distribution by Grassmann-Taksar-Heyman elimination.

Removing a set of cells S from a chain with rates W leaves a chain on the rest, R::

    W_RR ← W_RR + K W_SR,   K = W_RS G,   and afterwards   ρ_S = ρ_R K.

G[i, j] is the time spent in j, starting from i, before leaving S. Every pivot is a sum of outflows
and nothing is subtracted, so each cell's density has a small relative error, however small it is.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rlbias_core._checks import Array
from rlbias_core.landscape.arithmetic import Logarithmic, Plain
from rlbias_core.landscape.dissection import Level, dissect
from rlbias_core.landscape.process import JumpProcess

# Underflow changes a rate by at most 1e-308 of the largest. That changes a density, relatively, by
# no more than this times a hitting time, and hitting times are below N / (least rate × least mass).
# So plain arithmetic is safe while the logarithms of rates and densities together span less than:
SAFE_SPAN = 600.0
DIRECT_SIZE = 32  # larger separators are split in two
CPU_CHUNK = 2**19  # entries of fronts handled at once, to stay in the cache


def log_stationary(processes: Sequence[JumpProcess], device: torch.device) -> Array:
    """Return ln ρ up to a constant, shape (P, *cells), for P processes on grids of one shape."""
    grid = processes[0].grid
    levels = dissect((*grid.cells, 1)[:2], (*grid.periodic, False)[:2])  # a line is a plane that is one cell wide
    flat = np.stack([process.log_rates() for process in processes]).reshape(len(processes), 2 * len(grid.cells), -1)
    padded = np.full((len(flat), 4, flat.shape[2] + 1), -np.inf)
    padded[:, : flat.shape[1], :-1] = flat - flat.max((1, 2), keepdims=True)
    rates = torch.as_tensor(padded, device=device).flatten(1)
    with torch.inference_mode():
        result = _solve(rates, levels, Plain())
        span = result.amax(1) - result.amin(1) - rates.nan_to_num(neginf=0.0).amin(1)
        unsafe = ~(span < SAFE_SPAN)
        if unsafe.any():
            result[unsafe] = _solve(rates[unsafe], levels, Logarithmic())
    return result.cpu().numpy().reshape(-1, *grid.cells)


def _solve(log_rates: Tensor, levels: list[Level], ops: Plain) -> Tensor:
    """Eliminate from the leaves up, then spread the last cell's density back down."""
    rates = ops.from_log(log_rates)
    problems = len(rates)
    n = rates.shape[1] // 4 - 1
    on_device = partial(torch.as_tensor, device=rates.device)
    # Arrays are (box, problem, ...). The leaves' children are empty.
    children = rates.new_empty(len(levels[-1].ring), problems, 0, 0)
    places = on_device(levels[-1].ring[:, :0])
    gains = []
    for level in reversed(levels):
        gain, children = _eliminate(level, rates, children, places, ops)
        gains.append(gain)
        places = on_device(level.in_parent)

    density = rates.new_full((n + 1, problems), ops.zero)
    density[int(levels[0].ring[0, 0])] = ops.one
    for level in levels:
        ring = density[on_device(level.ring)].mT.flatten(0, 1)[:, None]
        inside = ops.matmul(ring, gains.pop().flatten(0, 1))
        density[on_device(level.separator)] = inside.view(len(level.ring), problems, -1).mT
    return ops.to_log(density[:n].T)


def _eliminate(level: Level, rates: Tensor, children: Tensor, places: Tensor, ops: Plain) -> tuple[Tensor, Tensor]:
    """Remove one level's separators. Return each box's K, and the rates that remain within its ring.

    ``children`` holds the rates that the level below left, and ``places`` where those stand in this level's fronts.
    """
    problems = len(rates)
    n = rates.shape[1] // 4 - 1
    boxes, s = level.separator.shape
    r = level.ring.shape[1]
    size = s + r
    children = children.unflatten(0, (boxes, -1))
    places = places.unflatten(0, (boxes, -1))
    rate = torch.as_tensor(level.rate, device=rates.device)
    entry = torch.as_tensor(level.entry, device=rates.device)
    padding = torch.as_tensor(level.separator == n, device=rates.device)
    gain = rates.new_empty(boxes, problems, r, s)
    remaining = rates.new_empty(boxes, problems, r, r)
    chunk = boxes if rates.is_cuda else CPU_CHUNK // (problems * size**2) + 1
    for start in range(0, boxes, chunk):
        part = slice(start, start + chunk)
        front = rates.new_full((len(rate[part]), problems, size * size), ops.zero)
        ops.scatter_add_(front, entry[part, None], rates[:, rate[part]].transpose(0, 1))
        for child, place in zip(children[part].unbind(1), places[part].unbind(1), strict=True):
            index = place[:, :, None] * size + place[:, None, :]
            ops.scatter_add_(front, index.flatten(1)[:, None], child.flatten(2))
        outflow = ops.sum(front.unflatten(2, (size, size))[:, :, :s, s:], 3)
        outflow = outflow.masked_fill_(padding[part, None, :, None], ops.one).flatten(0, 1)
        front = front.view(-1, size, size)
        k = ops.matmul(front[:, s:, :s], _sojourn(front[:, :s, :s], outflow, ops))
        gain[part].flatten(0, 1).copy_(k)
        remaining[part].flatten(0, 1).copy_(ops.add_matmul(front[:, s:, s:], k, front[:, :s, s:]))
    return gain, remaining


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
