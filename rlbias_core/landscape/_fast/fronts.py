"""Assemble a box's front.

Its cells are its ring and then its separator. Its rates have a row for each cell, and a column for each exit, each
clock and then each cell. ``place[cell]`` is a cell's row in the front at hand, or else ABSENT or GONE.
"""

import numpy as np

from rlbias_core._checks import Array
from rlbias_core.landscape._fast.numbers import kernel, plus
from rlbias_core.landscape.elimination import DIRECTIONS

ABSENT = -1
GONE = -2  # eliminated, or beyond a wall


@kernel
def front_cells(place: Array, neighbours: Array, separator: Array, children: list[tuple[Array, Array]]) -> Array:
    """Return a front's cells, and record their places. The ring is what the children or the separator touch."""
    most = (1 + DIRECTIONS) * len(separator)
    for ring, _ in children:
        most += len(ring)
    cells = np.empty(most, np.int64)
    size = np.int64(0)
    for cell in separator:
        place[cell] = GONE
    for ring, _ in children:
        for cell in ring:
            size = _enlist(cell, cells, size, place)
    for cell in separator:
        for direction in range(DIRECTIONS):
            size = _enlist(neighbours[direction, cell], cells, size, place)
    for cell in separator:
        place[cell] = ABSENT
        size = _enlist(cell, cells, size, place)
    return cells[:size].copy()


@kernel
def _enlist(cell: int, cells: Array, size: int, place: Array) -> int:
    if place[cell] != ABSENT:
        return size
    place[cell] = size
    cells[size] = cell
    return size + 1


@kernel
def add_child(front: Array, place: Array, ring: Array, child: Array) -> None:
    """Add the rates that remain on a child's ring, in the top left corner of its front."""
    extra = front.shape[1] - len(front)
    columns = np.empty(extra + len(ring), np.uint32)  # unsigned, which spares a test at each use
    for j in range(len(columns)):
        columns[j] = j if j < extra else extra + place[ring[j - extra]]
    for i, cell in enumerate(ring):
        row = place[cell]
        for j in range(len(columns)):
            front[row, columns[j]] = plus(front[row, columns[j]], child[i, j])


@kernel
def add_own(front: Array, place: Array, neighbours: Array, separator: Array, rates: Array) -> None:
    """Add the grid's own rates out of a separator, and into it from the ring."""
    extra = len(rates) - DIRECTIONS
    ring = len(front) - len(separator)
    for cell in separator:
        here = place[cell]
        for j in range(extra):
            front[here, j] = plus(front[here, j], rates[DIRECTIONS + j, cell])
        for direction in range(DIRECTIONS):
            other = neighbours[direction, cell]
            there = place[other]
            if there >= 0:
                front[here, extra + there] = plus(front[here, extra + there], rates[direction, cell])
            if 0 <= there < ring:
                front[there, extra + here] = plus(front[there, extra + here], rates[direction ^ 1, other])
