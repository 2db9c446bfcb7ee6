"""The boxes of the dissection, and their fronts.

A rectangle is ``(x0, x1, y0, y1)``, in the array ``number`` of ``numbered_cells``. A front's cells run from its ring to
its separator. Its rates have a row for each cell, and a column for each exit, each clock and then each cell.
``place[cell]`` is a cell's row in the front at hand, or else ABSENT or GONE.
"""

import numpy as np

from rlbias_core._checks import Array
from rlbias_core.landscape._fast.numbers import kernel, plus
from rlbias_core.landscape.elimination import DIRECTIONS

Rectangle = tuple[int, int, int, int]
LEAF_WIDTH = 4
ABSENT = -1
GONE = -2  # eliminated, or beyond a wall


@kernel
def dissect(number: Array, periodic: tuple[bool, bool]) -> list[tuple[Rectangle, Rectangle, int]]:
    """Return each box, its separator and the number of its children. A box comes just before all that it contains."""
    boxes = []
    x0, x1, y0, y1 = 1, number.shape[0] - 1, 1, number.shape[1] - 1
    if periodic[0]:  # cutting a loop leaves one piece
        boxes.append(((x0, x1, y0, y1), (x0, x0 + 1, y0, y1), 1))
        x0 += 1
    if periodic[1]:
        boxes.append(((x0, x1, y0, y1), (x0, x1, y0, y0 + 1), 1))
        y0 += 1
    waiting = [(x0, x1, y0, y1)]
    while waiting:
        box = x0, x1, y0, y1 = waiting.pop()
        if max(x1 - x0, y1 - y0) <= LEAF_WIDTH:
            boxes.append((box, box, 0))
        elif x1 - x0 >= y1 - y0:
            x = (x0 + x1) // 2
            boxes.append((box, (x, x + 1, y0, y1), 2))
            waiting.append((x0, x, y0, y1))
            waiting.append((x + 1, x1, y0, y1))
        else:
            y = (y0 + y1) // 2
            boxes.append((box, (x0, x1, y, y + 1), 2))
            waiting.append((x0, x1, y0, y))
            waiting.append((x0, x1, y + 1, y1))
    return boxes


@kernel
def front_cells(number: Array, place: Array, box: Rectangle, separator: Rectangle) -> tuple[Array, int]:
    """Return the cells of a box's front and the size of its ring, and record their places."""
    x0, x1, y0, y1 = separator
    inside = (x1 - x0) * (y1 - y0)
    x0, x1, y0, y1 = box
    parts = (separator, (x0 - 1, x0, y0, y1), (x1, x1 + 1, y0, y1), (x0, x1, y0 - 1, y0), (x0, x1, y1, y1 + 1))
    # Fill from the end, and from the separator: round a loop, a side may lie in it or in the opposite side.
    cells = np.empty(inside + 2 * (x1 - x0 + y1 - y0), np.int64)
    first = len(cells)
    for x0, x1, y0, y1 in parts:
        for x in range(x0, x1):
            for y in range(y0, y1):
                if place[number[x, y]] == ABSENT:
                    first -= 1
                    cells[first] = number[x, y]
                    place[number[x, y]] = first
    cells = cells[first:]
    for cell in cells:
        place[cell] -= first
    return cells, len(cells) - inside


@kernel
def add_child(front: Array, place: Array, child_ring: Array, child: Array) -> None:
    """Add the rates that remain on a child's ring, in the top left corner of its front."""
    extra = front.shape[1] - len(front)
    columns = np.empty(len(child_ring), np.uint32)  # unsigned, which spares a test at each use
    for j, cell in enumerate(child_ring):
        columns[j] = extra + place[cell]
    for i, cell in enumerate(child_ring):
        row = place[cell]
        for j in range(extra):
            front[row, j] = plus(front[row, j], child[i, j])
        for j in range(len(columns)):
            front[row, columns[j]] = plus(front[row, columns[j]], child[i, extra + j])


@kernel
def add_own(front: Array, place: Array, rates: Array, number: Array, separator: Rectangle, ring: int) -> None:
    """Add the grid's own rates out of a separator, and into it from the ring."""
    extra = len(rates) - DIRECTIONS
    x0, x1, y0, y1 = separator
    for x in range(x0, x1):
        for y in range(y0, y1):
            cell = number[x, y]
            here = place[cell]
            for j in range(extra):
                front[here, j] = plus(front[here, j], rates[DIRECTIONS + j, cell])
            neighbours = (number[x - 1, y], number[x + 1, y], number[x, y - 1], number[x, y + 1])
            for direction, other in enumerate(neighbours):
                there = place[other]
                if there >= 0:
                    front[here, extra + there] = plus(front[here, extra + there], rates[direction, cell])
                if 0 <= there < ring:
                    front[there, extra + here] = plus(front[there, extra + here], rates[direction ^ 1, other])
