"""Error control: compare each solve with one at half the resolution, and split the cells until the two agree.

The scheme's error falls as h², so the difference between the two is about three times the error of the finer one.
We take the whole difference as the estimate, which leaves a margin for cells that are too wide for that law.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

import numpy as np

from rlbias_core._checks import Array, positive
from rlbias_core.landscape.grid import MAX_CELLS, Grid
from rlbias_core.landscape.process import Force, JumpProcess

AIM = 0.8  # of the tolerance, so that the next attempt seldom just misses
LEAPS = (1.4, 4)  # the least and the most: so many times as many cells an axis, from one attempt to the next
RESOLVED = 8  # about the Péclet number below which the error starts to fall as h²

Cells = tuple[int, ...]


class OutOfReach(ValueError):
    """The tolerance would take more cells than the limit allows."""


class Estimated(Protocol):
    """A result with an estimate of its error."""

    @property
    def error(self) -> float: ...


Result = TypeVar("Result", bound=Estimated)


@dataclass(frozen=True)
class Diffusion:
    """A continuous process, which can be put on any number of cells.

    Attributes:
        given: Its jump process on the caller's cells.
        force: Its force.
        diffusion: The shape of its noise.
        plain: Whether the two functions may be called at the caller's centres only.
    """

    given: JumpProcess
    force: Force
    diffusion: Force | None
    plain: bool

    @classmethod
    def of(cls, force: Force, grid: Grid, sigma: float, diffusion: Force | None, plain: bool) -> Self:
        """Check the arguments."""
        return cls(JumpProcess.of(force, grid, sigma, diffusion), force, diffusion, plain)

    def pair(self, factor: int) -> tuple[JumpProcess, JumpProcess]:
        """Return its jump processes with each cell split ``factor`` times along each axis, and half as finely."""
        fine = tuple(factor * n for n in self.given.grid.cells)
        coarse = tuple(n // 2 if n >= 4 else n + 1 for n in fine)  # three cells cannot be halved
        return self._on(fine), self._on(coarse)

    def _on(self, cells: Cells) -> JumpProcess:
        given = self.given
        if cells == given.grid.cells:
            return given
        grid = Grid(given.grid.bounds, cells, given.grid.periodic)
        if self.plain:
            shape = given.shape if self.diffusion is None else at_centres(given.shape, cells)
            return JumpProcess(grid, at_centres(given.force, cells), given.sigma, shape)
        try:
            return JumpProcess.of(self.force, grid, given.sigma, self.diffusion)
        except ValueError as error:
            raise ValueError(
                f"{error} That was on {_size(cells)} cells, which check the error. If force or diffusion is known only "
                "at your own cells' centres, pass tolerance=None."
            ) from error


def as_goal(tolerance: float | None) -> float:
    """Check a tolerance, and return the largest error that it accepts."""
    return math.inf if tolerance in (None, math.inf) else positive("tolerance", tolerance)


def refine(
    problems: Sequence[Diffusion],
    attempt: Callable[[list[Diffusion], int], list[Result]],
    tolerance: float | None,
    first: int = 1,
    most_cells: int = MAX_CELLS,
) -> list[Result]:
    """Return a result for each problem, from cells that are split finely enough for its error to be in the tolerance.

    Args:
        problems: On grids of one shape.
        attempt: Solves some of them, with each cell split so many times along each axis: once, or an even number.
        tolerance: With None, the first attempt stands.
        first: How many times the first attempt splits a cell.
        most_cells: The limit for one solve.
    """
    goal = as_goal(tolerance)
    cells = problems[0].given.grid.cells
    finest = max(2 * int((most_cells / math.prod(cells)) ** (1 / len(cells)) / 2), 1)
    factors = dict.fromkeys(range(len(problems)), min(first, finest))
    results = {}
    errors: dict[int, float] = {}  # of each problem's last attempt
    while factors:
        factor = min(factors.values())
        at_once = MAX_CELLS // (math.prod(cells) * factor ** len(cells))
        batch = [index for index in factors if factors[index] == factor][:at_once]
        for index, result in zip(batch, attempt([problems[index] for index in batch], factor), strict=True):
            if result.error <= goal:
                results[index] = result
                del factors[index]
                continue
            given = problems[index].given
            needed = factor * math.sqrt(result.error / (AIM * goal))
            stalled = result.error > errors.get(index, math.inf) / 2 and given.peclet() > 2 * RESOLVED * finest
            if stalled:  # the law of h² has not begun, and would not within the limit
                needed = max(needed, given.peclet() / RESOLVED)
            if stalled or result.error * (factor / finest) ** 2.5 > goal:  # even if it fell faster than that law
                raise OutOfReach(
                    f"At sigma={given.sigma:.3g} the estimated error is {result.error:.2g} on "
                    f"{_size(np.multiply(cells, factor))} cells. To reach tolerance={goal:g} would take about "
                    f"{_size(np.multiply(cells, needed))}, which is past the limit of {most_cells:,} cells. Use a "
                    "smaller box, or a larger sigma or tolerance. With tolerance=None the cells are solved as they are."
                )
            errors[index] = result.error
            factors[index] = min(2 * math.ceil(factor * np.clip(needed / factor, *LEAPS) / 2), finest)
    return [results[index] for index in range(len(problems))]


def _size(cells: Cells | Array) -> str:
    return " × ".join(f"{n:,.0f}" for n in cells)


def at_centres(values: Array, cells: Cells, *, logs: bool = False) -> Array:
    """Interpolate linearly from one grid's centres to those of another on the same box. The grid's axes come first.

    With ``logs``, the values and the result are the logarithms of what is interpolated.
    """
    for axis, (old, new) in enumerate(zip(values.shape, cells, strict=False)):
        if old != new:
            places = (((2 * np.arange(new) + 1) * old - new) / (2 * new)).clip(0, old - 1)
            below = values.take(np.floor(places).astype(int), axis)
            above = values.take(np.ceil(places).astype(int), axis)
            share = _along(np.where(places % 1, places % 1, 0.5), axis, values)  # on a centre, the two are one cell
            if logs:
                values = np.logaddexp(np.log1p(-share) + below, np.log(share) + above)
            else:
                values = (1 - share) * below + share * above
    return values


def cell_means(values: Array, cells: Cells) -> Array:
    """Return the mean, over each cell of another grid on the same box, of values that fill their own cells."""
    for axis, (old, new) in enumerate(zip(values.shape, cells, strict=False)):
        if old != new:
            faces = np.union1d(np.arange(old + 1) * new, np.arange(new + 1) * old)  # of both grids, as whole numbers
            pieces = values.take(faces[:-1] // new, axis) * _along(np.diff(faces) / old, axis, values)
            values = np.add.reduceat(pieces, np.flatnonzero(faces[:-1] % old == 0), axis)
    return values


def _along(line: Array, axis: int, values: Array) -> Array:
    return line.reshape(-1, *[1] * (values.ndim - axis - 1))
