"""Figures of many forecasts: the zoo's, and those along a run."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from rlbias_core._drawing.style import GREEN, GREY, PURPLE, SERIES, curves, finish, literal, panels
from rlbias_core.diagnose.forecasting import Forecast
from rlbias_core.problems.zoo import HEALTHY, Fates


def zoo_figure(fates: Fates, threshold: float) -> Figure:
    """Draw each measure's ROC curve on the held-out agents, and how soon each that was caught left its range.

    Args:
        fates: The study.
        threshold: The forecast's.
    """
    figure, (left, right) = panels(2, height=3.7)
    diverged, healthy = (fate & fates.in_range & fates.held_out for fate in (fates.diverged, fates.healthy))
    for (name, measure), colour in zip(fates.measures.items(), SERIES, strict=False):
        levels = np.append(np.inf, np.sort(measure[diverged | healthy])[::-1])[:, None]
        false_alarms, hits = ((measure[fate] >= levels).mean(1) for fate in (healthy, diverged))
        left.plot(false_alarms, hits, color=colour, label=name, linewidth=2.2 if name == "forecast" else 1.3)
    left.plot([0, 1], [0, 1], ":", color=GREY, label="chance")
    finish(left, "Every threshold of each measure", xlabel="false alarms", ylabel="hits")
    caught = diverged & (fates.measures["forecast"] > threshold)
    real = fates.first_step_above(HEALTHY)[caught] - fates.schedule["headline"]
    right.scatter(fates["onsets"][caught, 0], real, s=14, color=PURPLE, alpha=0.6, label="a diverging agent")
    right.plot([30, 3200], [30, 3200], ":", color=GREY, label="on time")
    labels = {"xlabel": "forecast", "ylabel": "in the real run"}
    finish(right, "Steps until the values pass twice their range", xscale="log", yscale="log", **labels)
    return figure


def watched_runs(runs: Mapping[str, Mapping[int, Forecast]]) -> Figure:
    """Draw the size of the values along some runs, and what each look foresaw.

    Args:
        runs: Each run's forecasts, by step.
    """
    figure, axes = panels(min(len(runs), 2), (len(runs) + 1) // 2, height=2.9, sharey=True, squeeze=False)
    for spare in axes.flat[len(runs) :]:
        spare.remove()
    for ax, (name, run) in zip(axes.flat, runs.items(), strict=False):
        for alarm, colour, label in ((False, GREEN, "ahead: no alarm"), (True, PURPLE, "ahead: alarm")):
            paths = [(step + risk.steps, risk.sizes) for step, risk in run.items() if risk.alarm == alarm]
            for number, path in enumerate(paths):
                ax.plot(*path, color=colour, linewidth=1.2, label=None if number else label)
        real = {"the real run": [risk.sizes[0] for risk in run.values()]}
        ax.axhline(next(iter(run.values())).threshold, color=GREY, linestyle="--", label="threshold")
        ax.axhline(1, color=GREY, linestyle=":", label="edge of the range")
        curves(ax, list(run), real, marker="o", title=literal(name), xlabel="step", yscale="log", ylim=(0.01, 100))
        ax.set_ylabel("size: largest |Q| ÷ range")
    return figure
