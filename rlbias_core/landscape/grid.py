"""A box cut into equal cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rlbias_core._checks import Array, as_array, count

MAX_CELLS = 2048**2


@dataclass(frozen=True, init=False)
class Grid:
    """A box in one or two dimensions, cut into equal cells. Array axis i is coordinate i.

    Args:
        bounds: One ``(low, high)`` pair for each axis.
        cells: The number of cells, for all axes or for each: at least 2, and 2048² in all at most.
        periodic: Whether the ends join, for all axes or for each. Other axes have reflecting walls.
    """

    bounds: tuple[tuple[float, float], ...]
    cells: tuple[int, ...]
    periodic: tuple[bool, ...]

    def __init__(self, bounds: ArrayLike, cells: int | Sequence[int], periodic: bool | Sequence[bool] = False) -> None:
        box = np.atleast_2d(as_array("bounds", bounds))
        if box.ndim != 2 or box.shape[1] != 2:
            raise ValueError(f"bounds must be one (low, high) pair for each axis, but has shape {box.shape}.")
        if len(box) not in (1, 2):
            raise ValueError(
                f"bounds has {len(box)} dimensions, but landscapes have 1 or 2. "
                "Restrict the force to a line or a plane."
            )
        for axis, (low, high) in enumerate(box):
            if low >= high:
                raise ValueError(f"bounds must have low < high, but axis {axis} is ({low:g}, {high:g}).")
        sizes = tuple(count("cells", n, low=2) for n in _per_axis("cells", cells, len(box)))
        if math.prod(sizes) > MAX_CELLS:
            raise ValueError(
                f"cells={sizes} makes {math.prod(sizes):,} cells, past the limit of {MAX_CELLS:,} (2048²). Use fewer."
            )
        flags = _per_axis("periodic", periodic, len(box))
        if not np.isin(flags, (0, 1)).all():
            raise ValueError(f"periodic must be True or False, but is {periodic!r}.")
        object.__setattr__(self, "bounds", tuple((float(low), float(high)) for low, high in box))
        object.__setattr__(self, "cells", sizes)
        object.__setattr__(self, "periodic", tuple(map(bool, flags)))

    @property
    def spacing(self) -> Array:
        """The width h of a cell along each axis."""
        return np.diff(self.bounds)[:, 0] / self.cells

    @property
    def cell_volume(self) -> float:
        """The length or area of a cell."""
        return float(self.spacing.prod())

    @property
    def axes(self) -> tuple[Array, ...]:
        """The cell centres along each axis."""
        return tuple(
            low + (np.arange(n) + 0.5) * h for (low, _), n, h in zip(self.bounds, self.cells, self.spacing, strict=True)
        )

    @property
    def points(self) -> Array:
        """The cell centres, shape ``(*cells, d)``."""
        return np.stack(np.meshgrid(*self.axes, indexing="ij"), axis=-1)

    def cell_of(self, points: ArrayLike) -> tuple[Array, ...]:
        """Return the cells that hold some points, as an index into any array of shape ``(*cells, ...)``.

        Args:
            points: One point ``(d,)``, or many ``(..., d)``. They must lie in the box, unless an axis is periodic.
        """
        given = np.atleast_1d(as_array("points", points))
        if given.shape[-1] != len(self.cells):
            raise ValueError(f"points must end in an axis of length {len(self.cells)}, but has shape {given.shape}.")
        low, high = np.transpose(self.bounds)
        wrapped = np.where(self.periodic, low + (given - low) % (high - low), given)
        outside = (((given < low) | (given > high)) & ~np.array(self.periodic)).any(-1)
        if outside.any():
            raise ValueError(f"points must lie in the box {self.bounds}, but one is {given[outside][0].tolist()}.")
        index = np.minimum(np.floor((wrapped - low) / (high - low) * self.cells), np.subtract(self.cells, 1))
        return tuple(np.moveaxis(index.astype(int), -1, 0))


def _per_axis(name: str, value: object, dimensions: int) -> Array:
    array = as_array(name, value)
    if array.shape not in ((), (dimensions,)):
        raise ValueError(f"{name} must be one value or one for each of {dimensions} axes, but is {value!r}.")
    return np.broadcast_to(array, dimensions)
