"""Figures of many forecasts: the zoo's, and those along a run."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from rlbias_core._drawing.style import GREY, PURPLE, SERIES, curves, finish, panels
from rlbias_core.diagnose.forecasting import Forecast
from rlbias_core.problems.zoo import Fates


def zoo_figure(fates: Fates, threshold: float) -> Figure:
    """Draw each measure's ROC curve on the held-out tasks, and each diverging agent's score against its time left.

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
    finish(left, "Every threshold of each measure", xlabel="share of healthy runs alarmed", ylabel="of diverging runs")
    scores = fates.measures["forecast"][diverged].clip(min=threshold / 1000)
    right.scatter(fates.first_step_above(1)[diverged], scores, s=14, color=PURPLE, alpha=0.6, label="a diverging run")
    right.axhline(threshold, color=GREY, linestyle="--", label="the threshold")
    labels = {"xlabel": "step at which it left the range", "ylabel": f"score at step {fates.schedule['headline']}"}
    finish(right, "The sooner, the louder", xscale="log", yscale="log", **labels)
    return figure


def watched_runs(runs: Mapping[str, Mapping[int, Forecast]]) -> Figure:
    """Draw the score and the size of the values along some runs.

    Args:
        runs: Each run's forecasts, by step. All have the same steps.
    """
    figure, (left, right) = panels(2)
    first = next(iter(runs.values()))
    steps = list(first)
    threshold = first[steps[0]].threshold
    scores = {name: [max(run[step].score, threshold / 1000) for step in steps] for name, run in runs.items()}
    sizes = {name: [run[step].size for step in steps] for name, run in runs.items()}
    shared = {"marker": "o", "xlabel": "step", "yscale": "log"}
    level = np.ones(len(steps))
    curves(
        left, steps, scores, dashed={"threshold": threshold * level}, title="Score (lower ones at the edge)", **shared
    )
    left.get_legend().remove()
    curves(
        right, steps, sizes, dashed={"threshold, and range": level}, title="Largest |Q| ÷ largest possible", **shared
    )
    return figure
