"""Figures of the policy studies. A bar or a band is a 95% interval for the mean over seeds."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy.ndimage import uniform_filter1d

from rlbias_core._checks import Array
from rlbias_core._drawing.style import GREY, INK, SERIES, colour_of, finish, literal, panels
from rlbias_core.policy import filled, relative_spread
from rlbias_core.problems.control import return_bounds
from rlbias_core.results import Study
from rlbias_core.statistics import UNBOUNDED, Interval, bootstrap

SMOOTH = 5  # epochs


def draw_runs(ax: Axes, arms: Mapping[str, Array], bounds: tuple[float, float] = UNBOUNDED, **settings: Any) -> None:
    """Draw each arm's mean over its runs, smoothed over five epochs, with its band.

    Args:
        ax: The axes to draw on.
        arms: Each arm's curves, runs × epochs, by label.
        bounds: The least and the most that a curve can reach, where the bands are cut.
        settings: Passed to ``Axes.set``.
    """
    used: list[str] = []
    for (label, runs), fallback in zip(arms.items(), cycle(SERIES)):
        colour = colour_of(label, fallback)
        dashes = ("-", "--", ":")[used.count(colour) % 3]
        band = bootstrap(uniform_filter1d(filled(runs), SMOOTH), bounds=bounds, resamples=500)
        ax.plot(band.mean, dashes, color=colour, label=literal(label), linewidth=1.3)
        ax.fill_between(range(len(band.mean)), band.low, band.high, color=colour, alpha=0.15, linewidth=0)
        used.append(colour)
    finish(ax, **{"xlabel": "epoch", "ylabel": "return"} | settings)


def corrections(study: Study) -> Figure:
    """Draw the ``corrections`` study: a panel for each remedy, on the seeds that all arms share.

    Args:
        study: The results of ``rlbias reproduce corrections``.
    """
    remedies = [arm.removeprefix("biased, ") for arm in study.arms if arm.startswith("biased")]
    figure, axes = panels(3, 3, height=2.3, sharex=True, sharey=True)
    shared = min(map(len, study.seeds.values()))
    for ax, remedy in zip(axes.flat, remedies, strict=True):
        pair = {bias: study[f"{bias}, {remedy}"]["returns"][:shared] for bias in ("biased", "unbiased")}
        draw_runs(ax, pair, return_bounds(study.config[f"biased, {remedy}"]), title=remedy)
        ax.label_outer()
        ax.get_legend().set_visible(ax is axes[0, 0])
    return figure


def controls(study: Study) -> Figure:
    """Draw the plain SGD arms of the ``corrections`` study, grouped by the size of their steps.

    Args:
        study: The results of ``rlbias reproduce corrections``.
    """
    figure, axes = panels(2, sharey=True)
    groups = {
        "Mean weight 1": ("biased", "rescaled", "sampled"),
        "Mean weight that of γᵗ": ("unbiased", "matched"),
    }
    for ax, (title, names) in zip(axes, groups.items(), strict=True):
        returns = {name: study[f"{name}, SGD"]["returns"] for name in names}
        draw_runs(ax, returns, return_bounds(study.config["biased, SGD"]), title=title)
        ax.tick_params(labelleft=True)
    return figure


def off_policy(study: Study) -> Figure:
    """Draw every arm's returns in one panel.

    Args:
        study: The results of ``rlbias reproduce off-policy``.
    """
    figure, ax = panels(height=3.9)
    settings = next(iter(study.config.values()))  # the arms share their task
    draw_runs(ax, {arm: runs["returns"] for arm, runs in study.arms.items()}, return_bounds(settings))
    ax.get_legend().remove()
    figure.legend(fontsize=8, loc="outside lower center", ncols=2, frameon=False)
    return figure


def five_tasks(study: Study) -> Figure:
    """Draw the ``tasks`` study: a row for each task, with its returns, both distances and dis%.

    Args:
        study: The results of ``rlbias reproduce tasks``.
    """
    tasks = list(dict.fromkeys(settings["task"] for settings in study.config.values()))
    figure, axes = panels(3, len(tasks), height=2.1, sharex=True, squeeze=False)
    for (left, middle, right), task in zip(axes, tasks, strict=True):
        prefix = f"{task}: "
        arms = {arm.removeprefix(prefix): runs for arm, runs in study.arms.items() if arm.startswith(prefix)}
        probed = arms["unbiased, SGD"]
        bottom = "epoch" if task == tasks[-1] else ""
        returns = {name: runs["returns"] for name, runs in arms.items()}
        bounds = return_bounds(study.config[f"{prefix}unbiased, SGD"])
        draw_runs(left, returns, bounds, title=literal(task), xlabel=bottom)
        distances = {
            "SGD": probed["plain"],
            "RMSProp + KL": probed["corrected"],
            "sample order": probed["noise"],
        }
        logs = {name: np.log10(distance.clip(1e-12, 1e12)) for name, distance in distances.items()}
        draw_runs(middle, logs, ylabel="log₁₀ EARD", xlabel=bottom)
        draw_runs(
            right,
            {"": relative_spread(probed["corrected"], probed["plain"])},
            ylabel="dis%",
            ylim=(-1, 1),
            xlabel=bottom,
        )
        right.axhline(0, color=GREY, linewidth=0.8)
        left.get_legend().remove()
        middle.get_legend().remove()
    fullest = max(axes[:, 0], key=lambda ax: len(ax.lines))  # a task may have a control of its own
    figure.legend(*fullest.get_legend_handles_labels(), loc="outside upper left", ncols=2, fontsize=8)
    figure.legend(*axes[0, 1].get_legend_handles_labels(), loc="outside upper right", ncols=2, fontsize=8)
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
