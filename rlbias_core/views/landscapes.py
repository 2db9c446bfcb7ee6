"""Contour maps of losses and landscapes, with solutions, arrows and paths on top."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from rlbias_core._checks import Array
from rlbias_core._drawing.style import (
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    SHADES,
    SKY,
    SOLUTION,
    THETA,
    UPDATE,
    UPDATE_NAME,
    draw_field,
    draw_streamlines,
    finish,
    label_at,
    legend,
    literal,
    panels,
)
from rlbias_core.landscape import Grid, Landscape, solve_landscape
from rlbias_core.mdp import Transitions
from rlbias_core.problems import four_states
from rlbias_core.value import fixed_points, linear_force, linear_loss, trajectories
from rlbias_core.value.linear import LinearProblem

STREAMLINE_STEPS = 200  # across the box


def plane_problem(batch: Transitions, gamma: float) -> LinearProblem:
    """Check that a batch has two parameters, so that they can be drawn.

    Args:
        batch: The transitions.
        gamma: The discount.
    """
    problem = LinearProblem.of(batch, gamma)
    if problem.shape != (2, 1):
        raise ValueError(
            "batch must have 2 actions and 1 feature to be drawn, but has {} and {}. For more, "
            "diagnose_q draws a plane through the parameters.".format(*problem.shape)
        )
    return problem


def plane_rate(problem: LinearProblem) -> float:
    """Return the learning rate of Yin et al., 0.1, or a smaller one if features this large would make the steps coarse.

    Args:
        problem: As ``plane_problem`` returns it.
    """
    size = problem.batch.weights @ (np.abs(problem.features) + np.abs(problem.successor))[:, 0] ** 2
    return 0.1 / max(1.0, 10 * float(size))


def draw_chances(ax: Axes, grid: Grid, chances: Array, title: str = "") -> None:
    """Draw labelled contours of a probability over the plane of two parameters. Dark is likely.

    Args:
        ax: The axes to draw on.
        grid: The cells.
        chances: One for each cell, from 0 to 1.
        title: Shown above the axes.
    """
    levels = [0.01, 0.1, 0.5, 0.9, 0.99]
    ax.contourf(*grid.axes, chances.T, [-1, *levels, 2], colors=SHADES(np.linspace(1, 0, len(levels) + 1)))
    lines = ax.contour(*grid.axes, chances.T, levels, colors="#555555", linewidths=0.5)
    ax.clabel(lines, fontsize=8, fmt="%g", colors="black")
    finish(ax, title, xlim=grid.bounds[0], ylim=grid.bounds[1], xlabel=THETA[0], ylabel=THETA[1], box_aspect=1)


def draw_solutions(ax: Axes, batch: Transitions, gamma: float, *, kinds: bool = True) -> None:
    """Mark the policy boundary and the fixed points of a problem with two parameters.

    Args:
        ax: The axes to draw on.
        batch: A batch with one feature and two actions.
        gamma: The discount.
        kinds: Whether their labels say which are stable.
    """
    ax.axline((0, 0), slope=1, color=INK, linestyle=":", linewidth=1)
    for point in fixed_points(batch, gamma):
        side = int(point.theta[1] > point.theta[0])
        label = rf"$\theta_{{\pi_{side + 1}}}$" + (f", {point.kind}" if kinds else "")
        ax.plot(*point.theta, "*", markersize=14, color=SOLUTION[side], mec=INK, mew=0.7, zorder=5)
        inwards = np.sign(np.mean(ax.get_xlim()) - point.theta[0])
        label_at(ax, point.theta, label, (inwards * (30 if kinds else 12), 15))


def draw_loss(ax: Axes, batch: Transitions, gamma: float, grid: Grid, title: str = "Bellman loss L") -> None:
    """Draw the Bellman loss, with its solutions.

    Args:
        ax: The axes to draw on.
        batch: A batch with one feature and two actions.
        gamma: The discount.
        grid: Gives the bounds.
        title: Shown above the axes.
    """
    fine = Grid(grid.bounds, 300)  # the contours have corners at the policy boundary
    draw_field(ax, fine, linear_loss(batch, gamma)(fine.points), title)
    draw_solutions(ax, batch, gamma, kinds=False)


def draw_potential(
    ax: Axes, land: Landscape, batch: Transitions, gamma: float, title: str = "Effective landscape U"
) -> None:
    """Draw the semi-gradient's landscape, with its fixed points and their kinds.

    Args:
        ax: The axes to draw on.
        land: The solved landscape.
        batch: The batch behind it.
        gamma: The discount.
        title: Shown above the axes.
    """
    saddle = any(_inside(land.grid, point) for point in _saddles(batch, gamma))
    draw_field(ax, land.grid, land.potential, title, saddle=saddle)
    draw_solutions(ax, batch, gamma)


def draw_flow(ax: Axes, batch: Transitions, gamma: float, grid: Grid, title: str = "Phase portrait") -> None:
    """Draw the semi-gradient's streamlines, with the separatrix that leads into each saddle and the paths out of it.

    Args:
        ax: The axes to draw on.
        batch: A batch with one feature and two actions.
        gamma: The discount.
        grid: Gives the bounds.
        title: Shown above the axes.
    """
    draw_streamlines(ax, grid, linear_force(batch, gamma)(grid.points))
    draw_manifold(ax, batch, gamma, grid, stable=True)
    draw_manifold(ax, batch, gamma, grid, stable=False)
    finish(ax, title, xlim=grid.bounds[0], ylim=grid.bounds[1], xlabel=THETA[0], ylabel=THETA[1], box_aspect=1)
    draw_solutions(ax, batch, gamma)


def draw_manifold(ax: Axes, batch: Transitions, gamma: float, grid: Grid, *, stable: bool) -> None:
    """Draw the curve that leads into each saddle of the semi-gradient, or the one that leads out.

    Args:
        ax: The axes to draw on.
        batch: A batch with one feature and two actions.
        gamma: The discount.
        grid: Gives the bounds.
        stable: Whether to draw the stable manifold, which is the separatrix, or the unstable one.
    """
    name, colour, style = ("separatrix", INK, "--") if stable else ("unstable manifold", UPDATE["semi"], "-")
    sign = -1 if stable else 1  # of the eigenvalue, and of time
    force = linear_force(batch, gamma)
    width = np.ptp(grid.bounds, axis=1).max()
    for saddle in _saddles(batch, gamma):
        eigenvalues, directions = np.linalg.eig(force(saddle + 1e-6 * width * np.eye(2)).T)
        starts = saddle + 1e-3 * width * np.outer([1, -1], directions[:, np.argmax(sign * eigenvalues)])
        arms = [_streamline(force, grid, start, sign * width / STREAMLINE_STEPS) for start in starts]
        for arm in arms:
            ax.plot(*arm.T, style, color=colour, linewidth=2, zorder=3)
        longer = max(arms, key=len)
        label_at(ax, longer[len(longer) // 2], name, (0, -9), colour)


def _saddles(batch: Transitions, gamma: float) -> list[Array]:
    return [point.theta for point in fixed_points(batch, gamma) if point.kind == "saddle"]


def _inside(grid: Grid, points: Array) -> Array:
    low, high = np.transpose(grid.bounds)
    return np.all((low < points) & (points < high), axis=-1)


def _streamline(force: Callable[[Array], Array], grid: Grid, start: Array, step: float) -> Array:
    """Follow a force, or go against it with a negative step, until a wall or a fixed point."""
    path = [start]
    previous = force(start)
    for _ in range(4 * STREAMLINE_STEPS):
        direction = force(path[-1])
        if not _inside(grid, path[-1]) or direction @ previous <= 0:
            break
        previous = direction
        path.append(path[-1] + step * direction / np.linalg.norm(direction))
    return np.array(path)


def draw_paths(ax: Axes, paths: Array, method: str) -> None:
    """Draw paths in their update's colour, with a dot at each start.

    Args:
        ax: The axes to draw on.
        paths: Shape ``(..., T, 2)``.
        method: ``"semi"`` or ``"residual"``.
    """
    for index, path in enumerate(paths.reshape(-1, *paths.shape[-2:])):
        ax.plot(*path.T, color=UPDATE[method], linewidth=2, label=None if index else UPDATE_NAME[method], zorder=4)
        ax.plot(*path[0], "o", color=UPDATE[method], mec="white", zorder=4)
    legend(ax, loc="lower right")


def draw_regions(ax: Axes, grid: Grid, names: Array, **settings: Any) -> None:
    """Colour each cell of a grid by its name, with a legend.

    Args:
        ax: The axes to draw on.
        grid: The cells.
        names: One for each cell, of up to six kinds.
        settings: Passed to ``Axes.set``.
    """
    kinds, index = np.unique(names, return_inverse=True)
    colours = [GREEN, PURPLE, GREY, ORANGE, SKY, INK][: len(kinds)]
    image = index.reshape(grid.cells).T
    ax.pcolormesh(*grid.axes, image, cmap=ListedColormap(colours), vmin=-0.5, vmax=len(kinds) - 0.5, alpha=0.55)
    for kind, colour in zip(kinds, colours, strict=True):
        ax.plot([], [], "s", color=colour, alpha=0.55, label=literal(kind))
    ax.set(xlim=grid.bounds[0], ylim=grid.bounds[1], box_aspect=1)
    finish(ax, **settings)


def loss_and_landscape(
    batches: Mapping[str, Transitions], gamma: float, lands: Sequence[Landscape]
) -> tuple[Figure, Any]:
    """Draw a row for each named batch: its loss beside its effective landscape.

    Args:
        batches: By name, each with one feature and two actions.
        gamma: The discount.
        lands: The landscape of each batch, in order.
    """
    figure, axes = panels(2, len(batches), height=3.9, squeeze=False)
    for (left, right), (name, batch), land in zip(axes, batches.items(), lands, strict=True):
        draw_loss(left, batch, gamma, land.grid, f"{name}: Bellman loss L")
        draw_potential(right, land, batch, gamma, f"{name}: effective landscape U")
    return figure, axes


def two_updates(batch: Transitions, gamma: float, starts: Sequence[tuple[float, float]] = ((-4, 1), (2, 0))) -> Figure:
    """Draw each update's paths on its own landscape, for a problem with two parameters.

    Args:
        batch: A batch with one feature and two actions.
        gamma: The discount.
        starts: Where the paths begin.
    """
    lr = plane_rate(plane_problem(batch, gamma))
    land = solve_landscape(linear_force(batch, gamma), four_states.box(batch, gamma), four_states.SIGMA)
    figure, (left, right) = panels(2, height=4.1)
    draw_loss(left, batch, gamma, land.grid, "Residual gradient: the Bellman loss")
    draw_potential(right, land, batch, gamma, "Semi-gradient: the effective landscape")
    methods: tuple[Literal["residual", "semi"], ...] = ("residual", "semi")
    for ax, method in zip((left, right), methods, strict=True):
        paths = trajectories(batch, gamma, starts, steps=50_000, lr=lr, method=method, every=50)
        draw_paths(ax, paths.theta, method)
    return figure
