"""How long a noisy update takes to reach some targets, and which it reaches first."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy
from numpy.typing import ArrayLike

from rlbias_core._checks import MEMORY, Array, as_array, check_fits
from rlbias_core._torch.devices import Device
from rlbias_core.landscape.chains import log_passage
from rlbias_core.landscape.grid import MAX_CELLS, Grid
from rlbias_core.landscape.process import Force, JumpProcess
from rlbias_core.landscape.refinement import Diffusion, OutOfReach, as_goal, at_centres, cell_means, refine
from rlbias_core.landscape.solve import LandscapeWarning, warn_if_held

SMALL_GRID = 256**2  # cells; up to here they are always split, since wider ones could not follow the targets' edges
BYTES_A_PROBABILITY = 80  # allowed for each cell and target; plain arithmetic takes about 50
Judge = Callable[[Array, Array], float]  # from each cell's error and its time to the error that must be tolerable


@dataclass(frozen=True)
class Passage:
    """The first passage of a run from each cell of a grid. A cell whose error is above the tolerance holds NaN.

    Attributes:
        grid: The box and its cells.
        log_time: The logarithm of the mean first-passage time to any target, shape ``(*cells)``. It is −∞ in a target.
        chances: The probability of reaching each target first, shape ``(*cells, len(targets))``. One below about
            10⁻³⁰⁸ underflows.
        held_time: How much a wall shapes the times. It is the share of the time spent in the outer 5% of a walled axis
            with the force pointing into the wall, less that with the force pointing away. It is for the slowest start
            or, if that is more, the mean over all starts.
        peclet: The largest Péclet number of a cell, ``|F| h / D``, along any axis and outside the targets.
        error: An estimate of the largest error in ``log_time``, which is the relative error of a time. By the same
            estimate, the logarithm of a probability p is within error × (1 − ln p).
    """

    grid: Grid
    log_time: Array
    chances: Array
    held_time: float
    peclet: float
    error: float


def first_passage(
    force: Force,
    grid: Grid,
    sigma: float,
    targets: ArrayLike,
    *,
    diffusion: Force | None = None,
    tolerance: float | None = 0.1,
    starts: ArrayLike | None = None,
    device: Device = None,
) -> Passage:
    """Return the mean first-passage time T to some targets, and the probability of reaching each one first.

    T solves F·∇T + Σ Dᵢ ∂ᵢ²T = −1, with T = 0 in the targets. The process and the control of the error are those of
    ``solve_landscape``, so the box's walls reflect. A target is the union of its cells, and a run arrives when it
    touches one of their faces. A time may be as long as e¹⁰⁰⁰.

    Args:
        force: Maps a NumPy array of points ``(..., d)`` to forces ``(..., d)``.
        grid: The box and its cells.
        sigma: The diffusion constant, above 0.
        targets: A list of boolean masks over the cells, such as ``[grid.points[..., 0] > 1]``, or one mask. None may
            be empty, and no two may overlap. The limit is 10⁸ for cells × targets.
        diffusion: As in ``solve_landscape``.
        tolerance: The largest ``error`` to accept. With None, the result is that of the jumps between these cells,
            which arrive at the centre of a target's cell. ``error`` then leaves out the cells that touch a target.
        starts: The points ``(..., d)`` from which the result must be within the tolerance; by default, every cell.
            Naming them can save much refinement.
        device: As in ``solve_landscape``.

    Raises:
        ValueError: If the tolerance would take more than 2048² cells at one of the ``starts``. With no ``starts``, if
            it would at the slowest cell, or at over half of the cells.

    Warns:
        LandscapeWarning: If it would at other cells, which then hold NaN; or if ``held_time`` is above 10%.

    Example:
        From one well of a double well to the other, over a barrier 25 high. Kramers' law gives ln T = 26.5:

        >>> grid = Grid([(-2, 2)], cells=2000)
        >>> x = grid.points[..., 0]
        >>> passage = first_passage(lambda x: x - x**3, grid, sigma=0.01, targets=[x > 1])
        >>> round(float(passage.log_time[grid.cell_of([-1])]), 1)
        26.5
    """
    problem = Diffusion.of(force, grid, sigma, diffusion, plain=tolerance is None)
    masks = target_masks(targets, grid)
    wanted = ... if starts is None else grid.cell_of(starts)

    @np.errstate(under="ignore")
    def solve(judge: Judge) -> Passage:
        return refine(
            [problem],
            lambda _, factor: [_attempt(problem, masks, factor, judge, as_goal(tolerance), device)],
            tolerance,
            first=2 if masks[0].size <= SMALL_GRID and not problem.plain else 1,
            most_cells=min(MAX_CELLS, int(MEMORY / (BYTES_A_PROBABILITY * len(masks)))),
        )[0]

    try:
        passage = solve(lambda errors, _: errors[wanted].max(initial=0))
    except OutOfReach as refusal:
        if starts is not None:
            raise
        # A far corner of the box should not cost the answer for the rest of it.
        passage = solve(lambda errors, log_time: max(errors.flat[log_time.argmax()], np.median(errors[~masks.any(0)])))
        share = np.isnan(passage.log_time).mean()
        warnings.warn(f"{share:.0%} of the cells hold NaN. Name your starts. {refusal}", LandscapeWarning, stacklevel=2)
    warn_if_held(passage.held_time, "time", "these times", "a run may never arrive", stacklevel=3)
    return passage


def _attempt(problem: Diffusion, masks: Array, factor: int, judge: Judge, goal: float, device: Device) -> Passage:
    grid = problem.given.grid
    fine, coarse = problem.pair(factor)
    log_chances, log_times = _solve(fine, masks, np.ones((1, *fine.grid.cells)), not problem.plain, device)
    coarse_chances, coarse_times = _solve(coarse, masks, _wall_clocks(coarse), True, device)

    compared = partial(at_centres, cells=tuple(np.minimum(grid.cells, coarse.grid.cells)), logs=True)
    with np.errstate(invalid="ignore"):  # in a target, or where one cannot be reached, both are −∞
        in_time = compared(log_times[..., 0]) - compared(coarse_times[..., 0])
        in_probability = (compared(log_chances) - compared(coarse_chances)) / (1 - compared(log_chances))
    differences = np.abs(np.concatenate([in_time[..., None], in_probability], -1))
    errors = cell_means(differences.max(-1, where=np.isfinite(differences), initial=0), grid.cells) * ~masks.any(0)
    log_time = at_centres(log_times[..., 0], grid.cells, logs=True)
    in_doubt = errors > goal
    return Passage(
        grid=grid,
        log_time=np.where(in_doubt, np.nan, log_time),
        chances=np.where(in_doubt[..., None], np.nan, at_centres(np.exp(log_chances), grid.cells)),
        held_time=_held_time(coarse_times),
        peclet=problem.given.peclet(where=~masks.any(0)),
        error=float(errors.max(where=~in_doubt, initial=judge(errors, log_time))),
    )


def _solve(process: JumpProcess, masks: Array, clocks: Array, to_faces: bool, device: Device) -> tuple[Array, Array]:
    """Return the logarithms of each target's probability (*cells, T), and of each clock's mean time (*cells, C)."""
    shares = np.array([cell_means(mask.astype(float), process.grid.cells) for mask in masks])
    inside = np.equal.outer(np.arange(len(masks)), shares.argmax(0)) & (shares > 0)
    log_jumps = _jumps_to_faces(process, shares.sum(0)) if to_faces else process.log_rates()
    with np.errstate(divide="ignore"):
        log_chances, log_times = log_passage(process.grid, log_jumps, inside, np.log(clocks), device)
    return np.moveaxis(scipy.special.log_softmax(log_chances, 0), 0, -1), np.moveaxis(log_times, 0, -1)


def _jumps_to_faces(process: JumpProcess, share: Array) -> Array:
    """Return the logarithms of the rates, if a jump into a target ends at its edge. ``share`` of each cell is target.

    A jump of length d has the rate D/(h d) · exp(± d F / 2D). To a cell that is all target, d is h/2.
    """
    log_rates = process.log_rates()
    for direction, rates in enumerate(log_rates):
        axis, sign = direction // 2, 2 * (direction % 2) - 1
        h = process.grid.spacing[axis]
        beyond = np.roll(share, -sign, axis)
        enters = (beyond > 0) & (share == 0) & (rates > -np.inf)
        length = h * (1.5 - beyond[enters])
        noise = process.sigma * np.broadcast_to(process.shape, process.force.shape)[enters, axis]
        rates[enters] = np.log(noise / (h * length)) + sign * length * process.force[enters, axis] / (2 * noise)
    return log_rates


def _wall_clocks(process: JumpProcess) -> Array:
    """Return three clocks' rates: one always runs, and two run near a wall, as the force points to it or away."""
    clocks = np.zeros((3, *process.grid.cells))
    clocks[0] = 1
    for strip, outward in process.walls():
        clocks[1:] = np.maximum(clocks[1:], strip * np.array([outward > 0, outward < 0]))
    return clocks


def _held_time(log_times: Array) -> float:
    total, outward, inward = log_times[log_times[..., 0] > -np.inf].T
    if not total.size:
        return 0.0
    held = (np.exp(outward - total) - np.exp(inward - total)).clip(0)
    return float(max(held[total.argmax()], held.mean()))


def target_masks(targets: ArrayLike, grid: Grid) -> Array:
    """Check targets as ``first_passage`` takes them, and return them as booleans, shape ``(T, *cells)``.

    Args:
        targets: A list of masks over the cells, or one mask.
        grid: The box and its cells.
    """
    try:
        masks = as_array("targets", targets, dtype=None)
    except ValueError as error:
        raise ValueError(f"{error} It must be a list of masks, such as [grid.points[..., 0] > 1].") from error
    if not masks.size:
        raise ValueError("targets is empty. Give at least one mask over the cells.")
    if len(grid.cells) == 1 and masks.shape[-1:] == (1,):  # as grid.points > 1 makes on a line
        masks = masks[..., 0]
    if masks.shape == grid.cells:
        masks = masks[None]
    if masks.shape[1:] != grid.cells:
        raise ValueError(
            f"targets must be a list of masks over the cells, each of shape {grid.cells}, but has shape "
            f"{masks.shape}. Make one from the centres, as in grid.points[..., 0] > 1."
        )
    check_fits(
        f"The probabilities of {len(masks):,} targets", BYTES_A_PROBABILITY * masks.size, "Use fewer targets or cells."
    )
    if not np.isin(masks, (0, 1)).all():
        raise ValueError("targets must hold True or False for each cell, but holds other numbers.")
    masks = masks.astype(bool)
    for index, mask in enumerate(masks):
        if not mask.any():
            raise ValueError(f"targets[{index}] is empty: it holds no cell's centre. Widen it, or the grid's bounds.")
    shared = masks.sum(0) > 1
    if shared.any():
        cell = tuple(np.argwhere(shared)[0])
        first, second = np.flatnonzero(masks[:, *cell])[:2]
        raise ValueError(
            f"targets[{first}] and targets[{second}] overlap, as at {grid.points[cell].round(6).tolist()}. "
            "Give each cell to one target at most."
        )
    return masks
