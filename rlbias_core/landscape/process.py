"""The one place that turns dθ = F dt + √(2σ) dW into jumps between neighbouring cells (Holubec et al. 2019)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from rlbias_core._checks import Array, as_array, positive
from rlbias_core.landscape.grid import Grid

Force = Callable[[Array], ArrayLike]


@dataclass(frozen=True)
class JumpProcess:
    """A walk on a grid. It jumps to a neighbour at the rate σ/h² · exp(± h F̄ / 2σ), and never through a wall.

    F̄ is the force across the face between the two cells, and the sign is that of the jump's direction.

    Attributes:
        grid: The box and its cells, of width h.
        force: F at the cell centres, shape ``(*cells, d)``.
        sigma: The diffusion constant σ.
    """

    grid: Grid
    force: Array
    sigma: float

    @classmethod
    def of(cls, force: Force, grid: Grid, sigma: float) -> "JumpProcess":
        """Check the arguments, and evaluate a force at the cell centres."""
        sigma = positive("sigma", sigma)
        if not callable(force):
            raise ValueError(f"force must be a function of points (..., d), but is a {type(force).__name__}.")
        if not isinstance(grid, Grid):
            raise ValueError(f"grid must be a Grid(bounds, cells), but is a {type(grid).__name__}.")
        points = grid.points
        returned = force(points)
        values = as_array("force", returned)
        # A tuple of components has its axis first, which a 2 × 2 grid's shape would not reveal.
        if values.shape != points.shape or isinstance(returned, tuple):
            raise ValueError(
                f"force must return one array of its input's shape, {points.shape}, but returned "
                f"{values.shape}. Join the components with np.stack([...], axis=-1)."
            )
        return cls(grid, values, sigma)

    @property
    def peclet(self) -> float:
        """The largest ``|F| h / σ`` along any axis."""
        return float((np.abs(self.force) * self.grid.spacing).max() / self.sigma)

    def face_force(self, axis: int) -> Array:
        """Return F̄ across the upper face of each cell: the mean of the two centres."""
        component = self.force[..., axis]
        return (component + np.roll(component, -1, axis)) / 2

    def log_rates(self) -> Array:
        """Return the logarithms of the rates out of each cell, and −∞ through a wall.

        The shape is ``(2d, *cells)``: down axis 0, up axis 0, then the same for axis 1.
        """
        rates = []
        for axis, h in enumerate(self.grid.spacing):
            with np.errstate(over="ignore"):
                tilt = h * self.face_force(axis) / (2 * self.sigma)
            if not np.abs(tilt).max() < 1e100:
                raise ValueError(f"force / sigma is too large to represent at sigma={self.sigma:g}. Raise sigma.")
            level = np.log(self.sigma) - 2 * np.log(h)
            down = level - tilt
            up = level + tilt
            if not self.grid.periodic[axis]:
                down.swapaxes(0, axis)[-1] = -np.inf
                up.swapaxes(0, axis)[-1] = -np.inf
            rates += [np.roll(down, 1, axis), up]  # a jump down across a face starts in the cell above it
        return np.stack(rates)

    def generator(self) -> sparse.csc_array:
        """Return the matrix L of dρ/dt = Lρ."""
        log_rates = self.log_rates()
        if log_rates.max() > 700:
            raise ValueError(f"sigma={self.sigma:g} makes the jump rates overflow. Raise sigma or use more cells.")
        rates = np.exp(log_rates)
        cell = np.arange(rates[0].size).reshape(self.grid.cells)
        sources = np.broadcast_to(cell, rates.shape)
        targets = np.stack([np.roll(cell, shift, axis) for axis in range(cell.ndim) for shift in (1, -1)])
        jumps = sparse.csc_array((rates.ravel(), (targets.ravel(), sources.ravel())), shape=(cell.size, cell.size))
        return sparse.csc_array(jumps - sparse.diags_array(rates.sum(0).ravel()))


def generator(force: Force, grid: Grid, sigma: float) -> sparse.csc_array:
    """Return the sparse matrix L of dρ/dt = Lρ, for cells in row-major order.

    ``L[j, i]`` is the rate of jumps from cell i to cell j, and each column sums to zero. Use it
    to follow a density in time; ``solve_landscape`` gives its null vector more accurately.

    Args:
        force: Maps a NumPy array of points ``(..., d)`` to forces ``(..., d)``.
        grid: The box and its cells.
        sigma: The diffusion constant, above 0.
    """
    return JumpProcess.of(force, grid, sigma).generator()
