"""Figures of many forecasts: the zoo's, and those along a run."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from rlbias_core._drawing.style import GREEN, GREY, PURPLE, SERIES, curves, finish, literal, panels
from rlbias_core.diagnose.forecasting import Forecast
from rlbias_core.problems.zoo import HEALTHY, Fates


def zoo_figure(fates: Fates, threshold: float) -> Figure:
    """Draw each measure's ROC curve on the held-out agents, and the predicted and actual times to divergence.

    Args:
        fates: The study's outcomes.
        threshold: The predicted peak of normalised ``|Q|`` above which the forecast raises an alarm.
    """
    figure, (left, right) = panels(2, height=3.7)
    diverged, healthy = (group & fates.in_range & fates.held_out for group in (fates.diverged, fates.healthy))
    for (name, measure), colour in zip(fates.measures.items(), SERIES, strict=False):
        levels = np.append(np.inf, np.sort(measure[diverged | healthy])[::-1])[:, None]
        rates = ((measure[group] >= levels).mean(1) for group in (healthy, diverged))
        left.plot(*rates, color=colour, label=name, linewidth=2.2 if name == "forecast" else 1.3)
    left.plot([0, 1], [0, 1], ":", color=GREY, label="a random guess")
    finish(left, "ROC curves", xlabel="false-positive rate", ylabel="true-positive rate")
    caught = diverged & (fates.measures["forecast"] > threshold)
    actual = fates.first_step_above(HEALTHY)[caught] - fates.schedule["headline"]
    right.scatter(fates["onsets"][caught, 0], actual, s=14, color=PURPLE, alpha=0.6, label="a diverging agent")
    right.plot([30, 3200], [60, 6400], "--", color=GREY, label="twice as long as predicted")
    right.plot([30, 3200], [30, 3200], ":", color=GREY, label="as predicted")
    labels = {"xlabel": "predicted steps until normalised |Q| > 2", "ylabel": "actual steps until normalised |Q| > 2"}
    finish(right, "Time to divergence", xscale="log", yscale="log", **labels)
    return figure


def watched_runs(runs: Mapping[str, Mapping[int, Forecast]]) -> Figure:
    """Draw normalised ``|Q|`` along some training runs, with the look-ahead run of each check.

    Args:
        runs: Each run's forecasts, by step.
    """
    figure, axes = panels(min(len(runs), 2), (len(runs) + 1) // 2, height=2.9, sharey=True, squeeze=False)
    for spare in axes.flat[len(runs) :]:
        spare.remove()
    for ax, (name, run) in zip(axes.flat, runs.items(), strict=False):
        for alarm, colour, verdict in ((False, GREEN, "no alarm"), (True, PURPLE, "alarm")):
            paths = [(step + risk.steps, risk.sizes) for step, risk in run.items() if risk.alarm == alarm]
            for number, path in enumerate(paths):
                ax.plot(*path, color=colour, linewidth=1.2, label=None if number else f"look-ahead run: {verdict}")
        threshold = next(iter(run.values())).threshold
        for level, label, side in ((threshold, "alarm\nthreshold", "bottom"), (1, "value\nbound", "top")):
            ax.axhline(level, color=GREY, linestyle=":" if level == 1 else "--")
            ax.text(1.01, level, label, transform=ax.get_yaxis_transform(), va=side, fontsize=8)
        curves(ax, list(run), {"training run": [risk.sizes[0] for risk in run.values()]}, marker="o")
        finish(ax, literal(name), xlabel="training step", ylabel="normalised |Q|", yscale="log", ylim=(0.01, 100))
    return figure
