"""The report on a temporal-difference update: its figures, and what they mean."""

from dataclasses import dataclass, field

import numpy as np
from matplotlib.figure import Figure

from rlbias_core._checks import Array
from rlbias_core.diagnose.advice import on_forecast, on_rate, on_values, rows_in_words, shortlist
from rlbias_core.diagnose.report import Report
from rlbias_core.landscape import Landscape
from rlbias_core.value import Stability
from rlbias_core.value.stability import Forecast, largest_first
from rlbias_core.views import Table, forecast_figure, q_figure, table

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


@dataclass(frozen=True, repr=False)
class QReport(Report):
    """What ``diagnose_update`` or ``diagnose_q`` found.

    Attributes:
        semi: The semi-gradient's force, over the flat trainable parameters.
        residual: The residual gradient's.
        angle: Between them, in degrees; NaN if one vanishes.
        stability: The verdict, with its eigenvalues and modes.
        rows: The rows of the batch that were used.
        total_rows: The number of rows in the batch.
        growth: Each used row's part in the leading mode's rate of growth; they sum to that rate.
        frozen_rate: That rate if the targets were held still.
        plane: The landscape's axes, as orthonormal rows over the parameters.
        landscape: The effective landscape of the force within that plane. The network is at 0.
        leak: The length of the force that leaves the plane, as a share of the whole, over the square drawn.
        scope: What the analysis leaves out, in words.
        values: The least and the greatest prediction at the rows that were used.
        possible: The least and the greatest return that the batch's rewards allow; infinite if we know no bound.
        forecast: The score and the alarm, with the rows responsible and the scores of three remedies.
        headroom: The factor by which the learning rate can grow before a mode that small steps would damp overshoots.
            Below 1 the rate is too large. NaN without an SGD, or an Adam or RMSprop that has taken a step.
        others: The figures from four other samples of the rows; empty if every row was used.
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
    scope: str = PLAIN_SCOPE
    values: tuple[float, float] = (0.0, 0.0)
    possible: tuple[float, float] = (-np.inf, np.inf)
    forecast: Forecast | None = None
    headroom: float = np.nan
    others: list[dict[str, float]] = field(default_factory=list)

    @property
    def drivers(self) -> Array:
        """The rows of the batch that push the leading mode to grow, strongest first. See also the forecast's."""
        pushing = (self.growth > 1e-9 * np.abs(self.growth).max()).sum()
        return self.rows[largest_first(self.growth)[:pushing]]

    @property
    def spread(self) -> dict[str, tuple[float, float]]:
        """The least and the greatest ``score``, ``headroom`` and ``angle`` over five samples of the rows."""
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
        ]
        if self.forecast is not None:
            rows.append(("alarm", "on" if self.forecast.alarm else "off"))
            rows.append(("score", with_spread("score", self.forecast.score, "{:.2g}")))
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
        """Draw the scores and the rows, or the landscape if it keeps a tenth of the motion or more."""
        if self.forecast is None or (self._at_rest and self.leak <= LEAKY):
            return q_figure(self.landscape, self.rows, self.growth)
        return forecast_figure(self.forecast, self.landscape if self.leak <= LEAKY else None)

    @property
    def reading(self) -> list[str]:
        """What it means, in a few short paragraphs, with what matters most first."""
        paragraphs = [on_values(self.values, self.possible)]
        if self.forecast is not None:
            paragraphs[0] += f" {self.forecast.reason}"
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
        figures = {} if self.forecast is None else self.forecast.as_dict() | self.forecast.remedies
        return figures | {
            "least_value": self.values[0],
            "greatest_value": self.values[1],
            "headroom": self.headroom,
            "angle": float(self.angle),
            "td_error": self.stability.residual,
            "leak": self.leak,
        }

    def _eigenvalues(self) -> str:
        deferred = self.stability.is_deferred  # then counting the others would take longer than the report did
        eigenvalues = self.stability.leading if deferred else self.stability.eigenvalues
        names = [f"{value if value.imag else value.real:+.3g}" for value in eigenvalues]
        if deferred:
            return f"{', '.join(names)} and more"
        return shortlist(names, eigenvalues.real, LEADING) if names else "none"

    def _scope(self) -> str:
        if len(self.rows) < self.total_rows:
            return f"{self.scope} It rests on a random sample of {len(self.rows):,} rows."
        return self.scope

    def _leading_mode(self) -> str:
        top = self.stability.leading.real.max(initial=0)
        if top <= max(self.stability.zero, self.stability.error):
            return "No mode of this point's Jacobian is seen to grow."
        if self.frozen_rate <= 0:
            cause = "bootstrapping is what makes it grow"
        else:
            cause = "it grows even without bootstrapping: the network's own curvature has a part"
        return (
            f"The leading mode doubles in about {np.log(2) / top:.2g} / lr steps. "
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
