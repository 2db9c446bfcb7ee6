"""The one place that turns dθ = F dt + √(2D) dW into jumps between neighbouring cells (Holubec et al. 2019)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from rlbias_core._checks import Array, as_array, positive
from rlbias_core.landscape.grid import Grid

Force = Callable[[Array], ArrayLike]
WALL_STRIP = 0.05  # of an axis


@dataclass(frozen=True)
class JumpProcess:
    """A walk on a grid. It jumps to a neighbour at the rate D/h² · exp(± h mean(F/D) / 2), and never through a wall.

    The first D is that of the cell that it leaves, which makes the noise Itô's. The mean is over the two cells, and
    the sign is that of the jump's direction.

    Attributes:
        grid: The box and its cells, of width h.
        force: F at the cell centres, shape ``(*cells, d)``.
        sigma: The diffusion constant σ.
        shape: The noise's shape at the cell centres, which broadcasts to that of ``force``. D is σ times this.
        ceiling: The most that the exponent may be. Past it, both jumps across a face are slowed by the same factor.
    """

    grid: Grid
    force: Array
    sigma: float
    shape: Array
    ceiling: float = np.inf

    @classmethod
    def of(cls, force: Force, grid: Grid, sigma: float, diffusion: Force | None = None) -> "JumpProcess":
        """Check the arguments, and evaluate a force and the noise's shape at the cell centres."""
        sigma = positive("sigma", sigma)
        if not isinstance(grid, Grid):
            raise ValueError(f"grid must be a Grid(bounds, cells), but is a {type(grid).__name__}.")
        values = _at_centres("force", force, grid)
        d = len(grid.cells)
        shape = np.ones((1,) * d + (d,)) if diffusion is None else _at_centres("diffusion", diffusion, grid)
        if shape.min() <= 0:
            *cell, axis = np.unravel_index(shape.argmin(), shape.shape)
            raise ValueError(
                f"diffusion must be positive everywhere, but is {shape.min():g} along axis {axis} at "
                f"{grid.points[tuple(cell)].round(6).tolist()}. Give the noise a floor, or move the box off that place."
            )
        return cls(grid=grid, force=values, sigma=sigma, shape=shape)

    def peclet(self, where: Array | np.bool_ = np.True_) -> float:
        """Return the largest ``|F| h / D`` along any axis, in some cells."""
        with np.errstate(over="ignore"):
            along = [np.abs(self.force[..., i]) / self.shape[..., i] * h for i, h in enumerate(self.grid.spacing)]
            return float(np.max(along, where=where, initial=0) / self.sigma)

    def walls(self) -> Iterator[tuple[Array, Array]]:
        """Yield, for each wall, each cell's share that is in the outer 5% of the axis, and the force towards it."""
        for axis, n in enumerate(self.grid.cells):
            if not self.grid.periodic[axis]:
                near = np.clip(WALL_STRIP * n - np.indices(self.grid.cells, sparse=True)[axis], 0, 1)
                yield near, -self.force[..., axis]
                yield np.flip(near), self.force[..., axis]

    @property
    def relief(self) -> float:
        """A guess at the range of U: the largest range of ∫F/D along a line of cells, among up to 128 cells an axis."""
        steps = [n // 128 + 1 for n in self.grid.cells]
        some = tuple(slice(None, None, step) for step in steps)
        rises = self.force[some] / self.shape[some] * (self.grid.spacing * steps)
        return max(float(np.ptp(np.cumsum(rises[..., i], i), i).max()) for i in range(len(steps))) / self.sigma

    def face_tilt(self, axis: int) -> Array:
        """Return F/D across the upper face of each cell: the mean of the two centres."""
        with np.errstate(over="ignore", invalid="ignore"):
            ratio = self.force[..., axis] / self.shape[..., axis]
            return (ratio + np.roll(ratio, -1, axis)) / (2 * self.sigma)

    def log_rates(self) -> Array:
        """Return the logarithms of the rates out of each cell, and −∞ through a wall.

        The shape is ``(2d, *cells)``: down axis 0, up axis 0, then the same for axis 1.
        """
        rates = []
        for axis, h in enumerate(self.grid.spacing):
            tilt = self.face_tilt(axis)
            if not np.abs(tilt).max() < 1e100 / h:
                raise ValueError(
                    f"force / sigma is too large to represent at sigma={self.sigma:g}. "
                    "Raise sigma, or the least value of any diffusion."
                )
            level = np.log(self.shape[..., axis]) + (np.log(self.sigma) - 2 * np.log(h))
            exponent = h / 2 * tilt
            slowing = np.maximum(np.abs(exponent) - self.ceiling, 0)
            down = level - np.roll(exponent + slowing, 1, axis)  # a cell's lower face is the upper one of that below
            up = level + (exponent - slowing)
            if not self.grid.periodic[axis]:
                down.swapaxes(0, axis)[0] = -np.inf
                up.swapaxes(0, axis)[-1] = -np.inf
            rates += [down, up]
        return np.stack(rates)

    def generator(self) -> "scipy.sparse.csc_array":
        """Return the matrix R of dρ/dt = Rρ."""
        log_rates = self.log_rates()
        if log_rates.max() > 700:
            raise ValueError(
                f"sigma={self.sigma:g} makes the jump rates overflow. If it is small, raise it or use more cells."
            )
        rates = np.exp(log_rates)
        cell = np.arange(rates[0].size).reshape(self.grid.cells)
        sources = np.broadcast_to(cell, rates.shape)
        targets = np.stack([np.roll(cell, shift, axis) for axis in range(cell.ndim) for shift in (1, -1)])
        jumps = scipy.sparse.csc_array((rates.ravel(), (targets.ravel(), sources.ravel())), (cell.size, cell.size))
        return scipy.sparse.csc_array(jumps - scipy.sparse.diags_array(rates.sum(0).ravel()))


def _at_centres(name: str, field: Force, grid: Grid) -> Array:
    if not callable(field):
        raise ValueError(f"{name} must be a function of points (..., d), but is a {type(field).__name__}.")
    expected = (*grid.cells, len(grid.cells))
    returned = field(grid.points)
    values = as_array(name, returned)
    # A tuple of components has its axis first, which a 2 × 2 grid's shape would not reveal.
    if values.shape != expected or isinstance(returned, tuple):
        raise ValueError(
            f"{name} must return one array of its input's shape, {expected}, but returned "
            f"{values.shape}. Join the components with np.stack([...], axis=-1), "
            "or multiply a constant by np.ones_like(points)."
        )
    return values


def generator(force: Force, grid: Grid, sigma: float, *, diffusion: Force | None = None) -> "scipy.sparse.csc_array":
    """Return the generator: the sparse matrix R of dρ/dt = Rρ, for cells in row-major order.

    ``R[j, i]`` is the rate of jumps from cell i to cell j, and each column sums to zero. Use it
    to follow a density in time; ``solve_landscape`` gives its null vector more accurately.

    Args:
        force: Maps a NumPy array of points ``(..., d)`` to forces ``(..., d)``.
        grid: The box and its cells.
        sigma: The diffusion constant, above 0.
        diffusion: As in ``solve_landscape``.
    """
    return JumpProcess.of(force, grid, sigma, diffusion).generator()
