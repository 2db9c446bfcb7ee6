"""Figures of the PPO studies. A bar or a band is a 95% confidence interval for the mean over seeds."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlbias_core._checks import Array
from rlbias_core._drawing.style import INK, RESERVED, finish, legend, literal, panels
from rlbias_core.problems import forager
from rlbias_core.problems.control import return_bounds
from rlbias_core.results import Study
from rlbias_core.statistics import bootstrap

ARMS = {"plain": RESERVED["biased"], "γᵗ-weighted": RESERVED["unbiased"], "step-matched": INK}
LABELS = {"plain": "plain PPO", "γᵗ-weighted": "γᵗ-weighted PPO", "step-matched": "matched control"}
COUNTING = {"biased": 1.0, "unbiased": forager.GAMMA}  # the discount by which each update weights a step
RETURNS = {"discounted": forager.GAMMA, "undiscounted": 1.0}
BLURS = np.arange(21) / 20


def _in_theory(update: str, measure: str) -> Array:
    """Return the forager's return at each blur, with the threshold to which an update converges."""
    tasks = map(forager.Forager, BLURS)
    return np.array([task.threshold_return(task.threshold(COUNTING[update]), RETURNS[measure]) for task in tasks])


def ppo_dial(study: Study) -> Figure:
    """Draw each arm's final return against the forager's blur, over the closed forms.

    Args:
        study: The results of ``rlbias reproduce ppo-dial``.
    """
    blurs = np.unique([settings["blur"] for settings in study.config.values()])
    figure, axes = panels(2)
    for ax, measure in zip(axes, RETURNS, strict=True):
        for update in COUNTING:
            theory = _in_theory(update, measure)
            ax.plot(BLURS, theory, color=RESERVED[update], linewidth=1.2, label=f"{update} update, closed form")
        for (name, colour), marker, shift in zip(ARMS.items(), "sox", (-0.015, 0, 0.015), strict=True):
            runs = np.column_stack([study[f"blur {blur:g} {name}"][measure] for blur in blurs])
            ends = bootstrap(runs)
            bars = [ends.mean - ends.low, ends.high - ends.mean]
            ax.errorbar(blurs + shift, ends.mean, bars, fmt=marker, markersize=5, color=colour, label=LABELS[name])
        ax.set(xlabel="blur b (0: no aliasing; 1: blind)", ylabel=f"{measure} return")
    legend(axes[0])
    return figure


def ppo_tasks(study: Study) -> Figure:
    """Draw a column for each task, with its discounted return above its undiscounted one.

    Args:
        study: The results of ``rlbias reproduce ppo-tasks``.
    """
    tasks = list(dict.fromkeys(settings["task"] for settings in study.config.values()))
    figure, axes = panels(len(tasks), 2, height=2.5, sharex="col", squeeze=False)
    for column, task in zip(axes.T, tasks, strict=True):
        settings = study.config[f"{task} plain"]
        thousands = settings["every"] * np.arange(1, settings["looks"] + 1) / 1000
        for ax, measure, gamma in zip(column, RETURNS, (settings["ppo"]["gamma"], 1), strict=True):
            arms = {name: study[f"{task} {name}"][measure] for name in ARMS}
            _draw_arms(ax, thousands, arms, return_bounds(settings, gamma))
        column[0].set_title(literal(task), fontsize=10)
        column[1].set_xlabel("time steps, in thousands")
    axes[0, 0].set_ylabel("discounted return")
    axes[1, 0].set_ylabel("undiscounted return")
    legend(axes[0, 0], title="mean and 95% interval", title_fontsize=8)
    return figure


def ppo_corridor(chances: dict[str, Array], fixed_points: dict[str, float]) -> Figure:
    """Draw the probability of a₁ as each arm learns the corridor, with the exact fixed points.

    Args:
        chances: For each of the three arms, by name, that probability after each rollout.
        fixed_points: Where the ``"biased"`` and ``"unbiased"`` updates converge.
    """
    figure, ax = panels()
    for name, each in chances.items():
        ax.plot(np.arange(1, len(each) + 1), each, color=ARMS[name], label=LABELS[name])
    for update, p in fixed_points.items():
        ax.axhline(p, color=RESERVED[update], linestyle=":")
        ax.text(6, p - 0.06, f"{update} fixed point", color=RESERVED[update], fontsize=9)
    finish(ax, xlabel="rollouts", ylabel="p, the probability of a₁", ylim=(0, 1))
    return figure


def _draw_arms(ax: Axes, x: Array, arms: dict[str, Array], bounds: tuple[float, float]) -> None:
    for (name, runs), style in zip(arms.items(), ("s-", "o-", "x--"), strict=True):
        band = bootstrap(runs, bounds=bounds)
        ax.plot(x, band.mean, style, color=ARMS[name], label=LABELS[name], linewidth=1.3, markersize=4)
        ax.fill_between(x, band.low, band.high, color=ARMS[name], alpha=0.15, linewidth=0)
