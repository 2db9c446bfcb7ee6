"""Nested dissection along the grid's diagonals.

A jump changes u = x + y and v = x − y by one, so a line of constant u or v is a separator. Around a given area, such
lines have 1/√2 of the cells of straight ones, and elimination takes about a third of the arithmetic. The boxes then
differ in shape, which rules out a batch.
"""

import numpy as np

from rlbias_core._checks import Array
from rlbias_core.landscape._fast.numbers import kernel
from rlbias_core.landscape.dissection import Plane

LEAF_WIDTH = 6


def dissect(plane: Plane) -> tuple[Array, Array]:
    """Return the cells, one separator after another, and each box's row (start, stop, number of children).

    A box comes just before all that it contains.
    """
    number = np.arange(plane.cells[0] * plane.cells[1]).reshape(plane.cells)
    inner = number[int(plane.periodic[0]) :, int(plane.periodic[1]) :].copy()
    seams = np.setdiff1d(number, inner, assume_unique=True) if any(plane.periodic) else number[0, :0]
    order = np.append(seams, inner)
    boxes = _split(inner, order, len(seams))
    if len(seams):  # cut the loops first, which leaves one piece
        boxes = np.vstack([(0, len(seams), 1), boxes])
    return order, boxes


@kernel
def _split(number: Array, order: Array, start: int) -> Array:
    """Write the cells into ``order``, from ``start`` on, and return the boxes. Ranges here include both ends."""
    last_x = number.shape[0] - 1
    last_y = number.shape[1] - 1
    waiting = [(0, last_x + last_y, -last_y, last_x)]
    boxes = []
    while waiting:
        u0, u1, v0, v1 = waiting.pop()
        # Shrink the box to its part of the grid.
        u0 = max(u0, -v1, v0)
        u1 = min(u1, 2 * last_x - v0, 2 * last_y + v1)
        v0 = max(v0, -u1, u0 - 2 * last_y)
        v1 = min(v1, u1, 2 * last_x - u0)
        # Cut it in two, unless it is small, and keep the separator.
        children = 0 if max(u1 - u0, v1 - v0) < LEAF_WIDTH else 2
        if children and u1 - u0 >= v1 - v0:
            middle = (u0 + u1) // 2
            waiting.append((u0, middle - 1, v0, v1))
            waiting.append((middle + 1, u1, v0, v1))
            u0 = u1 = middle
        elif children:
            middle = (v0 + v1) // 2
            waiting.append((u0, u1, v0, middle - 1))
            waiting.append((u0, u1, middle + 1, v1))
            v0 = v1 = middle
        stop = start
        for u in range(u0, u1 + 1):
            for x in range(max(0, u - last_y, (u + v0 + 1) // 2), min(last_x, u, (u + v1) // 2) + 1):
                order[stop] = number[x, u - x]
                stop += 1
        boxes.append((start, stop, children))
        start = stop
    return np.array(boxes)
