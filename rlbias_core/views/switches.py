"""Figures of training runs that switch from one update to the other."""

from collections.abc import Mapping, Sequence
from itertools import cycle, islice, pairwise, product, starmap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from rlbias_core._checks import Array
from rlbias_core._drawing.style import GREY, INK, PURPLE, SOLUTION, UPDATE, UPDATE_NAME, legend, literal, panels
from rlbias_core.results import Study
from rlbias_core.value import History
from rlbias_core.views.diagrams import state_names

ACTION_COLOURS = (*SOLUTION, PURPLE, GREY)
# Puts a legend above its axes, clear of the data.
ABOVE: dict[str, Any] = {"ncols": 4, "loc": "lower left", "bbox_to_anchor": (0, 1), "frameon": False, "borderpad": 0}


def action_names(history: History, given: Sequence[str] | None) -> list[str]:
    """Return a name for each action up to the last that is ever greedy.

    Args:
        history: A run of ``train_q``.
        given: The actions' names; by default "a₁", "a₂" and so on.
    """
    needed = int(history.actions.max()) + 1
    if given is not None and len(given) < needed:
        raise ValueError(f"actions must name at least {needed} actions, but names {len(given)}.")
    return [f"a{name[1:]}" for name in state_names(max(needed, 2))] if given is None else list(map(str, given))


def watched_number(history: History) -> bool:
    """Whether the run watched one number, which is then drawn as the top eigenvalue.

    Args:
        history: A run of ``train_q``.
    """
    return history.watched.ndim == 1 and history.watched.size > 0 and history.watched.dtype.kind in "fc"


def draw_history_loss(ax: Axes, history: History, **settings: Any) -> None:
    """Draw the loss of each phase in its update's colour, and mark the peak.

    Args:
        ax: The axes to draw on.
        history: A run of ``train_q``.
        settings: Passed to ``Axes.set``.
    """
    steps = np.arange(len(history.loss))
    edges = pairwise([0, *history.switches, None])
    for method, part in zip(history.methods, starmap(slice, edges), strict=True):
        ax.plot(steps[part], history.loss[part], color=UPDATE[method], label=UPDATE_NAME[method], linewidth=1.4)
    if history.peak is not None:
        ax.axvline(history.peak, color=GREY, linestyle=":", label=f"peak, step {history.peak:,}")
    ax.set(**settings, ylabel="Bellman loss", yscale="log")
    legend(ax, **ABOVE)


def draw_greedy(ax: Axes, history: History, actions: Sequence[str], **settings: Any) -> None:
    """Draw each state's greedy action as a band of colour along the steps.

    Args:
        ax: The axes to draw on.
        history: A run of ``train_q``.
        actions: The actions' names.
        settings: Passed to ``Axes.set``.
    """
    n_states = history.actions.shape[1]
    colours = list(islice(cycle(ACTION_COLOURS), len(actions)))
    extent = (history.steps[0], history.steps[-1], n_states - 0.5, -0.5)
    shades = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": len(actions) - 0.5}
    ax.imshow(history.actions.T, aspect="auto", interpolation="nearest", extent=extent, **shades)  # type: ignore[arg-type]
    ax.set_yticks(range(n_states), state_names(n_states), fontsize=8)
    for name, colour in zip(actions, colours, strict=True):
        ax.plot([], [], "s", color=colour, label=literal(name))
    ax.set(ylabel="greedy action", **settings)
    legend(ax, **ABOVE)


def _draw_values(ax: Axes, history: History) -> None:
    """Draw each state's value, and name the lines in the right margin, in the order in which they end."""
    ax.plot(history.steps, history.values, color=INK, linewidth=0.9)
    last = history.values[-1]
    names = state_names(len(last))
    leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "relpos": (0, 0.5)}
    for rank, state in enumerate(last.argsort()):
        end = (history.steps[-1], last[state])
        place = (1.05, (rank + 0.5) / len(last))
        ax.annotate(f"V({names[state]})", end, place, textcoords=ax.transAxes, arrowprops=leader, size=8, va="center")
    ax.set(ylabel="state value")


def switch_run(history: History, actions: Sequence[str] | None = None) -> Figure:
    """Draw the loss, state values and greedy actions of a run, and the top eigenvalue if it was watched.

    Args:
        history: A run of ``train_q``.
        actions: The actions' names; by default "a₁", "a₂" and so on.
    """
    watched = watched_number(history)
    for_states = np.clip(0.15 * history.values.shape[1], 1.3, 7.5)  # inches, enough to name each
    heights = [1.5, for_states, for_states, 1.5][: 4 if watched else 3]
    figure, axes = panels(1, len(heights), sharex=True, height_ratios=heights)
    figure.set_size_inches(8.4, sum(heights) + 1.3)
    draw_history_loss(axes[0], history)
    _draw_values(axes[1], history)
    draw_greedy(axes[2], history, action_names(history, actions))
    if watched:
        axes[3].plot(history.watched_steps, history.watched.real, ".-", color=INK, linewidth=1, markersize=3)
        axes[3].axhline(0, color=GREY, linewidth=0.8)
        axes[3].set(ylabel="top eigenvalue of M")
    for ax, switch in product(axes, history.switches):
        ax.axvline(switch, color=INK, linestyle="--", linewidth=1, label="switch")
    legend(axes[0], **ABOVE)
    axes[-1].set(xlabel="training step")
    return figure


def escape_study(study: Study, escaped: Mapping[str, Array]) -> Figure:
    """Draw the loss and the top eigenvalue of every run of a study of escapes, coloured by its outcome.

    Args:
        study: The results of ``rlbias reproduce escapes`` or ``rlbias reproduce stretched``.
        escaped: For each arm, which of its runs escaped.
    """
    figure, (left, right) = panels(2)
    colours = {"seeds of Yin et al.": INK, "escaped": PURPLE, "did not escape": GREY}
    lines = {}
    for arm, runs in reversed(study.arms.items()):
        first, second = (phase["steps"] for phase in study.config[arm]["phases"])
        for loss, top, gone in zip(runs["loss"], runs["top"], escaped[arm], strict=True):
            outcome = "escaped" if gone else "did not escape"
            label = "seeds of Yin et al." if arm == "paper" else outcome
            style = {"color": colours[label], "linewidth": 1.4 if gone else 0.6, "zorder": 3 if gone else 2}
            (lines[label],) = left.plot(np.linspace(0, first + second, len(loss), endpoint=False), loss, **style)
            right.plot(np.linspace(first, first + second, len(top), endpoint=False), top, **style)
    labels = [label for label in colours if label in lines]
    left.legend([lines[label] for label in labels], labels, fontsize=8, handlelength=1, columnspacing=1, **ABOVE)
    left.set(xlabel=f"training step (switch at {first:,})", ylabel="Bellman loss", yscale="log")
    right.axhline(0, color=INK, linestyle=":", linewidth=0.8)
    right.locator_params("x", nbins=4)
    right.set(xlabel="training step, from the switch on", ylabel="top eigenvalue of M")
    return figure
