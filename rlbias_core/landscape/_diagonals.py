"""The compiled elimination's order: nested dissection along the grid's diagonals.

A jump changes u = x + y and v = x − y by one, so a line of constant u or v is a separator. Around a given area, such
lines have 1/√2 of the cells of straight ones, and elimination takes about a third of the arithmetic. The boxes then
differ in shape, which rules out a batch. A box's front is its ring and then its separator.
"""

from typing import NamedTuple

import numpy as np

from rlbias_core._checks import Array
from rlbias_core._compiled import compiled
from rlbias_core.landscape.dissection import Plane
from rlbias_core.landscape.elimination import DIRECTIONS

LEAF_WIDTH = 6
BOX = np.dtype(
    [
        ("parent", np.int64),  # the box that contains it
        ("end", np.int64),  # the next box that it does not contain
        ("ring", np.int64),  # its numbers of cells
        ("size", np.int64),
        ("first_cell", np.int64),  # where its entries begin, in the plan's other arrays
        ("first_place", np.int64),
        ("bottom", np.int64),  # where its front begins, on a stack of those of the boxes that contain it
    ]
)
Pair = tuple[int, int]
Ranges = tuple[int, int, int, int]  # the least and the greatest u, and likewise v


class Plan(NamedTuple):
    """The order of elimination.

    Attributes:
        boxes: Each comes just before all that it contains.
        cells: One separator after another.
        links: For each of those cells, its neighbours' places in the front that eliminates it, or −1.
        in_parent: For one ring after another, its places in the parent's front.
        shape: The grid's.
    """

    boxes: Array
    cells: Array
    links: Array
    in_parent: Array
    shape: Pair


def dissect(plane: Plane) -> Plan:
    """Return a plane's plan. Its arrays have room to spare, which is never touched."""
    n = plane.cells[0] * plane.cells[1]
    plan = Plan(
        boxes=np.empty(n, BOX),
        cells=np.empty(n, np.int32),
        links=np.empty((n, DIRECTIONS), np.int32),
        in_parent=np.empty(8 * n, np.int32),
        shape=plane.cells,
    )
    stack = np.empty((64 * sum(plane.cells), 2), np.int32)
    count = _split(plan, (int(plane.periodic[0]), int(plane.periodic[1])), stack, np.full(n, -1, np.int32))
    return plan._replace(boxes=plan.boxes[:count])


@compiled(inline="always")
def neighbours(cell: int, shape: Pair) -> tuple[int, int, int, int]:
    """Return the cell in each direction, as if on a torus. The rate through a wall is zero anyway."""
    line = shape[1]
    n = shape[0] * line
    y = np.uint32(cell) % np.uint32(line)
    return (
        cell - line + n * (cell < line),
        cell + line - n * (cell + line >= n),
        cell - 1 + line * (y == 0),
        cell + 1 - line * (y == line - 1),
    )


@compiled(nogil=True, boundscheck=True)
def _split(plan: Plan, corner: Pair, stack: Array, place: Array) -> int:
    """Fill in a plan, and return its number of boxes.

    Cells below the ``corner`` are the seams of periodic axes, and are the first separator. The ``stack`` holds (x, y).
    """
    nx, ny = plan.shape
    x0, y0 = corner
    waiting = [(-1, (0, nx + ny, -ny, nx))]
    count = first_cell = first_place = 0
    while waiting:
        parent, (u0, u1, v0, v1) = waiting.pop()
        parents_bottom = plan.boxes[parent].bottom if count else 0
        bottom = parents_bottom + plan.boxes[parent].size if count else 0
        # Shrink the box to its part of the grid.
        u0 = max(u0, 2 * x0 - v1, 2 * y0 + v0)
        u1 = min(u1, 2 * (nx - 1) - v0, 2 * (ny - 1) + v1)
        v0 = max(v0, 2 * x0 - u1, u0 - 2 * (ny - 1))
        v1 = min(v1, u1 - 2 * y0, 2 * (nx - 1) - u0)

        # Its ring is the part of its parent's front that touches it. A seam lies on both sides of the grid.
        top = bottom
        for i in range(parents_bottom, bottom):
            x, y = stack[i, 0], stack[i, 1]
            if _touches(x, y, (u0, u1, v0, v1)) or _touches(x + nx * (x < x0), y + ny * (y < y0), (u0, u1, v0, v1)):
                stack[top, 0], stack[top, 1] = x, y
                plan.in_parent[first_place + top - bottom] = i - parents_bottom
                top += 1
        ring = top - bottom

        # Cut it in two, unless it is small, and list the separator.
        if parent < 0 and x0 + y0:
            for x in range(nx):
                for y in range(ny if x < x0 else y0):
                    stack[top, 0], stack[top, 1] = x, y
                    top += 1
            waiting.append((count, (u0, u1, v0, v1)))
            u1 = -1
        elif u1 - u0 >= max(v1 - v0, LEAF_WIDTH):
            middle = (u0 + u1) // 2
            waiting.append((count, (u0, middle - 1, v0, v1)))
            waiting.append((count, (middle + 1, u1, v0, v1)))
            u0 = u1 = middle
        elif v1 - v0 >= LEAF_WIDTH:
            middle = (v0 + v1) // 2
            waiting.append((count, (u0, u1, v0, middle - 1)))
            waiting.append((count, (u0, u1, middle + 1, v1)))
            v0 = v1 = middle
        for u in range(u0, u1 + 1):
            for x in range(max(x0, u - ny + 1, (u + v0 + 1) // 2), min(nx - 1, u - y0, (u + v1) // 2) + 1):
                stack[top, 0], stack[top, 1] = x, u - x
                top += 1

        box = plan.boxes[count]
        box.parent, box.end = parent, count + 1
        box.ring, box.size = ring, top - bottom
        box.first_cell, box.first_place, box.bottom = first_cell, first_place, bottom
        _link(plan, box, stack[bottom:top], place)
        count += 1
        first_cell += box.size - ring
        first_place += ring
    for index in range(count - 1, 0, -1):
        box = plan.boxes[index]
        plan.boxes[box.parent].end = max(plan.boxes[box.parent].end, box.end)
    return count


@compiled()
def _touches(x: int, y: int, ranges: Ranges) -> bool:
    u0, u1, v0, v1 = ranges
    return (u0 - 1 <= x + y) & (x + y <= u1 + 1) & (v0 - 1 <= x - y) & (x - y <= v1 + 1)


@compiled(_nrt=False)
def _link(plan: Plan, box: np.record, front: Array, place: Array) -> None:
    """Record a separator's cells and their links. ``place`` is −1 throughout, before and after."""
    line = plan.shape[1]
    for i in range(box.size):
        place[front[i, 0] * line + front[i, 1]] = i
    for i in range(box.ring, box.size):
        entry = box.first_cell + i - box.ring
        plan.cells[entry] = front[i, 0] * line + front[i, 1]
        for direction, other in enumerate(neighbours(plan.cells[entry], plan.shape)):
            plan.links[entry, direction] = place[other]
    for i in range(box.size):
        place[front[i, 0] * line + front[i, 1]] = -1
