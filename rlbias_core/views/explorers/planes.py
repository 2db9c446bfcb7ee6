"""Explorers of the linear model's plane of two parameters."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlbias_core._checks import as_array
from rlbias_core._drawing.notebook import show
from rlbias_core._drawing.style import ARROWS, UPDATE_NAME, curves, panels
from rlbias_core.landscape import Grid, Landscape, LandscapeWarning, first_passage, solve_landscapes
from rlbias_core.mdp import Transitions
from rlbias_core.problems import four_states, sampled
from rlbias_core.value import fixed_points, linear_force
from rlbias_core.value.linear import LinearProblem
from rlbias_core.views.explorers.page import Explorer, rounded
from rlbias_core.views.landscapes import draw_flow, draw_potential, plane_problem, plane_rate, two_updates

PROBES = np.s_[5::11, 5::11]  # the cells that get an arrow
LEARNING_RATES = (2, 4, 8, 16)
REWARD_NOISES = (0.2, 0.3, 0.4, 0.5, 0.6)
EXIT = 7.0  # a run has escaped once θ(a₂) is above this
GRID = Grid([(-16, 16), (-20, 8)], cells=(96, 112))


def _solve(batch: Transitions, gamma: float, grids: Grid | list[Grid], sigmas: Any) -> list[Landscape]:
    with warnings.catch_warnings(action="ignore", category=LandscapeWarning):  # the explorer speaks of the walls
        return solve_landscapes(linear_force(batch, gamma), grids, sigmas)


def _surface(land: Landscape) -> dict[str, Any]:
    """Return the potential, averaged over blocks of 2 × 2 cells, and the mass that is pressed against a wall."""
    blocks = land.potential.reshape(land.grid.cells[0] // 2, 2, -1, 2).mean((1, 3))
    return {"potential": rounded(blocks), "held": land.held_mass, "heldByAWall": land.held_by_a_wall}


def script_points(batch: Transitions, gamma: float) -> list[dict[str, Any]]:
    """Return a batch's solutions as linear.js draws them.

    Args:
        batch: With one feature and two actions.
        gamma: The discount.
    """
    points = fixed_points(batch, gamma)
    return [
        {"theta": point.theta, "kind": point.kind, "side": int(point.theta[1] > point.theta[0])} for point in points
    ]


def script_rows(problem: LinearProblem) -> list[dict[str, Any]]:
    """Return a batch's transitions as linear.js takes them.

    Args:
        problem: With one feature and two actions.
    """
    batch = problem.batch
    names = ("feature", "successor", "action", "reward", "weight")
    columns = (problem.features[:, 0], problem.successor[:, 0], batch.actions, batch.rewards, batch.weights)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def landscape_explorer(
    batches: Mapping[str, Transitions] | None = None,
    gamma: float = four_states.GAMMA,
    sigmas: Sequence[float] = (2**-10, 2**-8, 2**-6, 2**-4),
) -> Explorer:
    """Compare the loss with the effective landscape, and start both updates from any point.

    Args:
        batches: Named batches with one feature and two actions; by default the nine of Yin et al.
        gamma: The discount.
        sigmas: The noise levels on offer. Each landscape is solved here, in the box of Yin et al.
    """
    if batches is None:
        batches = {
            f"{four_states.name(k)}, Yin et al.'s Fig. {k}": four_states.batch(*pair)
            for k, pair in four_states.FIGURES.items()
        }
    if not isinstance(batches, Mapping) or not batches:
        raise ValueError("batches must be a dictionary from a name to a Transitions, with at least one entry.")
    levels = np.unique(as_array("sigmas", sigmas))
    entries = []
    for name, batch in batches.items():
        problem = plane_problem(batch, gamma)
        grid = four_states.box(batch, gamma)
        lands = [
            _surface(land) | {part: rounded(getattr(land, part)[PROBES].reshape(-1, 2), 3) for part in ARROWS}
            for land in _solve(batch, gamma, grid, levels)
        ]
        entries.append(
            {
                "name": str(name),
                "rows": script_rows(problem),
                "bounds": grid.bounds,
                "points": script_points(batch, gamma),
                "lands": lands,
                "probes": rounded(grid.points[PROBES].reshape(-1, 2)),
                "run": {"steps": 50_000, "lr": plane_rate(problem), "every": 25},
            }
        )
    with warnings.catch_warnings(action="ignore", category=LandscapeWarning):
        figure = two_updates(next(iter(batches.values())), gamma)
    still = show(figure, "The Bellman loss beside the effective landscape, with the paths of both updates.")
    return Explorer(("linear.js", "landscape.js"), {"batches": entries, "sigmas": levels, "names": UPDATE_NAME}, still)


def saddle_explorer() -> Explorer:
    """Move γ and the features of the four-state example, and watch its solutions."""
    batches = [
        {"name": four_states.name(k), "moves": [(s - 1, four_states.SUCCESSOR[s][a] - 1) for a, s in enumerate(pair)]}
        for k, pair in four_states.FIGURES.items()
    ]
    batch = four_states.batch()
    gamma = four_states.GAMMA
    figure, ax = panels(height=4.2)
    draw_flow(ax, batch, gamma, Grid([(-10, 10)] * 2, 50))
    data = {"batches": batches, "features": four_states.FEATURES, "reward": four_states.REWARD, "gamma": gamma}
    return Explorer(
        ("linear.js", "saddle.js"), data, show(figure, "A phase portrait, with a saddle and a stable solution.")
    )


def wall_explorer() -> Explorer:
    """Widen the box around Figure 4 of Yin et al., and watch the probability mass leave the stable solution."""
    batch = four_states.batch()
    gamma = four_states.GAMMA
    widths = np.arange(8, 18.5, 0.5).tolist()
    lands = _solve(batch, gamma, [four_states.box(batch, gamma, width, 120) for width in widths], four_states.SIGMA)
    saddle = fixed_points(batch, gamma)[1].theta
    boxes = []
    for width, land in zip(widths, lands, strict=True):
        points = land.grid.points
        beyond = land.density[points[..., 1] > saddle[1]].sum() * land.grid.cell_volume
        centre = np.tensordot(land.density, points) * land.grid.cell_volume
        boxes.append(_surface(land) | {"width": width, "bounds": land.grid.bounds, "beyond": beyond, "centre": centre})
    figure, axes = panels(2, height=4.2)
    for ax, width in zip(axes, (9.5, 16), strict=True):
        draw_potential(ax, lands[widths.index(width)], batch, gamma, f"U in a box {width} wide")
    alt = "In Yin et al.'s box, U is lowest at the stable solution. In a wider box it is lowest at the top wall."
    return Explorer(
        ("linear.js", "wall.js"), {"boxes": boxes, "points": script_points(batch, gamma)}, show(figure, alt)
    )


def escape_explorer() -> Explorer:
    """Set the learning rate and the reward noise, and compare SGD runs with the predicted mean first-passage time."""
    batch = four_states.batch()
    gamma = four_states.GAMMA
    start = fixed_points(batch, gamma)[0].theta

    def mean_steps(lr: float, noise: float) -> float:
        learner = sampled.SampledQ(batch, gamma, lr, noise)
        escaped = GRID.points[..., 1] > EXIT
        passage = first_passage(learner.force, GRID, lr, [escaped], diffusion=learner.diffusion, starts=start)
        return float(np.exp(passage.log_time[GRID.cell_of(start)]) / lr)

    predicted = np.array([[mean_steps(lr, noise) for noise in REWARD_NOISES] for lr in LEARNING_RATES])
    figure, ax = panels()
    lines = {f"learning rate {lr}": steps for lr, steps in zip(LEARNING_RATES, predicted, strict=True)}
    curves(
        ax,
        REWARD_NOISES,
        lines,
        marker="o",
        xlabel="reward noise",
        ylabel="mean first-passage time, in steps",
        yscale="log",
    )
    ax.set_title("Predicted times. The long ones are extrapolations", fontsize=10)
    data = {
        "rows": script_rows(LinearProblem.of(batch, gamma)),
        "points": script_points(batch, gamma),
        "start": start,
        "exit": EXIT,
        "learningRates": LEARNING_RATES,
        "noises": REWARD_NOISES,
        "predicted": rounded(predicted),
    }
    alt = "The predicted time to escape falls by many powers of ten as the learning rate or the reward noise grows."
    return Explorer(("linear.js", "escape.js"), data, show(figure, alt))
