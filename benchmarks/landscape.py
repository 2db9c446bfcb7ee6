"""The landscape solver against SciPy's sparse LU, from force to result, on Figure 4's field."""

import warnings
from functools import partial

import numpy as np
from harness import Ratio, best_times, footprint, one_thread, publish
from scipy.sparse.linalg import splu

from rlbias_core.landscape import Grid, LandscapeWarning, first_passage, generator, solve_landscape
from rlbias_core.problems import four_states
from rlbias_core.value import linear_force

BATCH = four_states.batch(1, 1)
FORCE = linear_force(BATCH, four_states.GAMMA)
GRIDS = {cells: four_states.box(BATCH, cells=cells) for cells in (100, 316, 1000)}
COLD = 2.0**-14  # U then spans about 4,000


def ours(cells: int, sigma: float = four_states.SIGMA) -> None:
    with warnings.catch_warnings(action="ignore", category=LandscapeWarning):
        solve_landscape(FORCE, GRIDS[cells], sigma, tolerance=None, device="cpu")


def passage(cells: int, sigma: float = four_states.SIGMA) -> None:
    height = GRIDS[cells].points[..., 1]
    with warnings.catch_warnings(action="ignore", category=LandscapeWarning):
        first_passage(FORCE, GRIDS[cells], sigma, [height < -5.5, height > 3.5], tolerance=None, device="cpu")


def sparse_lu(cells: int) -> None:
    for each in (cells, cells // 2):  # the two solves that an estimate of the error takes
        matrix = generator(FORCE, four_states.box(BATCH, cells=each), four_states.SIGMA)
        splu(matrix[1:, 1:], permc_spec="MMD_AT_PLUS_A").solve(-matrix[1:, [0]].toarray())


def refining() -> None:
    """Time the default tolerance, on problems that need more and more of it."""
    grid = GRIDS[100]
    square = Grid([(-2, 2)] * 2, 100)
    beyond = [grid.points[..., 1] > 3.5]

    def cycle(x: np.ndarray) -> np.ndarray:
        return x * (1 - np.square(x).sum(-1, keepdims=True)) + 3 * x @ np.array([[0, 1], [-1, 0]])

    calls = {
        "Figure 4's landscape": partial(solve_landscape, FORCE, grid, four_states.SIGMA),
        "The same, at σ = 2⁻¹²": partial(solve_landscape, FORCE, grid, 2**-12),
        "A limit cycle, at σ = 0.02": partial(solve_landscape, cycle, square, 0.02),
        "Figure 4's times, from every cell": partial(first_passage, FORCE, grid, four_states.SIGMA, beyond),
        "The same, from one start": partial(first_passage, FORCE, grid, four_states.SIGMA, beyond, starts=[-2, -4]),
    }
    rows = []
    for name, call in calls.items():
        plain, refined = best_times([partial(call, tolerance=None, device="cpu"), partial(call, device="cpu")], 2)
        rows.append([name, f"{plain:.2g} s", f"{refined:.2g} s"])
    publish("refining", ["On 100² cells", "`tolerance=None`", "By default"], rows)


def memory(work: partial) -> str:
    return f"{footprint(work)[1]:.2f} GB"


def main() -> None:
    one_thread()
    warm = []
    cold = []
    for cells, repeats, target in ((100, 30, 0.6), (316, 5, 0.45), (1000, 2, 0.35)):
        works = [partial(each, cells, sigma) for sigma in (four_states.SIGMA, COLD) for each in (ours, passage)]
        *times, theirs = best_times([*works, partial(sparse_lu, cells)], repeats)
        mine, my_passage, wide, wide_passage = times
        ratio = Ratio(mine / theirs, target)
        warm.append([f"{cells}²", f"{mine:.2g} s", f"{theirs:.2g} s", ratio, memory(works[0])])
        warm[-1] += [f"{my_passage:.2g} s", memory(works[1])]
        cold.append([f"{cells}²", f"{wide:.2g} s", Ratio(wide / mine, 3), memory(works[2])])
        cold[-1] += [f"{wide_passage:.2g} s", memory(works[3])]
    shared = ["Memory", "`first_passage`", "Its memory"]
    publish("landscape", ["Cells", "`solve_landscape`", "`splu`", "Ratio", *shared], warm)
    publish("underflow", ["Cells", "`solve_landscape`", "Against σ = 2⁻⁸", *shared], cold)
    refining()


if __name__ == "__main__":
    main()
