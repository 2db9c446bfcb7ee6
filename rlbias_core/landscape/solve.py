"""Wang's effective landscape: the stationary density of a noisy update, and its force as a gradient plus a flux."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy

from rlbias_core._checks import Array, aligned
from rlbias_core._torch.devices import Device
from rlbias_core.landscape.chains import log_stationary
from rlbias_core.landscape.grid import Grid
from rlbias_core.landscape.process import Force, JumpProcess
from rlbias_core.landscape.refinement import Diffusion, at_centres, cell_means, refine

TOLERANCE = 0.02
# On cells that are far too wide, the scheme's U tends to a wrong limit that is the same for any h, so halving h would
# show nothing. A ceiling on the rates gives the second solve another limit, unless the force is a gradient and U exact.
CEILING = 8.0
HELD_LIMIT = 0.1
MAX_BATCH_CELLS = 2**28  # their landscapes take 17 GB


class LandscapeWarning(UserWarning):
    """The result is right for its box, but says more about the walls than about the force."""


@dataclass(frozen=True)
class Landscape:
    """The stationary density of dθ = F dt + √(2D) dW in a box. D is σ, unless a ``diffusion`` was given.

    Attributes:
        grid: The box and its cells.
        sigma: The diffusion constant σ.
        potential: The effective landscape U = −ln ρ at the cell centres, shifted to minimum 0 and finite in every cell.
        density: The stationary density ρ, which integrates to 1. It underflows to 0 where U is above about 745. If ρ
            has a peak too narrow for its values at the centres to give its mass, this is its mean over each cell.
        force: F at the cell centres, shape ``(*cells, d)``.
        gradient: −σ∇U, the part of the force that the landscape explains. If D varies, it is ∂ᵢDᵢ − Dᵢ∂ᵢU.
        flux: The rest of the force, which is the probability current divided by ρ. It is taken on the faces between
            cells, and averaged to the centres.
        wall_mass: The probability mass in the outer 5% of each walled axis.
        held_mass: The part of ``wall_mass`` that the force presses into a wall: each wall's mass, times
            the net outward force on it as a share of the total size of that force.
        peclet: The largest Péclet number of a cell, ``|F| h / D``, along any axis. Here h is the cell's width.
        error: An estimate of the share of the mass that is misplaced. By the same estimate, U is within
            error × (2 + 4U) in every cell.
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
    error: float

    @property
    def held_by_a_wall(self) -> bool:
        """Whether ``held_mass`` is above 10%, so that the box shapes this landscape."""
        return self.held_mass > HELD_LIMIT


def solve_landscape(
    force: Force,
    grid: Grid,
    sigma: float,
    *,
    diffusion: Force | None = None,
    tolerance: float | None = TOLERANCE,
    device: Device = None,
) -> Landscape:
    """Return the stationary density and the effective landscape of a force with noise, to within a tolerance.

    The density solves the Fokker–Planck equation Σ ∂ᵢ(Fᵢρ − ∂ᵢ(Dᵢρ)) = 0. That belongs to dθᵢ = Fᵢ dt + √(2Dᵢ) dWᵢ, in
    Itô's sense, where Dᵢ = σ × diffusionᵢ(θ). The axes' noises are independent of each other.

    The error is estimated from a second solve at half the resolution. While it is above the tolerance, the cells are
    split further. The result is always on your own cells, and no feature of the force or the noise may be so narrow
    that it falls between their centres.

    Args:
        force: Maps a NumPy array of points ``(..., d)`` to forces ``(..., d)``.
        grid: The box and its cells.
        sigma: The diffusion constant, above 0.
        diffusion: How the noise varies with θ, as a multiple of σ. It maps points ``(..., d)`` to positive numbers
            ``(..., d)``; by default, to 1.
        tolerance: The largest ``error`` to accept. With None, the cells are solved as they are, as Yin et al. do, and
            the two functions are called at their centres only.
        device: ``"cpu"`` or ``"cuda"``; by default ``RLBIAS_DEVICE``, or else CUDA, if present, from 256² cells.

    Raises:
        ValueError: If the tolerance would take more than 2048² cells.

    Warns:
        LandscapeWarning: If ``held_mass`` is above 10%.

    Example:
        A double well, with a barrier of height 1/(4σ):

        >>> land = solve_landscape(lambda x: x - x**3, Grid([(-2, 2)], cells=400), sigma=0.05)
        >>> round(float(land.potential[200]), 2)
        5.0
    """
    return _solve([Diffusion.of(force, grid, sigma, diffusion, plain=tolerance is None)], tolerance, device)[0]


def solve_landscapes(
    forces: Force | Sequence[Force],
    grids: Grid | Sequence[Grid],
    sigmas: float | Sequence[float],
    *,
    diffusion: Force | Sequence[Force | None] | None = None,
    tolerance: float | None = TOLERANCE,
    device: Device = None,
) -> list[Landscape]:
    """Solve many landscapes together. Each of the first four arguments is one value for all, or one for each.

    The limit is 2²⁸ cells in all.

    Args:
        forces: As in ``solve_landscape``.
        grids: They may differ in their bounds, but not in their cells or periodic axes.
        sigmas: The diffusion constants.
        diffusion: As in ``solve_landscape``.
        tolerance: As in ``solve_landscape``. Each landscape is refined only as far as it needs.
        device: As in ``solve_landscape``, counting the cells of all the grids.
    """
    columns = aligned("forces, grids, sigmas and diffusion", forces, grids, sigmas, diffusion)
    cells = sum(math.prod(grid.cells) for grid in columns[1] if isinstance(grid, Grid))
    if cells > MAX_BATCH_CELLS:
        raise ValueError(
            f"These landscapes have {cells:,} cells in all, past the limit of {MAX_BATCH_CELLS:,}. "
            "Use fewer cells, or solve fewer at a time."
        )
    problems = list(map(partial(Diffusion.of, plain=tolerance is None), *columns))
    return _solve(problems, tolerance, device)


def _solve(problems: list[Diffusion], tolerance: float | None, device: Device) -> list[Landscape]:
    if len({(problem.given.grid.cells, problem.given.grid.periodic) for problem in problems}) > 1:
        raise ValueError("grids must all have the same cells and periodic axes. Solve the others apart.")
    with np.errstate(under="ignore"):
        lands = refine(problems, partial(_attempt, device=device), tolerance)
    for land in lands:
        warn_if_held(land.held_mass, "mass", "this landscape", "the force has no stationary density", stacklevel=4)
    return lands


def warn_if_held(share: float, measure: str, result: str, otherwise: str, stacklevel: int) -> None:
    """Warn if the force presses too large a share of some measure, such as the mass, into the walls."""
    if share > HELD_LIMIT:
        warnings.warn(
            f"{share:.0%} of the {measure} is held by a wall that the force points into, so the box shapes {result}. "
            f"Widen the bounds; if the {measure} follows the wall, {otherwise} without one.",
            LandscapeWarning,
            stacklevel=stacklevel,
        )


def _attempt(problems: list[Diffusion], factor: int, device: Device) -> list[Landscape]:
    fine, coarse = zip(*(problem.pair(factor) for problem in problems), strict=True)
    checks = [replace(process, ceiling=CEILING) for process in coarse]
    solved = zip(problems, fine, _heights(fine, device), _heights(checks, device), strict=True)
    return [_describe(problem.given, process, height, check) for problem, process, height, check in solved]


def _heights(processes: Sequence[JumpProcess], device: Device) -> list[Array]:
    """Return each −ln ρ, where ρ has mean 1 over the box."""
    potentials = [log_density.max() - log_density for log_density in log_stationary(processes, device)]
    return [potential + np.log(np.exp(-potential).mean()) for potential in potentials]


def _describe(given: JumpProcess, fine: JumpProcess, height: Array, coarse_height: Array) -> Landscape:
    """Put the landscape on the caller's cells."""
    cells = given.grid.cells
    potential = at_centres(height, cells)
    potential = potential - potential.min()
    flux = at_centres(_flux(fine, height), cells)
    relative_density = np.exp(-height)
    wall_mass, held_mass = _at_walls(fine, relative_density / height.size)
    return Landscape(
        grid=given.grid,
        sigma=given.sigma,
        potential=potential,
        density=_masses(potential, relative_density) / given.grid.cell_volume,
        force=given.force,
        gradient=given.force - flux,
        flux=flux,
        wall_mass=wall_mass,
        held_mass=held_mass,
        peclet=given.peclet(),
        error=_difference(height, coarse_height, tuple(np.minimum(cells, coarse_height.shape))),
    )


def _difference(height: Array, other: Array, cells: tuple[int, ...]) -> float:
    """Return the mass that two solves put in different cells or, if more, their largest difference in U / (2 + 4U).

    A difference of 2ε throughout a basin can misplace the share ε of its mass, and so can a difference of 4εU.
    """
    misplaced = np.abs(cell_means(np.exp(-height), cells) - cell_means(np.exp(-other), cells)).mean() / 2
    at_cells = at_centres(height, cells)
    differences = np.abs(at_cells - at_centres(other, cells)) / (2 + 4 * (at_cells - height.min()))
    return float(max(misplaced, differences.max()))


def _masses(potential: Array, fine_density: Array) -> Array:
    """Return each cell's mass by the density at its centre, unless that moves mass from one peak to another."""
    by_centres = np.exp(-potential)
    by_centres /= by_centres.sum()
    if fine_density.shape == potential.shape:
        return by_centres
    whole = cell_means(fine_density, potential.shape) / potential.size
    moved = scipy.ndimage.gaussian_filter(by_centres - whole, sigma=2)  # what neighbours swap is smoothed away
    return by_centres if np.abs(moved).sum() / 2 < 0.005 else whole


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
    clear = np.ones(1)  # each cell's share that is near no wall
    unheld = np.ones(1)  # and that no wall holds
    for strip, outward in process.walls():
        # 1 if the force points outward on all the strip's mass; 0 if the force sweeps as much out as in.
        outflow = mass * strip * outward
        pressed = outflow.sum() / np.abs(outflow).sum() if outflow.sum() > 0 else 0.0
        clear = clear * (1 - strip)
        unheld = unheld * (1 - pressed * strip)
    return float((mass * (1 - clear)).sum()), float((mass * (1 - unheld)).sum())
