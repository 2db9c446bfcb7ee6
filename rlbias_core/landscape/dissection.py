"""The order of elimination: nested dissection of a grid, one batch of boxes a level.

A line of cells, the *separator*, cuts each box in two. Once both halves are eliminated, the
separator exchanges probability only with itself and with the *ring* of cells around the box.
Together these form the box's *front*. The smallest boxes are all separator. This module finds the
indices, which depend on the grid alone; ``elimination`` does the arithmetic.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from rlbias_core._checks import Array
from rlbias_core.landscape.grid import Grid

LEAF_WIDTH = 3


@dataclass(frozen=True)
class Plane:
    """All that the order depends on. A line is a plane that is one cell wide."""

    cells: tuple[int, int]
    periodic: tuple[bool, bool]

    @classmethod
    def of(cls, grid: Grid) -> "Plane":
        if len(grid.cells) == 1:
            return cls(cells=(grid.cells[0], 1), periodic=(grid.periodic[0], False))
        return cls(cells=(grid.cells[0], grid.cells[1]), periodic=(grid.periodic[0], grid.periodic[1]))


@dataclass(frozen=True)
class Level:
    """The B boxes at one depth, padded to one size with the cell number N, which no cell has."""

    separator: Tensor  # (B, S) cells eliminated here
    ring: Tensor  # (B, R) cells that remain
    in_parent: Tensor  # (B, R) the ring's places in the front of the box that contains this one
    rate: Tensor  # (B, E) the grid's jumps that enter here, as direction * (N + 1) + cell
    entry: Tensor  # (B, E) their places in the flattened (S + R) × (S + R) front


def _neighbours(number: Array) -> Array:
    """Return the cell that lies in each direction from each cell, shape (4, N + 1). Beyond a wall lies cell N."""
    shifted = (number[:-2, 1:-1], number[2:, 1:-1], number[1:-1, :-2], number[1:-1, 2:])
    return np.stack([np.append(cells, cells.size) for cells in shifted])


def _numbered_cells(plane: Plane) -> Array:
    """Return cell (x, y)'s number at [x + 1, y + 1], framed by N at a wall and by the far side's numbers on a loop."""
    n = plane.cells[0] * plane.cells[1]
    number = np.pad(np.arange(n).reshape(plane.cells), 1, constant_values=n)
    if plane.periodic[0]:
        number[[0, -1]] = number[[-2, 1]]
    if plane.periodic[1]:
        number[:, [0, -1]] = number[:, [-2, 1]]
    number[0, 0] = n  # no box touches this corner, so padding can point to it
    return number


@lru_cache(maxsize=2)
def dissect(plane: Plane, device: torch.device) -> list[Level]:
    """Return the levels from the whole grid down to the leaves. The first ring is a single cell.

    They go to the device in one transfer, and stay there for the next call.
    """
    levels = _levels(plane)
    arrays = [array for level in levels for array in level.values()]
    joined = torch.as_tensor(np.concatenate(arrays, axis=None), device=device)
    pieces = iter(joined.split([array.size for array in arrays]))
    return [Level(**{name: next(pieces).view(array.shape) for name, array in level.items()}) for level in levels]


def _levels(plane: Plane) -> list[dict[str, Array]]:
    cells, periodic = plane.cells, plane.periodic
    n = cells[0] * cells[1]
    number = _numbered_cells(plane)
    neighbour = _neighbours(number)

    def cells_in(low: Array, high: Array) -> Array:
        x, y = (low[:, [i]] + np.arange((high - low)[:, i].max()) for i in range(2))
        inside = (x < high[:, :1])[:, :, None] & (y < high[:, 1:])[:, None, :]
        flat = (x[:, :, None] + 1) * number.shape[1] + y[:, None, :] + 1
        return number.ravel()[flat * inside].reshape(len(low), -1)

    # place[d, c] is where cell c stands in the front of the latest box that meets it in direction d.
    place = np.full((4, n + 1), -1)
    levels = []
    low = np.array([periodic], dtype=int)
    high = np.array([cells])
    looped = {axis for axis in range(2) if periodic[axis]}  # along these, both sides of a box are one seam
    if looped:  # cut the loops first
        seams = [np.arange(n).reshape(cells).take(0, axis) for axis in looped]
        levels.append(_level(np.unique(np.concatenate(seams))[None], [], place, neighbour, looped))
    while True:
        sides = []
        for axis in range(2):
            for start in (low[:, axis] - 1, high[:, axis]):
                sides.append(cells_in(_with(low, axis, start), _with(high, axis, start + 1)))
        widths = (high - low).max(0)
        if widths.max() <= LEAF_WIDTH:
            return [*levels, _level(cells_in(low, high), sides if levels else [], place, neighbour, looped)]
        axis = int(widths.argmax())
        middle = (low[:, axis] + high[:, axis]) // 2
        separator = cells_in(_with(low, axis, middle), _with(high, axis, middle + 1))
        levels.append(_level(separator, sides if levels else [], place, neighbour, looped))
        looped.discard(axis)
        low = np.stack([low, _with(low, axis, middle + 1)], 1).reshape(-1, 2)
        high = np.stack([_with(high, axis, middle), high], 1).reshape(-1, 2)


def _with(corners: Array, axis: int, values: Array) -> Array:
    result = corners.copy()
    result[:, axis] = values
    return result


def _level(separator: Array, sides: list[Array], place: Array, neighbour: Array, looped: set[int]) -> dict[str, Array]:
    """Lay out the fronts of one level, as the fields of a ``Level``, and record their places for the next.

    A ring holds no cell twice. So the order in which a GPU scatters its rates cannot change their sums.
    """
    n = place.shape[1] - 1
    boxes, s = separator.shape
    direction = np.arange(4)[:, None]
    if sides:
        around = np.concatenate(sides, 1)
        side = np.repeat(np.arange(4), [cells.shape[1] for cells in sides])
        around[:, np.isin(side, [2 * axis + 1 for axis in looped])] = n
        order = np.argsort(around == n, axis=1, kind="stable")[:, : (around < n).sum(1).max()]
        ring = np.take_along_axis(around, order, 1)  # without the sides that lie beyond a wall
        key = side[order] * (n + 1) + ring
        in_parent = place.ravel()[key].clip(0)
        place.ravel()[key] = s + np.arange(ring.shape[1])
    else:
        ring = in_parent = separator[:, :0]
    place[:, separator] = np.arange(s)
    place[:, n] = -1
    for axis in looped:
        place[2 * axis + 1] = place[2 * axis]

    # A jump enters the front that eliminates the first of its two ends.
    size = s + ring.shape[1]
    here = np.arange(s)
    outward = direction * (n + 1) + separator[:, None, :]
    other = neighbour.ravel()[outward]
    there = place.ravel()[direction * (n + 1) + other]
    inward = (direction ^ 1) * (n + 1) + other
    rate = np.concatenate([np.where(there >= 0, outward, n), np.where(there >= s, inward, n)], 1)
    there = there.clip(0)
    entry = np.concatenate([here * size + there, there * size + here], 1)
    if not sides:  # one cell must remain at the end, to fix the scale of the density
        ring = separator[:, -1:]
        separator = separator[:, :-1]
    return {
        "separator": separator,
        "ring": ring,
        "in_parent": in_parent,
        "rate": rate.reshape(boxes, -1),
        "entry": entry.reshape(boxes, -1),
    }
