"""Eliminate each front's separator from its last cell to its first, and then recover the cells in reverse."""

import numpy as np
import torch

from rlbias_core._checks import Array
from rlbias_core._torch import interruptibly
from rlbias_core.landscape._fast.fronts import ABSENT, GONE, add_child, add_own, dissect, front_cells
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
from rlbias_core.landscape._fast.products import add_product, add_row
from rlbias_core.landscape.dissection import Plane, numbered_cells
from rlbias_core.landscape.elimination import DIRECTIONS

PANEL = 32  # cells that are removed before the rest of their front is brought up to date


def serves(device: torch.device) -> bool:
    """Whether the compiled code runs on a device."""
    return device.type == "cpu"


def log_solutions(log_rates: Array, exits: int, plane: Plane, in_logarithms: bool) -> Array:
    """Do as ``chains.log_solutions``, with wide numbers in the place of logarithms."""
    number = numbered_cells(plane)
    from_log, to_log = (wide_from_log, log_of_wide) if in_logarithms else (np.exp, np.log)
    zero, one = (ZERO, ONE) if in_logarithms else (0.0, 1.0)
    wanted = np.ones(1, bool)
    solutions = []
    try:
        for logs in log_rates:
            with np.errstate(all="ignore"):
                values = interruptibly(_solve, from_log(logs), exits, number, plane.periodic, zero, one, wanted)
                solutions.append(to_log(values))
    finally:
        wanted[0] = False  # after Ctrl-C, this stops the kernel's thread
    return np.stack(solutions)


@kernel
def _solve(
    rates: Array, exits: int, number: Array, periodic: tuple[bool, bool], zero: Number, one: Number, wanted: Array
) -> Array:
    """Return one chain's density (1, N) or, if it has exits, its chances and times (E, N)."""
    extra = len(rates) - DIRECTIONS
    values = np.full((max(extra, 1), rates.shape[1]), zero)
    place = np.full(rates.shape[1] + 1, ABSENT)
    place[-1] = GONE
    children = [(place, rates) for _ in range(0)]  # empty, with the type of (a ring, its front)
    panels = []
    boxes = dissect(number, periodic)
    while boxes:
        box, separator, child_count = boxes.pop()
        cells, ring = front_cells(number, place, box, separator)
        front = np.full((len(cells), extra + len(cells)), zero)
        for _ in range(child_count):
            child_ring, child = children.pop()
            add_child(front, place, child_ring, child)
        add_own(front, place, rates, number, separator, ring)
        for i, cell in enumerate(cells):
            place[cell] = ABSENT if i < ring else GONE
        if not boxes and not exits:  # one cell remains at the end, to fix the scale of the density
            ring = 1
            values[0, cells[0]] = one
        for end in range(len(cells), ring, -PANEL):
            if not wanted[0]:
                return values
            panels.append((cells[:end], _remove(front, max(end - PANEL, ring), end, exits, zero)))
        children.append((cells[:ring], front))
    while panels:
        cells, kept = panels.pop()
        _recover(values, cells, kept, zero)
    return values


@kernel
def _remove(front: Array, start: int, end: int, exits: int, zero: Number) -> Array:
    """Remove a panel of cells, the last that a front still has. Return a row for each, to recover it by.

    With exits, that row holds the chance of each step out of the cell, and the time on each clock. Without, it holds
    the rates into the cell and, in the cell's own place, how long a visit lasts.
    """
    extra = front.shape[1] - len(front)
    leaving = np.empty((end - start, extra + end), front.dtype)
    entering = np.empty((end - start, end), front.dtype)
    for k in range(end - start):
        for j in range(extra + end):
            leaving[k, j] = front[start + k, j]
    for i in range(end):
        for k in range(end - start):
            entering[k, i] = front[i, extra + start + k]

    for k in range(end - start - 1, -1, -1):
        others = start + k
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
        for i in range(k):
            add_row(leaving, i, entering[k, start + i], leaving, k, extra + others)
            add_row(entering, i, leaving[k, extra + start + i], entering, k, others)
    add_product(front, entering, leaving, start, extra + start)
    return leaving if exits else entering


@kernel
def _recover(values: Array, cells: Array, kept: Array, zero: Number) -> None:
    """Fill in the values of a panel, which is the last of ``cells``, from those of the cells before it."""
    extra = kept.shape[1] - len(cells)
    for e in range(len(values)):
        for k in range(len(kept)):
            others = len(cells) - len(kept) + k
            total = kept[k, e] if extra else zero
            for j in range(others):
                total = plus(total, times(kept[k, extra + j], values[e, cells[j]]))
            values[e, cells[others]] = tidy(total if extra else times(total, kept[k, others]))
