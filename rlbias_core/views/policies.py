"""Pictures for comparing policies: their features, and estimates with intervals."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from rlbias_core._checks import Array
from rlbias_core.statistics import Interval
from rlbias_core.views.style import GREY, INK, colour_of, finish, panels
from rlbias_core.views.text import literal


def feature_maps(rows: Sequence[Mapping[str, Array]], actions: Array) -> Figure:
    """Scatter projections of features, coloured by action, with each axis's absolute correlation.

    Args:
        rows: For each row of panels, its projections ``(N, 2)`` by name.
        actions: The action in each of the N states.
    """
    figure, axes = panels(len(rows[0]), len(rows), height=9.2 / (len(rows[0]) + 0.5), squeeze=False)
    low, high = np.quantile(actions, [0.02, 0.98])
    for line, row in zip(axes, rows, strict=True):
        for ax, (name, points) in zip(line, row.items(), strict=True):
            dots = ax.scatter(*points.T, c=actions, s=3, vmin=low, vmax=high, linewidths=0)
            first, second = np.abs(np.corrcoef(actions, points.T)[0, 1:])
            ax.set_title(f"{literal(name)}\n$r_x$ = {first:.2f}, $r_y$ = {second:.2f}", fontsize=9)
            ax.set(xticks=[], yticks=[])
    figure.supxlabel("first principal component", fontsize=10)
    figure.supylabel("second principal component", fontsize=10)
    figure.colorbar(dots, ax=axes, label="action", shrink=0.8)
    return figure


def draw_intervals(ax: Axes, intervals: Mapping[str, Interval], zero: bool = True, **settings: str) -> None:
    """Draw a row for each estimate, with its interval.

    Args:
        ax: The axes to draw on.
        intervals: By label.
        zero: Whether to draw a line at 0.
        settings: Passed to ``Axes.set``.
    """
    for row, (name, each) in enumerate(intervals.items()):
        ax.plot([each.low, each.high], [row, row], color=colour_of(name, INK), linewidth=2)
        ax.plot(each.mean, row, "o", color=colour_of(name, INK))
    if zero:
        ax.axvline(0, color=GREY, linewidth=0.8)
    ax.set_yticks(range(len(intervals)), list(map(literal, intervals)))
    finish(ax, ylim=(len(intervals) - 0.5, -0.5), **settings)


def draw_estimates(ax: Axes, x: ArrayLike, intervals: Sequence[Interval], colour: str = INK) -> None:
    """Draw estimates against x, as dots with their intervals.

    Args:
        ax: The axes to draw on.
        x: Where each stands.
        intervals: One for each x.
        colour: Of the dots and bars.
    """
    means, lows, highs = np.transpose([(each.mean, each.low, each.high) for each in intervals])
    ax.vlines(x, lows, highs, color=colour, linewidth=1.2)
    ax.plot(x, means, "o", color=colour, markersize=4)
