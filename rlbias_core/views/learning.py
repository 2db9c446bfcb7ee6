"""Figures of the policy studies. A bar or a band is a 95% confidence interval for the mean over seeds."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, Literal

import numpy as np
import scipy
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from rlbias_core._checks import Array
from rlbias_core._drawing.style import GREEN, GREY, INK, PURPLE, colour_of, finish, literal, panels
from rlbias_core.policy import filled, relative_spread
from rlbias_core.problems.control import return_bounds
from rlbias_core.results import Study
from rlbias_core.statistics import UNBOUNDED, Interval, bootstrap

SMOOTH = 5  # epochs
NEUTRAL = (INK, GREEN, PURPLE, GREY)  # none is a shade of an update's colour
BANDS = "Bands: 95% confidence intervals"


def draw_runs(ax: Axes, arms: Mapping[str, Array], bounds: tuple[float, float] = UNBOUNDED, **settings: Any) -> None:
    """Draw each arm's mean over its runs, smoothed over five epochs, with its band.

    Args:
        ax: The axes to draw on.
        arms: Each arm's curves, runs × epochs, by label.
        bounds: The least and the most that a curve can reach, where the bands are cut.
        settings: Passed to ``Axes.set``.
    """
    used: list[str] = []
    spare = cycle(NEUTRAL)
    for label, runs in arms.items():
        colour = colour_of(label.split(": ")[-1], "") or next(spare)  # a task's name may come first
        dashes = ("-", "--", ":")[used.count(colour) % 3]
        band = bootstrap(scipy.ndimage.uniform_filter1d(filled(runs), SMOOTH), bounds=bounds, resamples=500)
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
    reference = scipy.ndimage.uniform_filter1d(filled(study["biased, SGD"]["returns"][:shared]).mean(0), SMOOTH)
    for ax, remedy in zip(axes.flat, remedies, strict=True):
        ax.plot(reference, ":", color=INK, linewidth=1, label="biased SGD, for reference")
        pair = {bias: study[f"{bias}, {remedy}"]["returns"][:shared] for bias in ("biased", "unbiased")}
        draw_runs(ax, pair, return_bounds(study.config[f"biased, {remedy}"]), title=remedy)
        ax.label_outer()
        ax.get_legend().remove()
    figure.legend(handles=axes[0, 0].lines, loc="outside lower center", ncols=3, title=BANDS, frameon=False)
    return figure


def controls(study: Study) -> Figure:
    """Draw the plain SGD arms of the ``corrections`` study, grouped by their effective learning rate.

    Args:
        study: The results of ``rlbias reproduce corrections``.
    """
    figure, axes = panels(2, sharey=True)
    groups = {
        "Full effective learning rate": ("biased", "rescaled", "sampled"),
        "Lowered by the mean of γᵗ": ("unbiased", "matched"),
    }
    for ax, (title, names) in zip(axes, groups.items(), strict=True):
        returns = {name: study[f"{name}, SGD"]["returns"] for name in names}
        draw_runs(ax, returns, return_bounds(study.config["biased, SGD"]), title=title)
        ax.tick_params(labelleft=True)
    return figure


def off_policy(study: Study) -> Figure:
    """Draw every arm's returns in one panel, each named at the end of its line.

    Args:
        study: The results of ``rlbias reproduce off-policy``.
    """
    figure, ax = panels(height=3.9)
    settings = next(iter(study.config.values()))  # the arms share their task
    draw_runs(ax, {arm: runs["returns"] for arm, runs in study.arms.items()}, return_bounds(settings))
    ax.get_legend().remove()
    for line in ax.lines:
        end = line.get_xydata()[-1]
        ax.annotate(line.get_label(), end, (4, 0), textcoords="offset points", color=line.get_color(), va="center")
    return figure


def five_tasks(study: Study, measure: Literal["returns", "distances", "dis%"] = "returns") -> Figure:
    """Draw one measure of the ``tasks`` study: a key, and then a panel for each task.

    Args:
        study: The results of ``rlbias reproduce tasks``.
        measure: Every arm's returns, the bias spread with and without the remedy, or the contrast of those two.
    """
    tasks = list(dict.fromkeys(settings["task"] for settings in study.config.values()))
    figure, axes = panels(3, len(tasks) // 3 + 1, height=2.4)
    key, *others = axes.flat
    for ax in axes.flat:
        ax.axis("off")
    for ax, task in zip(others, tasks, strict=False):
        _draw_task(ax, study, task, measure)
        ax.set_title(literal(task.removesuffix("-v5")), fontsize=10)
        ax.get_legend().remove()
        ax.axis("on")
    fullest = max(others, key=lambda ax: len(ax.lines))  # a task may have a control of its own
    key.legend(*fullest.get_legend_handles_labels(), loc="center", fontsize=9, title=BANDS, title_fontsize=8)
    return figure


def _draw_task(ax: Axes, study: Study, task: str, measure: str) -> None:
    prefix = f"{task}: "
    arms = {arm.removeprefix(prefix): runs for arm, runs in study.arms.items() if arm.startswith(prefix)}
    probed = arms["unbiased, SGD"]
    if measure == "returns":
        returns = {name: runs["returns"] for name, runs in arms.items()}
        draw_runs(ax, returns, return_bounds(study.config[f"{prefix}unbiased, SGD"]))
    elif measure == "distances":
        plain, remedied, noise = (np.log10(probed[name].clip(1e-12, 1e12)) for name in ("plain", "corrected", "noise"))
        draw_runs(ax, {"dis₂, with SGD": plain, "dis₁, with RMSProp + KL": remedied}, ylabel="log₁₀ EARD")
        control = scipy.ndimage.uniform_filter1d(filled(noise).mean(0), SMOOTH)
        ax.plot(control, ":", color=INK, linewidth=1, label="sample order (no band)")
    elif measure == "dis%":
        contrast = relative_spread(probed["corrected"], probed["plain"])
        draw_runs(ax, {"mean dis% over seeds": contrast}, ylabel="dis%", ylim=(-1, 1))
        ax.axhline(0, color=GREY, linewidth=0.8)
    else:
        raise ValueError(f"measure must be 'returns', 'distances' or 'dis%', not {measure!r}.")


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
