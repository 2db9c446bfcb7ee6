"""Wang's landscape: the stationary state of a noisy update, and the split of its force."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlbias_core._checks import Array, aligned
from rlbias_core._torch.devices import Device
from rlbias_core.landscape.chains import device_for_cells, log_stationary
from rlbias_core.landscape.grid import MAX_CELLS, Grid
from rlbias_core.landscape.process import Force, JumpProcess

WALL_STRIP = 0.05
PECLET_LIMIT = 20.0
HELD_MASS_LIMIT = 0.1
MAX_BATCH_CELLS = 2**28  # their landscapes take 17 GB


class LandscapeWarning(UserWarning):
    """The landscape is exact for its grid and box, but says more about them than about the force."""


@dataclass(frozen=True)
class Landscape:
    """The stationary state of dθ = F dt + √(2D) dW in a box. D is σ, unless the noise was given a shape.

    Attributes:
        grid: The box and its cells.
        sigma: The diffusion constant σ.
        potential: U = −ln ρ, shifted to minimum 0 and finite in every cell.
        density: ρ, which integrates to 1. It underflows to 0 where U is above about 745.
        force: F at the cell centres, shape ``(*cells, d)``.
        gradient: −σ∇U, the part of the force that the landscape explains. If D varies, it is ∂ᵢDᵢ − Dᵢ∂ᵢU.
        flux: The rest, which is the current over ρ. It is taken on the faces between cells, and averaged to the
            centres.
        wall_mass: The mass in the outer 5% of each walled axis.
        held_mass: The part of ``wall_mass`` that the force presses into a wall: each wall's mass, times
            the net outward force on it as a share of the total size of that force.
        peclet: The largest ``|F| h / D`` along any axis.
    """

    grid: Grid
    sigma: float
    potential: Array
    density: Array
    force: Array
    gradient: Array
    flux: Array
    wall_mass: float
    held_mass: float
    peclet: float

    @property
    def held_by_a_wall(self) -> bool:
        """Whether ``held_mass`` is above 10%, so that the box shapes this landscape."""
        return self.held_mass > HELD_MASS_LIMIT


def solve_landscape(
    force: Force, grid: Grid, sigma: float, *, diffusion: Force | None = None, device: Device = None
) -> Landscape:
    """Solve Σ ∂ᵢ(Fᵢρ − ∂ᵢ(Dᵢρ)) = 0, with a small relative error in every cell.

    That is the stationary density of dθᵢ = Fᵢ dt + √(2Dᵢ) dWᵢ, in Itô's sense, where Dᵢ = σ × diffusionᵢ(θ). The
    axes' noises are independent of each other.

    Args:
        force: Maps a NumPy array of points ``(..., d)`` to forces ``(..., d)``.
        grid: The box and its cells.
        sigma: The diffusion constant, above 0.
        diffusion: The noise's shape. It maps points ``(..., d)`` to positive numbers ``(..., d)``; by default, to 1.
        device: ``"cpu"`` or ``"cuda"``; by default ``RLBIAS_DEVICE``, or else CUDA, if present, from 512² cells.

    Warns:
        LandscapeWarning: If ``peclet`` is above 20, ``held_mass`` is above 10%, or the noise has a dip that the
            cells do not resolve.

    Example:
        A double well, whose barrier is 1/4 over σ high:

        >>> land = solve_landscape(lambda x: x - x**3, Grid([(-2, 2)], cells=400), sigma=0.05)
        >>> round(float(land.potential[200]), 2)
        5.0
    """
    return _solve([JumpProcess.of(force, grid, sigma, diffusion)], device)[0]


def solve_landscapes(
    forces: Force | Sequence[Force],
    grids: Grid | Sequence[Grid],
    sigmas: float | Sequence[float],
    *,
    diffusion: Force | Sequence[Force | None] | None = None,
    device: Device = None,
) -> list[Landscape]:
    """Solve many landscapes as one batch. Each argument but the device is one value for all, or one for each.

    The limit is 2²⁸ cells in all.

    Args:
        forces: As in ``solve_landscape``.
        grids: They may differ in their bounds, but not in their cells or periodic axes.
        sigmas: The diffusion constants.
        diffusion: The noises' shapes.
        device: As in ``solve_landscape``, counting the cells of all the grids.
    """
    columns = aligned("forces, grids, sigmas and diffusion", forces, grids, sigmas, diffusion)
    cells = sum(math.prod(grid.cells) for grid in columns[1] if isinstance(grid, Grid))
    if cells > MAX_BATCH_CELLS:
        raise ValueError(
            f"These landscapes have {cells:,} cells in all, past the limit of {MAX_BATCH_CELLS:,}. "
            "Use fewer cells, or solve fewer at a time."
        )
    return _solve([JumpProcess.of(*problem) for problem in zip(*columns, strict=True)], device)


def _solve(processes: list[JumpProcess], device: Device) -> list[Landscape]:
    if len({(process.grid.cells, process.grid.periodic) for process in processes}) > 1:
        raise ValueError("grids must all have the same cells and periodic axes. Solve the others apart.")
    cells = math.prod(processes[0].grid.cells)
    where = device_for_cells(len(processes) * cells, device)
    at_once = MAX_CELLS // cells
    lands = []
    for start in range(0, len(processes), at_once):
        batch = processes[start : start + at_once]
        for process, log_density in zip(batch, log_stationary(batch, where), strict=True):
            lands.append(_describe(process, potential=log_density.max() - log_density))
    for process, land in zip(processes, lands, strict=True):
        _warn(process, land)
    return lands


def _describe(process: JumpProcess, potential: Array) -> Landscape:
    flux = _flux(process, potential)
    with np.errstate(under="ignore"):
        mass = np.exp(-potential)
        mass /= mass.sum()
        density = mass / process.grid.cell_volume
        wall_mass, held_mass = _at_walls(process, mass)
    return Landscape(
        grid=process.grid,
        sigma=process.sigma,
        potential=potential,
        density=density,
        force=process.force,
        gradient=process.force - flux,
        flux=flux,
        wall_mass=wall_mass,
        held_mass=held_mass,
        peclet=process.peclet,
    )


def _flux(process: JumpProcess, potential: Array) -> Array:
    """Return F + D∇(U − ln D), as the mean of its values on each cell's two faces."""
    flux = np.empty_like(process.force)
    for axis, h in enumerate(process.grid.spacing):
        shape = process.shape[..., axis]
        height = potential - np.log(shape)
        slope = (np.roll(height, -1, axis) - height) / h
        on_face = process.sigma * (shape + np.roll(shape, -1, axis)) / 2
        upper = (on_face * (process.face_tilt(axis) + slope)).swapaxes(0, axis)
        lower = np.roll(upper, 1, 0)
        if not process.grid.periodic[axis]:  # a cell at a wall has one inner face
            lower[0] = upper[0]
            upper[-1] = lower[-1]
        flux[..., axis] = ((lower + upper) / 2).swapaxes(0, axis)
    return flux


def _at_walls(process: JumpProcess, mass: Array) -> tuple[float, float]:
    """Return the mass near any wall, and the part of it that the force presses into the wall."""
    grid = process.grid
    clear = np.ones(grid.cells)  # each cell's share that is near no wall
    unheld = np.ones(grid.cells)  # and that no wall holds
    for axis, n in enumerate(grid.cells):
        if grid.periodic[axis]:
            continue
        near = np.clip(WALL_STRIP * n - np.arange(n), 0, 1)
        push = (mass * process.force[..., axis]).swapaxes(axis, -1)
        for strip, outward in ((near, -push), (near[::-1], push)):
            # 1 if all the strip's mass is pushed outward; 0 if the force sweeps as much out as in.
            net = (outward * strip).sum()
            pressed = net / (np.abs(outward) * strip).sum() if net > 0 else 0.0
            clear.swapaxes(axis, -1)[:] *= 1 - strip
            unheld.swapaxes(axis, -1)[:] *= 1 - pressed * strip
    return float((mass * (1 - clear)).sum()), float((mass * (1 - unheld)).sum())


def coarse_grid_advice(process: JumpProcess, peclet: float, result: str) -> str | None:
    """Return what to do if the cells are too wide for the force or for the noise, and the result that they harm."""
    if peclet > PECLET_LIMIT:
        return (
            f"The Péclet number is {peclet:.3g}: the cells are too wide for sigma={process.sigma:.3g}, "
            f"and {result} may be far from the continuum's. Use at least {peclet / PECLET_LIMIT:.2g} times "
            "as many cells an axis, a smaller box or a larger sigma."
        )
    if process.has_narrow_dip:
        return (
            f"diffusion has a dip that is narrower than the cells resolve, and {result} may be far from the "
            "continuum's. Use more cells, or raise the noise's floor."
        )
    return None


def _warn(process: JumpProcess, land: Landscape) -> None:
    if advice := coarse_grid_advice(process, land.peclet, "U"):
        warnings.warn(advice, LandscapeWarning, stacklevel=4)
    if land.held_by_a_wall:
        warnings.warn(
            f"{land.held_mass:.0%} of the mass is held by a wall that the force pushes into, so the box "
            "shapes this landscape. Widen the bounds; if the mass follows the wall, the force has no "
            "stationary state without one.",
            LandscapeWarning,
            stacklevel=4,
        )
