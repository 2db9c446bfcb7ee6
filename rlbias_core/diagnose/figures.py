"""The figures of the two reports."""

from collections.abc import Mapping
from functools import partial
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Wedge

from rlbias_core._checks import Array
from rlbias_core._drawing.style import (
    GREEN,
    GREY,
    INK,
    PURPLE,
    RESERVED,
    colour_of,
    curves,
    draw_field,
    draw_streamlines,
    finish,
    label_at,
    legend,
    panels,
)
from rlbias_core.diagnose.ahead import HORIZON
from rlbias_core.diagnose.forecasting import Forecast
from rlbias_core.diagnose.remedies import IN_WORDS
from rlbias_core.diagnose.report import largest_first, ranks
from rlbias_core.landscape import Landscape
from rlbias_core.policy import Ascent
from rlbias_core.statistics import Interval

BARS = 10
LAST_BARS = 3  # for the most negative contributions
FIRST_BARS = BARS - LAST_BARS
LIMITS = (0.01, 100)  # of normalised |Q|. Every report has the same axes, so that two can be compared.
DIRECTIONS = ("parameter change along direction 1", "parameter change along direction 2")
UPDATES = {"biased": "biased (no γᵗ)", "unbiased": "unbiased (with γᵗ)"}


def q_figure(land: Landscape, eigenvector: Array, rows: Array, growth: Array) -> Figure:
    """Draw the flow around a fixed point, and the transitions that contribute most and least to its top eigenvalue.

    Args:
        land: On a line or a plane, with the present parameters at 0.
        eigenvector: The top unit eigenvector's projection on it.
        rows: The indices of the transitions.
        growth: Each one's contribution.
    """
    figure, (left, right) = panels(2, height=3.9)
    _draw_portrait(left, land)
    if len(eigenvector) == 2 and np.isclose(np.linalg.norm(eigenvector.real), 1):  # it is real, and in the plane
        left.axline((0, 0), tuple(eigenvector.real), color=PURPLE, linewidth=3, zorder=2.4)
        label_at(left, 0.6 * land.grid.bounds[0][1] * eigenvector.real, "top eigenvector", (0, 11))
    _draw_contributions(right, rows, growth)
    return figure


def forecast_figure(risk: Forecast, land: Landscape | None = None) -> Figure:
    """Draw a look-ahead run, beside the predicted peak with each cure, or else any phase portrait.

    Args:
        risk: The forecast.
        land: As in ``q_figure``.
    """
    if risk.remedies:
        figure, (left, right) = panels(2)
        _draw_cures(right, risk)
    elif land is not None:
        figure, (left, right) = panels(2, height=3.9)
        _draw_portrait(right, land)
    else:
        figure, left = panels()
    _draw_look_ahead(left, risk)
    return figure


def _draw_look_ahead(ax: Axes, risk: Forecast) -> None:
    colour = PURPLE if risk.alarm else GREEN
    ax.plot(risk.steps, risk.sizes.clip(*LIMITS), "o-", color=colour, markersize=3, clip_on=False)
    ax.axhline(risk.threshold, color=GREY, linestyle="--")
    ax.axhline(1, color=GREY, linestyle=":")
    ax.text(HORIZON / 2, 1.1 * risk.threshold, "alarm threshold", ha="center", va="bottom", fontsize=9)
    ax.text(HORIZON / 2, 0.9, risk.scale_name, ha="center", va="top", fontsize=9)
    title = f"Look-ahead run: {'alarm' if risk.alarm else 'no alarm'}"
    labels = {"xlabel": "gradient steps from now", "ylabel": f"largest |Q| ÷ {risk.scale_name}"}
    finish(ax, title, xlim=(0, HORIZON), ylim=LIMITS, yscale="log", **labels)
    ax.locator_params("x", nbins=4)


def _draw_cures(ax: Axes, risk: Forecast) -> None:
    peaks = {"no change": risk.score} | {fill(IN_WORDS[name], 22): peak for name, peak in risk.remedies.items()}
    shown = np.clip(list(peaks.values()), *LIMITS)
    colours = np.where(shown > risk.threshold, PURPLE, GREEN)
    ax.scatter(shown, range(len(peaks)), s=60, c=colours, clip_on=False, zorder=3)
    ax.axvline(risk.threshold, color=GREY, linestyle="--")
    label_at(ax, (risk.threshold, -0.7), "alarm threshold")
    ax.set_yticks(range(len(peaks)), peaks)
    ax.grid(axis="y", color="#EEEEEE")
    limits = {"xlim": LIMITS, "ylim": (len(peaks) - 0.5, -1.1)}
    finish(ax, "Possible cures, best first", xscale="log", xlabel=f"peak |Q| ÷ {risk.scale_name}", **limits)


def _draw_portrait(ax: Axes, land: Landscape) -> None:
    if len(land.grid.cells) == 1:
        curves(ax, land.grid.axes[0], {"": land.potential}, xlabel="parameter change", ylabel="U")
        ax.plot(0, land.potential[len(land.potential) // 2], "o", color=INK, label="present parameter")
        finish(ax, "Effective landscape U: the update goes downhill")
        return
    title = "Phase portrait of the semi-gradient"
    if not land.held_by_a_wall:  # otherwise its contours would show the box's walls, and not the update
        draw_field(ax, land.grid, land.potential)
        title = "Phase portrait, over the effective landscape"
    draw_streamlines(ax, land.grid, land.force)
    ax.plot(0, 0, "o", color="white", mec=INK, markersize=8, zorder=5)
    label_at(ax, (0, 0), "present parameters", (0, -13))
    ax.locator_params(nbins=4)
    xlim, ylim = land.grid.bounds
    finish(ax, title, xlabel=DIRECTIONS[0], ylabel=DIRECTIONS[1], xlim=xlim, ylim=ylim, box_aspect=1)


def _draw_contributions(ax: Axes, rows: Array, parts: Array) -> None:
    order = largest_first(parts)
    labels = [str(row) for row in rows[order]]
    bars = parts[order]
    if len(bars) > BARS:
        labels[FIRST_BARS:-LAST_BARS] = [_left_out(bars)]
        bars = np.concatenate([bars[:FIRST_BARS], [0], bars[-LAST_BARS:]])
    ax.barh(range(len(bars)), bars, color=np.where(bars > 0, PURPLE, GREEN))
    ax.set_yticks(range(len(bars)), labels)
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.locator_params("x", nbins=4)
    finish(
        ax,
        "Which transitions drive growth (+) or damp it (−)",
        xlabel="contribution to the top eigenvalue",
        ylabel="index of the transition",
        ylim=(max(len(bars), 4) - 0.5, -0.5),
    )


def _left_out(bars: Array) -> str:
    """Count the transitions between the first bars and the last, and those that tie with a bar that is drawn."""
    places = ranks(bars)
    hidden = places[FIRST_BARS:-LAST_BARS]
    tied = np.isin(hidden, places[[FIRST_BARS - 1, -LAST_BARS]]).sum()
    text = f"{len(hidden):,} more"
    return f"{text} ({tied:,} tied)" if tied else text


def policy_figure(
    angle: Interval, ratio: float, noise: float, ends: Mapping[str, Ascent], visits: Array, gamma: float
) -> Figure:
    """Draw the two updates in their own plane, beside their ascents or else their weight at each time.

    Args:
        angle: Between the updates, in degrees.
        ratio: The biased update's norm over the unbiased one's.
        noise: The typical error of the unbiased one, in degrees; 0 if it is exact.
        ends: Where the ``"biased"`` and ``"unbiased"`` updates lead; empty if they were sampled.
        visits: The mean number of steps at each time of an episode.
        gamma: The discount.
    """
    figure, (left, right) = panels(2)
    if np.isnan(angle.mean):
        title = "The two updates"
        left.text(0.5, 0.5, "The angle is undefined.", ha="center", transform=left.transAxes)
    else:
        title = f"The two updates are {angle.mean:.1f}° apart"
        _draw_two_updates(left, angle, ratio, noise)
    finish(left, title, xlabel="along the unbiased update (its norm is 1)", ylabel="perpendicular to it")
    legend(left, loc="lower center", ncols=2)
    if ends:
        _draw_ends(right, ends)
    else:
        _draw_weights(right, visits, gamma)
    return figure


def _draw_two_updates(ax: Axes, angle: Interval, ratio: float, noise: float) -> None:
    for name, turn, length in (("unbiased", 0.0, 1.0), ("biased", float(np.radians(angle.mean)), ratio)):
        x = length * np.cos(turn)
        y = length * np.sin(turn)
        ax.plot([0, x], [0, y], color=RESERVED[name], label=UPDATES[name])
        ax.plot(x, y, marker=(3, 0, np.degrees(turn) - 90), color=RESERVED[name], markersize=9)
    if noise:
        wedge = partial(Wedge, center=(0, 0), alpha=0.2, linewidth=0)
        low, high = map(float, (angle.low, angle.high))
        ax.add_patch(wedge(r=ratio, theta1=low, theta2=high, color=RESERVED["biased"], label="95% confidence interval"))
        ax.add_patch(wedge(r=1, theta1=-noise, theta2=noise, color=GREY, label="sampling noise"))
    ax.update_datalim([(0, -0.6 * max(ratio, 1))])  # the legend goes below both arrows
    ax.set_aspect("equal", "datalim")


def _draw_ends(ax: Axes, ends: Mapping[str, Ascent]) -> None:
    values = {"start": ends["biased"].start_value}
    for name, end in ends.items():
        label = f"{name},\nconverged" if end.decided else f"{name},\nundecided"
        values[label] = end.value
    bars = ax.bar(list(values), list(values.values()), color=[colour_of(name, GREY) for name in values])
    ax.bar_label(bars, fmt="%.4g", fontsize=9)
    ax.margins(y=0.12)
    finish(ax, "The return that each update reaches", ylabel="discounted return")


def _draw_weights(ax: Axes, visits: Array, gamma: float) -> None:
    weights = {"biased": visits, "unbiased": visits * gamma ** np.arange(len(visits))}
    shares = {UPDATES[name]: each / each.sum() for name, each in weights.items()}
    curves(ax, range(len(visits)), shares, xlabel="time step t in the episode", ylabel="share of the total weight")
    finish(ax, "How each update weights the time steps")
