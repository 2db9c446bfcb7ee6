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
    draw_arrows,
    draw_field,
    finish,
    panels,
)
from rlbias_core.diagnose.forecasting import Forecast
from rlbias_core.diagnose.remedies import IN_WORDS
from rlbias_core.diagnose.report import largest_first, ranks
from rlbias_core.landscape import Landscape
from rlbias_core.policy import Ascent
from rlbias_core.statistics import Interval

BARS = 10
LAST_BARS = 3  # for the transitions that damp most
FIRST_BARS = BARS - LAST_BARS
SIZES = (0.01, 100)  # that a figure of a run ahead shows


def q_figure(land: Landscape, rows: Array, growth: Array) -> Figure:
    """Draw a landscape around a network, and the transitions that contribute most and least to its leading mode.

    Args:
        land: On a line or a plane, with the network at 0.
        rows: The numbers of the transitions.
        growth: Each one's contribution to the mode's rate of growth.
    """
    figure, (left, right) = panels(2, height=3.9)
    _draw_section(left, land)
    _draw_rows(right, rows, growth)
    return figure


def forecast_figure(risk: Forecast, land: Landscape | None = None) -> Figure:
    """Draw a run ahead, beside the scores of its remedies, or else any landscape.

    Args:
        risk: The forecast.
        land: As in ``q_figure``.
    """
    if risk.remedies:
        figure, (left, right) = panels(2)
        _draw_remedies(right, risk)
    elif land is not None:
        figure, (left, right) = panels(2, height=3.9)
        _draw_section(right, land)
    else:
        figure, left = panels()
    level = np.ones(2)
    ends = [0, max(risk.horizon, 1)]
    left.plot(risk.steps, risk.sizes.clip(*SIZES), "o-", color=PURPLE if risk.alarm else GREEN, markersize=3)
    levels = {"the alarm's threshold": risk.threshold * level, "the edge of the range": level}
    labels = {"xlabel": "gradient steps from now", "ylabel": "largest value ÷ range"}
    curves(left, ends, {}, dashed=levels, title="The run ahead", yscale="log", **labels)
    return figure


def _draw_remedies(ax: Axes, risk: Forecast) -> None:
    scores = {"no change": risk.score} | {fill(IN_WORDS[name], 19): score for name, score in risk.remedies.items()}
    shown = np.clip(list(scores.values()), *SIZES)
    ax.scatter(shown, range(len(scores)), s=60, c=np.where(shown > risk.threshold, PURPLE, GREEN), clip_on=False)
    ax.axvline(risk.threshold, color=GREY, linestyle="--")
    ax.set_yticks(range(len(scores)), scores)
    limits = {"xlim": SIZES, "ylim": (len(scores) - 0.5, -0.5)}
    finish(ax, "Changes, run ahead, best first", xscale="log", xlabel="largest value ÷ range", **limits)


def _draw_section(ax: Axes, land: Landscape) -> None:
    title = "Effective landscape U"
    if len(land.grid.cells) == 1:
        curves(ax, land.grid.axes[0], {"": land.potential}, xlabel="move in the parameter", title=title)
        ax.plot(0, land.potential[len(land.potential) // 2], "*", color=INK, markersize=11, label="the network")
        finish(ax)
    else:
        draw_field(ax, land.grid, land.potential, title, ("first direction", "second direction"))
        ax.plot(0, 0, "*", color="white", mec=INK, markersize=13, label="the network", zorder=5)
        draw_arrows(ax, land.grid, {"force": land.force})


def _draw_rows(ax: Axes, rows: Array, parts: Array) -> None:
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
        "What drives (+) and damps (−) the mode",
        xlabel="part of its rate of growth",
        ylabel="transition",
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
        ratio: The biased update's length over the unbiased one's.
        noise: The typical error of the unbiased one, in degrees; 0 if it is exact.
        ends: Where the ``"biased"`` and ``"unbiased"`` updates lead; empty if they were sampled.
        visits: The mean number of steps at each time of an episode.
        gamma: The discount.
    """
    figure, (left, right) = panels(2)
    if np.isnan(angle.mean):
        left.text(0.5, 0.5, "The angle is undefined.", ha="center", transform=left.transAxes)
    else:
        _draw_two_updates(left, angle, ratio, noise)
    finish(left, "The two updates", xlabel="along the gradient, in its lengths", ylabel="across it")
    if ends:
        _draw_ends(right, ends)
    else:
        _draw_weights(right, visits, gamma)
    return figure


def _draw_two_updates(ax: Axes, angle: Interval, ratio: float, noise: float) -> None:
    for name, turn, length in (("unbiased", 0.0, 1.0), ("biased", float(np.radians(angle.mean)), ratio)):
        x = length * np.cos(turn)
        y = length * np.sin(turn)
        ax.plot([0, x], [0, y], color=RESERVED[name], label=name)
        ax.plot(x, y, marker=(3, 0, np.degrees(turn) - 90), color=RESERVED[name], markersize=9)
    if noise:
        wedge = partial(Wedge, center=(0, 0), alpha=0.2, linewidth=0)
        low, high = map(float, (angle.low, angle.high))
        ax.add_patch(wedge(r=ratio, theta1=low, theta2=high, color=RESERVED["biased"], label="95% interval"))
        ax.add_patch(wedge(r=1, theta1=-noise, theta2=noise, color=GREY, label="sampling noise"))
    ax.set_aspect("equal", "datalim")


def _draw_ends(ax: Axes, ends: Mapping[str, Ascent]) -> None:
    values = {"start": ends["biased"].start_value}
    for name, end in ends.items():
        label = f"{name}\nend" if end.decided else f"{name},\nundecided"
        values[label] = end.value
    bars = ax.bar(list(values), list(values.values()), color=[colour_of(name, GREY) for name in values])
    ax.bar_label(bars, fmt="%.4g", fontsize=9)
    ax.margins(y=0.12)
    finish(ax, "Following each update", ylabel="discounted return")


def _draw_weights(ax: Axes, visits: Array, gamma: float) -> None:
    weights = {"biased": visits, "unbiased": visits * gamma ** np.arange(len(visits))}
    shares = {name: each / each.sum() for name, each in weights.items()}
    curves(ax, range(len(visits)), shares, title="Which steps count", xlabel="time t", ylabel="share of the weight")
