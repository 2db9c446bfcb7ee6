"""The report on a temporal-difference update: its figures, and what they mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from rlbias_core._checks import Array
from rlbias_core._drawing.notebook import Table, table
from rlbias_core.diagnose.figures import forecast_figure, q_figure
from rlbias_core.diagnose.forecasting import Forecast
from rlbias_core.diagnose.report import Report, largest_first, ranks
from rlbias_core.landscape import Landscape
from rlbias_core.value import Stability

LEAKY = 0.9  # a landscape that loses more of the motion is not drawn
LEADING = 3  # eigenvalues in the table
VERDICTS = {
    "stable": "This point is stable: the update undoes any small change to the values.",
    "saddle": "This point is a saddle: the update draws some changes back, and makes others grow.",
    "unstable": "This point is unstable: the update makes small changes grow.",
    "marginal": "This point is marginal: nothing grows, but the update does not undo every change.",
    "undecided": "We could not decide whether this point is stable.",
}
PLAIN_SCOPE = (
    "This is for plain Q-learning on the squared error. If you train with a target network, the Huber loss or Adam, "
    "give them to TDUpdate.q_learning, and pass that to diagnose_update."
)
NAMED = 8  # transitions


@dataclass(frozen=True, repr=False)
class QReport(Report):
    """What ``diagnose_update`` or ``diagnose_q`` found.

    Attributes:
        semi: The semi-gradient's force, over the flat trainable parameters.
        residual: The residual gradient's.
        angle: Between them, in degrees; NaN if one vanishes.
        stability: The verdict, with its eigenvalues and modes.
        rows: The numbers of the transitions that were used.
        total_rows: How many the batch has.
        growth: Each used transition's contribution to the leading mode's rate of growth; they sum to that rate.
        frozen_rate: That rate if the targets were constant.
        plane: The landscape's axes, as orthonormal rows over the parameters.
        landscape: The effective landscape of the force within that plane. The network is at 0.
        leak: The length of the force that leaves the plane, as a share of the whole, over the square drawn.
        scope: What the analysis leaves out, in words.
        values: The least and the greatest prediction at the transitions that were used.
        possible: The least and the greatest return that the batch's rewards allow; infinite if we know no bound.
        forecast: The score and the alarm, with the transitions responsible and the scores of three remedies.
        headroom: The factor by which the learning rate can grow before a mode that small steps would damp overshoots.
            Below 1 the rate is too large. NaN without an SGD, or an Adam or RMSprop that has taken a step.
        others: The figures from four other samples of the transitions; empty if all were used.
    """

    semi: Array
    residual: Array
    angle: float
    stability: Stability
    rows: Array
    total_rows: int
    growth: Array
    frozen_rate: float
    plane: Array
    landscape: Landscape
    leak: float
    scope: str
    values: tuple[float, float]
    possible: tuple[float, float]
    forecast: Forecast
    headroom: float
    others: list[dict[str, float]]

    @property
    def drivers(self) -> Array:
        """The transitions that make the leading mode grow, strongest first. See also the forecast's."""
        driving = (self.growth > 1e-9 * np.abs(self.growth).max()).sum()
        return self.rows[largest_first(self.growth)[:driving]]

    @property
    def spread(self) -> dict[str, tuple[float, float]]:
        """The least and the greatest ``score``, ``headroom`` and ``angle`` over five samples of the transitions."""
        if not self.others:
            return {}
        own = self._figures()
        samples = {name: [own[name], *(other[name] for other in self.others)] for name in self.others[0]}
        return {name: (min(each), max(each)) for name, each in samples.items() if np.isfinite(each).all()}

    def as_dict(self) -> dict[str, float]:
        """Return the figures as plain numbers, for a logger. One that is not finite, or not defined, is left out."""
        figures = self._figures()
        for name, (low, high) in self.spread.items():
            figures |= {f"{name}_low": low, f"{name}_high": high}
        return {name: figure for name, figure in figures.items() if np.isfinite(figure)}

    def table(self) -> Table:
        """Return the main figures."""

        def with_spread(name: str, figure: float, form: str) -> str:
            if name not in self.spread:
                return form.format(figure)
            return f"{form} ({form} to {form} over five samples)".format(figure, *self.spread[name])

        rows: list[tuple[str, object]] = [
            ("values", "{:.3g} to {:.3g}".format(*self.values)),
            ("possible values", "{:.3g} to {:.3g}".format(*self.possible) if self._bounded else "not known"),
            ("alarm", "on" if self.forecast.alarm else "off"),
            ("score", with_spread("score", self.forecast.score, "{:.2g}")),
        ]
        if np.isfinite(self.headroom):
            rows.append(("rate at which steps overshoot", with_spread("headroom", self.headroom, "{:.3g}×")))
        if self._updates_differ:
            rows.append(("angle to the residual gradient", with_spread("angle", self.angle, "{:.1f}°")))
        rows.append(("root-mean-square δ", self.stability.residual))
        rows.append(("as a resting point", self.stability.verdict))
        if self._at_rest:
            rows.append(("leading eigenvalues", self._eigenvalues()))
        return table(["Q-learning", f"{len(self.rows):,} of {self.total_rows:,} rows"], rows)

    def figure(self) -> Figure:
        """Draw the scores and the contributions, or the landscape if it keeps a tenth of the motion or more."""
        if self._at_rest and self.leak <= LEAKY:
            return q_figure(self.landscape, self.rows, self.growth)
        return forecast_figure(self.forecast, self.landscape if self.leak <= LEAKY else None)

    @property
    def reading(self) -> list[str]:
        """What it means, in a few short paragraphs, with what matters most first."""
        paragraphs = [f"{on_values(self.values, self.possible)} {self.forecast.reason}"]
        paragraphs += on_forecast(self.forecast, self.spread.get("score"))
        paragraphs += on_rate(self.headroom)
        if self._at_rest:
            paragraphs += [f"{VERDICTS[self.stability.verdict]} {self.stability.reason}", self._leading_mode()]
        return [*paragraphs, f"{self._angle()} {self._plane()}".strip(), self._scope()]

    @property
    def _at_rest(self) -> bool:
        return self.stability.verdict != "not a fixed point"

    @property
    def _updates_differ(self) -> bool:
        """Behind a target network the two are the same, and their angle says nothing."""
        return not (np.isnan(self.angle) or np.allclose(self.semi, self.residual, rtol=1e-6, atol=0))

    @property
    def _bounded(self) -> bool:
        return bool(np.isfinite(self.possible).any())

    def _figures(self) -> dict[str, float]:
        return {
            **self.forecast.as_dict(),
            **self.forecast.remedies,
            "least_value": self.values[0],
            "greatest_value": self.values[1],
            "headroom": self.headroom,
            "angle": float(self.angle),
            "td_error": self.stability.residual,
            "leak": self.leak,
        }

    def _eigenvalues(self) -> str:
        eigenvalues = self.stability.eigenvalues
        names = [f"{value if value.imag else value.real:+.3g}" for value in eigenvalues]
        return shortlist(names, eigenvalues.real, LEADING) if names else "none"

    def _scope(self) -> str:
        if len(self.rows) < self.total_rows:
            return f"{self.scope} It rests on a random sample of {len(self.rows):,} rows."
        return self.scope

    def _leading_mode(self) -> str:
        top = self.stability.leading.real.max(initial=0)
        if top <= max(self.stability.zero, self.stability.error):
            return "No mode of this point's Jacobian is seen to grow."
        if self.stability.verdict == "stable":
            return "Small steps with no lag would make a mode grow. The update's own optimiser and schedule hold it."
        if self.frozen_rate <= 0:
            cause = "bootstrapping is what makes it grow"
        else:
            cause = "it grows even without bootstrapping: the network's own curvature has a part"
        idealised = "With small steps and no lag, the" if np.isfinite(self.stability.multiplier) else "The"
        return (
            f"{idealised} leading mode doubles in about {np.log(2) / top:.2g} / lr steps. "
            f"With the targets held still its rate would be {self.frozen_rate:+.2g}, so {cause}. "
            f"It is pushed by {rows_in_words(self.drivers, self.growth)}."
        )

    def _angle(self) -> str:
        if np.isnan(self.angle):
            return "The semi-gradient or the residual gradient vanishes here, so there is no angle between them."
        if not self._updates_differ:
            return ""
        effect = "lowers" if self.angle < 90 else "does not lower"
        return f"The two gradients are {self.angle:.0f}° apart, so a small semi-gradient step {effect} the loss."

    def _plane(self) -> str:
        if self.leak > LEAKY:
            return f"No landscape is drawn: {self.leak:.0%} of the update's length would leave its plane."
        faithful = "shows most of the motion" if self.leak < 0.5 else "is only a slice of the motion"
        text = f"Over the picture, {self.leak:.0%} of the update's length leaves the plane, so it {faithful}."
        if self.landscape.held_by_a_wall:
            text += " Its lowest ground is at an edge: the update leads out of the picture."
        return text


def on_values(values: tuple[float, float], possible: tuple[float, float]) -> str:
    """Say whether the values are possible. A network may stray by the range's own width and be well."""
    low, high = possible
    start = f"The values run from {values[0]:.3g} to {values[1]:.3g}"
    if not np.isfinite(possible).any():
        return f"{start}. We know no bound on them, as γ is 1 or the target is not a reward plus γ times a value."
    allowed = f"{low:.4g} to {high:.4g}"
    excess = max(low - values[0], values[1] - high)
    width = high - low if high > low else 1.0
    if excess <= 0:
        return f"{start}, inside the range that the rewards allow, {allowed}."
    if excess <= 0.01 * width < np.inf:
        return f"{start}, all but inside the range that the rewards allow, {allowed}."
    if excess <= width:
        return f"{start}, somewhat outside the range that the rewards allow, {allowed}."
    return (
        f"{start}, but these rewards allow only {allowed}. Unless larger rewards lie outside these rows, the network "
        "has diverged, or started far off."
    )


def on_forecast(risk: Forecast, spread: tuple[float, float] | None) -> list[str]:
    """Say how firm the alarm is and, if the score set it off, which transitions drive it and what would help."""
    paragraphs = []
    if spread is not None and spread[0] <= risk.threshold < spread[1]:
        paragraphs.append(
            f"That is a close call: on five samples of {len(risk.rows):,} rows, the score falls on both sides of the "
            "threshold. Ask again a little later."
        )
    if risk.score <= risk.threshold or not risk.remedies:
        return paragraphs

    def outcome(remedy: str) -> str:
        score = risk.remedies[remedy]
        if score > risk.threshold:
            return f"{score:.2g}, still above the threshold"
        return f"{score:.2g}, below the threshold" if score > 0 else "0 or less"

    return [
        *paragraphs,
        f"Of the {len(risk.rows):,} rows that were scored, half of the push or more comes from "
        f"{rows_in_words(risk.drivers, risk.pushes)}. Their targets move further than their own predictions.",
        f"We scored three changes. With γ nine tenths as large, the score is {outcome('smaller_gamma')}. "
        f"Without those rows it is {outcome('without_drivers')}; others like them may lie outside a sample. "
        f"With the target held still it is {outcome('target_held_still')}, as for any regression. That lasts only "
        "until the next refresh: a slower target network buys time. Rerun to see whether a change is enough.",
    ]


def on_rate(headroom: float) -> list[str]:
    """Say whether the optimiser's steps overshoot, if we know."""
    if not np.isfinite(headroom):
        return []
    if headroom >= 1:
        return [
            f"Steps do not overshoot here: a damped mode would do so at {headroom:.3g} times this learning rate. That "
            "is no advice to raise it, since noise and the network's curvature set lower limits."
        ]
    return [
        f"The learning rate is too large. A mode that small steps would damp overshoots at {headroom:.2g} times this "
        "rate. Plain steps then diverge; Adam and RMSprop shorten theirs after a spike in the loss."
    ]


def rows_in_words(drivers: Array, contributions: Array) -> str:
    """Name the transitions that contribute most, given strongest first. ``contributions`` has them all."""
    strongest = np.sort(contributions)[::-1][: len(drivers)]
    named = shortlist([str(row) for row in drivers], strongest, NAMED)
    return f"rows {named}" if len(drivers) > 1 else f"row {named}"


def shortlist(names: Sequence[str], values: Array, limit: int) -> str:
    """List the first few names, count the rest, and say how many of those tie with the last that is listed."""
    listed = ", ".join(names[:limit])
    if len(names) <= limit:
        return listed
    places = ranks(values)
    tied = np.count_nonzero(places[limit:] == places[limit - 1])
    text = f"{listed} and {len(names) - limit:,} more"
    return f"{text} ({tied:,} tied with the last named)" if tied else text
