"""The landscape solver against SuperLU and PARDISO, from force to result, on Figure 4's field."""

import warnings
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from harness import Ratio, best_times, footprint, one_thread, publish
from scipy.sparse.linalg import splu

from rlbias_core.landscape import Grid, LandscapeWarning, chains, first_passage, generator, solve_landscape
from rlbias_core.landscape.process import JumpProcess
from rlbias_core.problems import four_states
from rlbias_core.value import linear_force

BATCH = four_states.batch(1, 1)
FORCE = linear_force(BATCH, four_states.GAMMA)
GRIDS = {cells: four_states.box(BATCH, cells=cells) for cells in (100, 316, 1000)}


def ours(cells: int, sigma: float = four_states.SIGMA) -> None:
    with warnings.catch_warnings(action="ignore", category=LandscapeWarning):
        solve_landscape(FORCE, GRIDS[cells], sigma, tolerance=None, device="cpu")


def on_two_threads(cells: int) -> None:
    torch.set_num_threads(2)
    ours(cells)
    torch.set_num_threads(1)


def density_alone(cells: int) -> np.ndarray:
    logs = chains.log_stationary([JumpProcess.of(FORCE, GRIDS[cells], four_states.SIGMA)], "cpu").ravel()
    return np.exp(logs - logs.max())


def theirs(solver: str, cells: int) -> np.ndarray:
    """Fix the density in the middle of the box, where it is not tiny, and solve for the other cells'."""
    matrix = generator(FORCE, GRIDS[cells], four_states.SIGMA)
    middle = cells * (cells // 2) + cells // 2
    others = np.delete(np.arange(cells**2), middle)
    rows = matrix[others]
    system, right = rows[:, others], -rows[:, [middle]].toarray()
    if solver == "splu":
        return np.insert(splu(system, permc_spec="MMD_AT_PLUS_A").solve(right), middle, 1)
    from pypardiso import ps

    solution = ps.solve(system.tocsr(), right)
    ps.free_memory(everything=True)
    return np.insert(solution, middle, 1)


def against_peers() -> None:
    solvers = ["splu", "PARDISO"] if find_spec("pypardiso") else ["splu"]
    rows = []
    for cells, repeats in ((100, 30), (316, 10), (1000, 4)):
        for solver in solvers:
            expected = theirs(solver, cells)
            np.testing.assert_allclose(density_alone(cells), expected / expected.max(), atol=1e-6)
        works = [partial(work, cells) for work in (ours, density_alone, on_two_threads)]
        whole, alone, two, *peers = best_times([*works, *(partial(theirs, each, cells) for each in solvers)], repeats)
        targets = (0.5, 0.5) if cells == 100 else (0.3, 0.2)
        rows.append([f"{cells}²", *(f"{each:.2g} s" for each in (*peers, whole))])
        rows[-1] += [Ratio(whole / min(peers), targets[0]), Ratio(alone / min(peers), targets[1])]
        rows[-1] += [Ratio(two / whole, 0.65 if cells == 1000 else 1.05), f"{footprint(works[0])[1]:.2f} GB"]
    ratios = ["Against the faster", "The density alone", "Two threads against one"]
    publish("landscape", ["Cells", *solvers, "`solve_landscape`", *ratios, "Memory"], rows)


def variants() -> None:
    """Time harder problems, as they are and refined."""
    square = Grid([(-2, 2)] * 2, 100)

    def cycle(x: np.ndarray) -> np.ndarray:
        return x * (1 - np.square(x).sum(-1, keepdims=True)) + 3 * x @ np.array([[0, 1], [-1, 0]])

    def passage(grid: Grid, **options: object) -> None:
        first_passage(FORCE, grid, four_states.SIGMA, [grid.points[..., 1] > 3.5], **options)

    calls = {
        "Figure 4's landscape, at σ = 2⁻¹², which underflows": (
            partial(solve_landscape, FORCE, sigma=2**-12),
            GRIDS[100],
        ),
        "A limit cycle, at σ = 0.02": (partial(solve_landscape, cycle, sigma=0.02), square),
        "Figure 4's first-passage times": (passage, GRIDS[100]),
    }
    rows = []
    for name, (call, grid) in calls.items():
        plain = [partial(call, each, tolerance=None, device="cpu") for each in (grid, Grid(grid.bounds, 1000))]
        times = best_times([*plain, partial(call, grid, device="cpu")], 2)
        rows.append([name, *(f"{each:.2g} s" for each in times)])
    publish("refining", ["Problem", "100² cells", "1000² cells", "100², refined to the default tolerance"], rows)


def main() -> None:
    one_thread()
    warnings.simplefilter("ignore", LandscapeWarning)
    against_peers()
    variants()


if __name__ == "__main__":
    main()
