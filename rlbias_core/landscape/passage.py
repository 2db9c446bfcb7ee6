"""How long a noisy update takes to reach some targets, and which it reaches first."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rlbias_core._checks import Array, as_array, check_fits
from rlbias_core._torch.devices import Device
from rlbias_core.landscape.chains import device_for_cells, log_passage
from rlbias_core.landscape.grid import Grid
from rlbias_core.landscape.process import Force, JumpProcess
from rlbias_core.landscape.solve import LandscapeWarning, coarse_grid_advice

HASTE_LIMIT = 1.1
BYTES_A_CHANCE = 80  # allowed for each cell and target; plain arithmetic takes about 50


@dataclass(frozen=True)
class Passage:
    """What becomes of a run from each cell of a grid.

    Attributes:
        grid: The box and its cells.
        log_time: The logarithm of the mean time to reach any target, shape ``(*cells)``. It is −∞ in a target.
        chances: The chance of reaching each target first, shape ``(*cells, len(targets))``. One below about 10⁻³⁰⁸
            underflows.
        haste: About how many times too short each time is, because jumps at Péclet number p drift
            sinh(p/2) / (p/2) times too fast. Where it is not near 1, trust neither the time nor the chances.
        peclet: The largest ``|F| h / D`` along any axis, outside the targets.
    """

    grid: Grid
    log_time: Array
    chances: Array
    haste: Array
    peclet: float


def first_passage(
    force: Force,
    grid: Grid,
    sigma: float,
    targets: ArrayLike,
    *,
    diffusion: Force | None = None,
    device: Device = None,
) -> Passage:
    """Solve F·∇T + Σ Dᵢ ∂ᵢ²T = −1, with T = 0 in the targets, and the like for the chances.

    The process is that of ``solve_landscape``. Each time and chance has a small relative error as a property of the
    jumps between cells, even if the time is e¹⁰⁰⁰. Three things can still set it apart from the continuum's:

    * The box's walls reflect. If the force presses a run into one, that wall sets the time.
    * A run arrives at the centre of a target's cell, and not at its edge. If the way in is uphill, with Péclet number
      p, that lengthens the time by about e^(p/2).
    * Wide cells hurry a slide downhill, and bend it. Read ``haste`` at your own start.

    Args:
        force: Maps a NumPy array of points ``(..., d)`` to forces ``(..., d)``.
        grid: The box and its cells.
        sigma: The diffusion constant, above 0.
        targets: A list of boolean masks over the cells, such as ``[grid.points[..., 0] > 1]``, or one mask. None may
            be empty, and no two may overlap. The limit is 10⁸ for cells × targets.
        diffusion: As in ``solve_landscape``.
        device: ``"cpu"`` or ``"cuda"``; by default ``RLBIAS_DEVICE``, or else CUDA, if present, from 512² cells.

    Warns:
        LandscapeWarning: If ``peclet`` is above 20, the noise has a dip that the cells do not resolve, or ``haste``
            is above 1.1 at the start with the longest time.

    Example:
        From one well of a double well to the other, over a barrier 25 high. Kramers' law gives ln T = 26.5:

        >>> grid = Grid([(-2, 2)], cells=2000)
        >>> x = grid.points[..., 0]
        >>> passage = first_passage(lambda x: x - x**3, grid, sigma=0.01, targets=[x > 1])
        >>> round(float(passage.log_time[grid.cell_of([-1])]), 1)
        26.5
    """
    process = JumpProcess.of(force, grid, sigma, diffusion)
    masks = target_masks(targets, grid)
    where = device_for_cells(masks[0].size, device)
    # One clock keeps true time. The other allows for the jumps' haste, so that the two show what it costs.
    log_clocks = np.stack([np.zeros(grid.cells), process.log_haste()])
    log_chances, (log_time, log_unhurried) = log_passage(process, masks, log_clocks, where)
    moving = ~masks.any(0)
    haste = np.ones(grid.cells)
    with np.errstate(under="ignore", over="ignore"):
        chances = np.exp(np.moveaxis(log_chances - log_chances.max(0), 0, -1))
        chances /= chances.sum(-1, keepdims=True)  # so that rounding takes none above 1
        haste[moving] = np.exp(log_unhurried[moving] - log_time[moving])
    peclet = float(process.peclets[moving].max(initial=0))
    passage = Passage(grid=grid, log_time=log_time, chances=chances, haste=haste, peclet=peclet)
    _warn(process, passage)
    return passage


def _warn(process: JumpProcess, passage: Passage) -> None:
    advice = coarse_grid_advice(process, passage.peclet, "the times and chances")
    haste = passage.haste.flat[passage.log_time.argmax()]
    if advice is None and haste > HASTE_LIMIT:
        advice = (
            f"The cells are too wide for sigma={process.sigma:.3g}: the jumps outrun the force, and the longest time "
            f"may be {haste:.2g} times too short. Add cells until the Péclet number, now {passage.peclet:.3g}, "
            "is near 1."
        )
    if advice:
        warnings.warn(advice, LandscapeWarning, stacklevel=3)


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
    check_fits(f"The chances of {len(masks):,} targets", BYTES_A_CHANCE * masks.size, "Use fewer targets or cells.")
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
