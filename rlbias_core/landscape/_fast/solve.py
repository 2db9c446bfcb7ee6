"""Eliminate each front's separator from its last cell to its first, and then recover the cells in reverse."""

import numpy as np
import torch

from rlbias_core._checks import Array
from rlbias_core._torch import interruptibly
from rlbias_core.landscape._fast.fronts import ABSENT, GONE, add_child, add_own, front_cells
from rlbias_core.landscape._fast.numbers import (
    ONE,
    ZERO,
    Number,
    inverse,
    kernel,
    log_of_wide,
    plus,
    tidy,
    times,
    wide_from_log,
)
from rlbias_core.landscape._fast.order import dissect
from rlbias_core.landscape._fast.products import add_product, add_row
from rlbias_core.landscape.dissection import Plane, neighbours_in
from rlbias_core.landscape.elimination import DIRECTIONS

PANEL = 16  # cells that are removed before the rest of their separator is brought up to date


def serves(device: torch.device) -> bool:
    """Whether the compiled code runs on a device."""
    return device.type == "cpu"


def log_solutions(log_rates: Array, exits: int, plane: Plane, in_logarithms: bool) -> Array:
    """Do as ``chains.log_solutions``, with wide numbers in the place of logarithms."""
    neighbours = neighbours_in(plane)
    order, boxes = dissect(plane)
    from_log, to_log = (wide_from_log, log_of_wide) if in_logarithms else (np.exp, np.log)
    zero, one = (ZERO, ONE) if in_logarithms else (0.0, 1.0)
    wanted = np.ones(1, bool)
    solutions = []
    try:
        for logs in log_rates:
            with np.errstate(all="ignore"):
                values = interruptibly(_solve, from_log(logs), exits, neighbours, order, boxes, zero, one, wanted)
                solutions.append(to_log(values))
    finally:
        wanted[0] = False  # after Ctrl-C, this stops the kernel's thread
    return np.stack(solutions)


@kernel
def _solve(
    rates: Array, exits: int, neighbours: Array, order: Array, boxes: Array, zero: Number, one: Number, wanted: Array
) -> Array:
    """Return one chain's density (1, N) or, if it has exits, its chances and times (E, N)."""
    extra = len(rates) - DIRECTIONS
    values = np.full((max(extra, 1), len(order)), zero)
    place = np.full(len(order) + 1, ABSENT)
    place[-1] = GONE
    waiting = [(order, rates) for _ in range(0)]  # empty, with the type of (a ring, its front)
    removed = []
    for box in range(len(boxes) - 1, -1, -1):
        if not wanted[0]:
            return values
        separator = order[boxes[box, 0] : boxes[box, 1]]
        children = [waiting.pop() for _ in range(boxes[box, 2])]
        cells = front_cells(place, neighbours, separator, children)
        front = np.full((len(cells), extra + len(cells)), zero)
        for child_ring, child in children:
            add_child(front, place, child_ring, child)
        add_own(front, place, neighbours, separator, rates)
        ring = len(cells) - len(separator)
        for i, cell in enumerate(cells):
            place[cell] = ABSENT if i < ring else GONE
        if box == 0 and not exits:  # one cell remains at the end, to fix the scale of the density
            ring = 1
            values[0, cells[0]] = one
        removed.append((cells, _remove(front, ring, exits, zero)))
        waiting.append((cells[:ring], front))
    while removed:
        cells, kept = removed.pop()
        _recover(values, cells, kept, zero)
    return values


@kernel
def _remove(front: Array, ring: int, exits: int, zero: Number) -> Array:
    """Remove the cells after a front's ring. Return a row for each, to recover it by.

    With exits, that row holds the chance of each step out of the cell, and the time on each clock. Without, it holds
    the rates into the cell and, in the cell's own place, how long a visit lasts.
    """
    size, columns = front.shape
    extra = columns - size
    leaving = front[ring:].copy()
    entering = np.empty((size - ring, size), front.dtype)
    for i in range(size):
        for k in range(size - ring):
            entering[k, i] = front[i, extra + ring + k]

    for end in range(size - ring, 0, -PANEL):
        start = max(end - PANEL, 0)
        for k in range(end - 1, start - 1, -1):
            others = ring + k
            outflow = zero
            for j in range(exits):
                outflow = plus(outflow, leaving[k, j])
            for j in range(others):
                outflow = plus(outflow, leaving[k, extra + j])
            visit = inverse(outflow)
            for j in range(extra + others):
                leaving[k, j] = tidy(times(leaving[k, j], visit))
            for j in range(others):
                entering[k, j] = tidy(entering[k, j])
            entering[k, others] = visit
            for i in range(start, k):
                add_row(leaving, i, entering[k, ring + i], leaving, k, extra + others)
                add_row(entering, i, leaving[k, extra + ring + i], entering, k, others)
        if start:
            add_product(leaving[:start], entering[start:end], ring, leaving[start:end], extra + ring + start)
            add_product(entering[:start], leaving[start:end], extra + ring, entering[start:end], ring + start)
    add_product(front[:ring], entering, np.int64(0), leaving, extra + ring)
    return leaving if exits else entering


@kernel
def _recover(values: Array, cells: Array, kept: Array, zero: Number) -> None:
    """Fill in the values of a separator, each from those of the cells before it in the front."""
    extra = kept.shape[1] - len(cells)
    for e in range(len(values)):
        for k in range(len(kept)):
            others = len(cells) - len(kept) + k
            total = kept[k, e] if extra else zero
            for j in range(others):
                total = plus(total, times(kept[k, extra + j], values[e, cells[j]]))
            values[e, cells[others]] = tidy(total if extra else times(total, kept[k, others]))
