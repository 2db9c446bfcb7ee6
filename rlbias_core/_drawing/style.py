"""One visual language, from the colour-blind-safe palette of Okabe and Ito."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from rlbias_core._checks import Array
from rlbias_core.landscape import Grid

VERMILION = "#D55E00"
BLUE = "#0072B2"
GREEN = "#009E73"
ORANGE = "#E69F00"
SKY = "#56B4E9"
PURPLE = "#CC79A7"
YELLOW = "#F0E442"
INK = "#222222"
GREY = "#888888"
UPDATE = {"residual": VERMILION, "semi": BLUE}
UPDATE_NAME = {"residual": "residual gradient", "semi": "semi-gradient"}
SOLUTION = (YELLOW, GREEN)  # θ_π1 and θ_π2. Neither is a shade of an update's colour.
SERIES = (INK, GREEN, PURPLE, ORANGE, SKY, GREY)
# A curve whose label starts with one of these words always has that colour.
RESERVED = UPDATE | {"biased": BLUE, "unbiased": VERMILION}
THETA = ("θ(a₁)", "θ(a₂)")
SHADES = ListedColormap(colormaps["bone"](np.linspace(0.66, 1.0, 256)))
ARROWS = {"force": INK, "gradient": GREEN, "flux": PURPLE}


def panels(columns: int = 1, rows: int = 1, height: float = 3.3, **shared: Any) -> tuple[Figure, Any]:
    """Return a figure as wide as the page, and its axes. It is not registered with pyplot.

    Args:
        columns: Axes across.
        rows: Axes down.
        height: Of one row, in inches.
        shared: Passed to ``Figure.subplots``.
    """
    # One panel, or one of two, fits a phone at a pixel a point. Type of 8 points can then be read.
    figure = Figure(figsize=(8.4 if columns > 1 else 4.9, height * rows), layout="constrained")
    axes = figure.subplots(rows, columns, **shared)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=9)
    return figure, axes


def colour_of(label: str, fallback: str) -> str:
    """Return the colour reserved for a label, or the fallback.

    Args:
        label: A curve's name.
        fallback: The colour for any other label.
    """
    return next((colour for word, colour in RESERVED.items() if label.startswith(word)), fallback)


def legend(ax: Axes, **options: Any) -> None:
    """Add a legend of the labelled marks, if there are any.

    Args:
        ax: The axes to draw on.
        options: Passed to ``Axes.legend``.
    """
    if ax.get_legend_handles_labels()[0]:
        ax.legend(**{"fontsize": 8, "framealpha": 0.85} | options)


def finish(ax: Axes, title: str = "", **settings: Any) -> None:
    """Add the title and legend.

    Args:
        ax: The axes to draw on.
        title: Shown above the axes.
        settings: Passed to ``Axes.set``.
    """
    ax.set(**settings)
    if title:
        ax.set_title(title, fontsize=10)
    legend(ax)


def curves(
    ax: Axes,
    x: ArrayLike,
    lines: Mapping[str, ArrayLike],
    *,
    dashed: Mapping[str, ArrayLike] | None = None,
    marker: str = "",
    **settings: Any,
) -> None:
    """Draw labelled lines against x, and dashed lines of reference.

    Args:
        ax: The axes to draw on.
        x: Shared by all the lines.
        lines: Each line's y, by label.
        dashed: The same, for grey lines of reference.
        marker: Matplotlib's marker for each point.
        settings: Passed to ``finish``.
    """
    for (label, y), colour in zip(lines.items(), cycle(SERIES)):
        ax.plot(x, y, color=colour_of(label, colour), label=literal(label), marker=marker, markersize=4, linewidth=1.6)
    for (label, y), style in zip((dashed or {}).items(), cycle(("--", ":", "-."))):
        ax.plot(x, y, style, color=GREY, label=literal(label), linewidth=1.4)
    finish(ax, **settings)


def literal(name: object) -> str:
    """Return what makes Matplotlib draw this very name, in a title, at a tick or in a legend.

    Args:
        name: That of an arm, a line or an action.
    """
    text = str(name).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def draw_field(
    ax: Axes,
    grid: Grid,
    values: Array,
    title: str = "",
    labels: Sequence[str] = THETA,
    high: float | None = None,
    saddle: bool = False,
) -> None:
    """Draw labelled contours of a field on a 2-D grid. Dark is low, and levels crowd near the minimum.

    Args:
        ax: The axes to draw on.
        grid: The cells.
        values: One for each cell.
        title: Shown above the axes.
        labels: The names of the two axes.
        high: The top of the scale, so that several fields can share one; by default, this field's maximum.
        saddle: Whether the field has a saddle. The levels then crowd near that, and the contour through it is bold.
    """
    low = values.min()
    high = values.max() if high is None else high
    high = high if high > low else low + 1.0
    inner = _crowded(low, high, 13)
    if saddle:
        height = _saddle_height(values)
        inner = _crowded(height, low, 5) + _crowded(height, high, 6)
        ax.contour(*grid.axes, values.T, [height], colors=INK, linewidths=1.3, linestyles="solid", zorder=2.2)
    levels = np.unique([low, *inner, high])
    ax.contourf(*grid.axes, values.T, levels, colors=SHADES(np.linspace(0, 1, len(levels) - 1)))
    lines = ax.contour(*grid.axes, values.T, levels[1:-1], colors="#555555", linewidths=0.5)
    ax.clabel(lines, levels[1:-1][1::2], fontsize=8, fmt="%g", colors="black")
    finish(ax, title, xlim=grid.bounds[0], ylim=grid.bounds[1], xlabel=labels[0], ylabel=labels[1], box_aspect=1)


def _crowded(start: float, end: float, count: int) -> list[float]:
    """Return round levels strictly between two, spaced ever more widely."""
    levels = (float(f"{level:.2g}") for level in start + (end - start) * np.linspace(0, 1, count + 2)[1:-1] ** 2.5)
    return [level for level in levels if min(start, end) < level < max(start, end)]


def _saddle_height(values: Array) -> float:
    """Return the value of the most level cell among those that curve up one way and down the other."""
    slopes = np.gradient(values)
    (xx, xy), (_, yy) = (np.gradient(slope) for slope in slopes)
    steepness = np.where(xx * yy < xy**2, np.hypot(*slopes), np.inf)
    return float(values.flat[steepness.argmin()])


def label_at(ax: Axes, place: ArrayLike, text: str, offset: tuple[float, float] = (0, 0), colour: str = INK) -> None:
    """Write a name beside a mark, on a pale ground so that it can be read over lines.

    Args:
        ax: The axes to draw on.
        place: The mark's position.
        text: Its name.
        offset: From the mark to the middle of the name, in points.
        colour: Of the name.
    """
    x, y = np.asarray(place)
    ground = {"fc": "white", "ec": "none", "alpha": 0.95, "pad": 1}
    style = {"ha": "center", "va": "center", "fontsize": 9, "color": colour, "bbox": ground, "zorder": 6}
    ax.annotate(text, (x, y), offset, textcoords="offset points", **style).set_in_layout(False)  # type: ignore[arg-type]


def draw_streamlines(ax: Axes, grid: Grid, field: Array, colour: str = BLUE) -> None:
    """Draw the curves that follow a vector field, which show its direction however weak it is.

    Args:
        ax: The axes to draw on.
        grid: The cells.
        field: Shape ``(*cells, 2)``.
        colour: Of the curves.
    """
    x, y = grid.axes
    right, up = field.T
    ax.streamplot(x, y, right, up, color=colour, density=0.7, linewidth=0.7, arrowsize=0.8, zorder=2.5)


def draw_arrows(ax: Axes, grid: Grid, fields: Mapping[str, Array], across: int = 9) -> None:
    """Draw vector fields as arrows, all to one scale.

    Args:
        ax: The axes to draw on.
        grid: The cells.
        fields: Any of ``"force"``, ``"gradient"`` and ``"flux"``, each of shape ``(*cells, 2)``.
        across: About how many arrows to draw along an axis.
    """
    strides = [max(n // across, 1) for n in grid.cells]
    pick = tuple(slice(stride // 2, None, stride) for stride in strides)
    longest = max(np.linalg.norm(field[pick], axis=-1).max() for field in fields.values())
    if not longest:
        longest = 1.0
    scale = longest * across / (1.5 * np.ptp(grid.bounds[0]))
    for name, field in fields.items():
        arrows = (*grid.points[pick].T, *field[pick].T)
        ax.quiver(*arrows, color=ARROWS[name], angles="xy", scale_units="xy", scale=scale, width=0.005, zorder=3)
        ax.plot([], [], color=ARROWS[name], label=name)
    legend(ax, loc="lower right")
