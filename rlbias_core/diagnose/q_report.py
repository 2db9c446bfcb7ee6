"""The report on a temporal-difference update: its figures, and what they mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from rlbias_core._checks import Array
from rlbias_core._drawing.notebook import Table, table
from rlbias_core.diagnose.figures import forecast_figure, q_figure
from rlbias_core.diagnose.forecasting import Forecast
from rlbias_core.diagnose.remedies import IN_WORDS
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
NAMED = 8  # transitions


@dataclass(frozen=True, repr=False, kw_only=True)
class QReport(Report):
    """What ``diagnose_update`` or ``diagnose_q`` found.

    The fields from ``semi`` on analyse the present parameters. If that was ``left_out``, they are None or NaN.

    Attributes:
        forecast: Whether the values will diverge, with the transitions responsible and the scores of any remedies.
        traits: What sets those transitions apart from the others, in a few phrases.
        values: The least and the greatest prediction at the transitions that were used.
        possible: The least and the greatest value that the rewards allow; infinite if we know no bound.
        rows: The numbers of those transitions.
        total_rows: How many the update has.
        scope: What the analysis takes in, in words.
        left_out: What could not be analysed and why, in words; empty if nothing.
        others: The figures from four other samples of the transitions; empty if all were used, or it was too costly.
        semi: The semi-gradient's force, over the flat trainable parameters.
        residual: The residual gradient's.
        angle: Between them, in degrees; NaN if one vanishes.
        stability: The verdict of ``stability``, with the eigenvalues.
        growth: Each transition's contribution to the leading mode's rate of growth; they sum to that rate.
        frozen_rate: That rate if the targets were constant.
        plane: The landscape's axes, as orthonormal rows over the parameters.
        landscape: The effective landscape of the force within that plane. The network is at 0.
        leak: The length of the force that leaves the plane, as a share of the whole, over the square drawn.
        headroom: The factor by which the learning rate can grow before a mode that small steps would damp overshoots.
            Below 1 the rate is too large. NaN without an SGD, or an Adam or RMSprop that has taken a step, and under
            BatchNorm in training mode.
    """

    forecast: Forecast
    traits: list[str]
    values: tuple[float, float]
    possible: tuple[float, float]
    rows: Array
    total_rows: int
    scope: str
    left_out: str = ""
    others: Sequence[dict[str, float]] = ()
    semi: Array | None = None
    residual: Array | None = None
    angle: float = np.nan
    stability: Stability | None = None
    growth: Array | None = None
    frozen_rate: float = np.nan
    plane: Array | None = None
    landscape: Landscape | None = None
    leak: float = np.nan
    headroom: float = np.nan

    @property
    def drivers(self) -> Array:
        """The transitions that make the leading mode grow, strongest first; or the forecast's, if it was left out."""
        if self.growth is None:
            return self.forecast.drivers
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

        is_known = np.isfinite(self.possible).any()
        rows: list[tuple[str, object]] = [
            ("alarm", "on" if self.forecast.alarm else "off"),
            ("values now", span(self.values)),
            ("possible values", span(self.possible) if is_known else "not known"),
            ("largest value ahead ÷ range", with_spread("score", self.forecast.score, "{:.3g}")),
            ("gradient steps looked ahead", f"{self.forecast.horizon:,}"),
        ]
        if np.isfinite(self.headroom):
            rows.append(("rate at which steps overshoot", with_spread("headroom", self.headroom, "{:.3g}×")))
        if self._updates_differ:
            rows.append(("angle to the residual gradient", with_spread("angle", self.angle, "{:.1f}°")))
        if self.stability is not None:
            rows.append(("root-mean-square TD error δ", self.stability.residual))
        if (at_rest := self._at_rest) is not None:
            rows += [("as a fixed point", at_rest.verdict), ("leading eigenvalues", _eigenvalues(at_rest))]
        return table(["TD update", f"{len(self.rows):,} of {self.total_rows:,} transitions"], rows)

    def figure(self) -> Figure:
        """Draw the run ahead, or at a fixed point its leading mode. A landscape is drawn if it keeps some motion."""
        landscape = self.landscape if self.leak <= LEAKY else None
        if self._at_rest is not None and landscape is not None and self.growth is not None:
            return q_figure(landscape, self.rows, self.growth)
        return forecast_figure(self.forecast, landscape)

    @property
    def reading(self) -> list[str]:
        """What it means, in a few short paragraphs, with what matters most first."""
        paragraphs = [
            f"{self.forecast.reason} {on_values(self.values, self.possible)}",
            on_doubt(self.forecast, self.spread.get("score")),
            on_drivers(self.forecast, self.traits),
            on_remedies(self.forecast),
            on_rate(self.headroom),
        ]
        if (at_rest := self._at_rest) is not None:
            paragraphs += [f"{VERDICTS[at_rest.verdict]} {at_rest.reason}", self._leading_mode(at_rest), self._plane()]
        return [each for each in (*paragraphs, self._angle(), self.scope, self.left_out) if each]

    @property
    def _at_rest(self) -> Stability | None:
        """The verdict, if this is a fixed point."""
        return None if self.stability is None or self.stability.verdict == "not a fixed point" else self.stability

    @property
    def _updates_differ(self) -> bool:
        """Behind a target network the two are the same, and their angle says nothing."""
        if self.semi is None or self.residual is None or np.isnan(self.angle):
            return False
        return not np.allclose(self.semi, self.residual, rtol=1e-6, atol=0)

    def _figures(self) -> dict[str, float]:
        return {
            **self.forecast.as_dict(),
            **self.forecast.remedies,
            "least_value": self.values[0],
            "greatest_value": self.values[1],
            "headroom": self.headroom,
            "angle": float(self.angle),
            "td_error": np.nan if self.stability is None else self.stability.residual,
            "leak": self.leak,
        }

    def _leading_mode(self, found: Stability) -> str:
        top = found.leading.real.max(initial=0)
        if top <= max(found.zero, found.error) or self.growth is None:
            return "No mode of this point's Jacobian is seen to grow."
        if found.verdict == "stable":
            return "Small steps with no lag would make a mode grow. The update's own optimiser and schedule hold it."
        if self.frozen_rate <= 0:
            cause = "bootstrapping is what makes it grow"
        else:
            cause = "it grows even without bootstrapping: the network's own curvature has a part"
        idealised = "With small steps and no lag, the" if np.isfinite(found.multiplier) else "The"
        return (
            f"{idealised} leading mode doubles in about {np.log(2) / top:.2g} / lr steps. "
            f"With constant targets its rate would be {self.frozen_rate:+.2g}, so {cause}. "
            f"Its growth comes from {_numbered(self.drivers, self.growth)}."
        )

    def _angle(self) -> str:
        if not self._updates_differ:
            return ""
        effect = "lowers" if self.angle < 90 else "does not lower"
        return f"The semi-gradient is {self.angle:.0f}° from the loss's gradient, so a small step {effect} the loss."

    def _plane(self) -> str:
        if self.landscape is None or self.leak > LEAKY:
            return ""
        text = "The landscape shows most of the motion" if self.leak < 0.5 else "The landscape is only a slice"
        if self.landscape.held_by_a_wall:
            return f"{text}. Its lowest point is at an edge: the update leads out of the picture."
        return f"{text}."


def span(ends: tuple[float, float]) -> str:
    """Write two values to three figures, with no exponent below a million."""
    return " to ".join(f"{float(f'{end:.3g}'):,g}" for end in ends)


def on_values(values: tuple[float, float], possible: tuple[float, float]) -> str:
    """Set the present values beside the possible ones."""
    start = f"The values now run from {span(values)}"
    if not np.isfinite(possible).any():
        return f"{start}, and we know no bound on them."
    return f"{start}, and the rewards allow {span(possible)}."


def on_doubt(risk: Forecast, spread: tuple[float, float] | None) -> str:
    """Say so if other samples disagree about the alarm."""
    if spread is None or not spread[0] <= risk.threshold < spread[1]:
        return ""
    return "That is a close call: of five runs ahead, only some set off the alarm. Ask again a little later."


def on_drivers(risk: Forecast, traits: list[str]) -> str:
    """Say which transitions drive a divergence, and what they have in common."""
    drivers = risk.drivers
    if not (risk.alarm and len(drivers)):
        return ""
    text = (
        f"At least half of the growth comes from {len(drivers):,} of {len(risk.rows):,} transitions, whose targets "
        "moved further than their own predictions."
    )
    if traits:
        text += f" Among them, {'; '.join(traits)}."
    else:
        text += " No reward, action or single feature sets them apart."
    return f"{text} See {_numbered(drivers, risk.pushes)}."


def on_remedies(risk: Forecast) -> str:
    """Say which of the changes that were run ahead turned the alarm off, best first, and which did not."""
    outcomes = {name: f"{IN_WORDS[name]} (to {score:.3g} times the range)" for name, score in risk.remedies.items()}
    helped = [words for name, words in outcomes.items() if risk.remedies[name] <= risk.threshold]
    failed = [words for words in outcomes.values() if words not in helped]
    sentences = []
    if helped:
        sentences.append(f"Of the changes that were run ahead in the same way, first try {helped[0]}.")
        if helped[1:]:
            sentences.append(f"The alarm is also off with {', or with '.join(helped[1:])}.")
        sentences.append("A change may only delay a divergence, or slow the learning, so check a rerun's return too.")
    if failed:
        sentences.append(f"Run ahead, the values still diverge with {', and with '.join(failed)}.")
    return " ".join(sentences)


def on_rate(headroom: float) -> str:
    """Say so if the optimiser's steps overshoot."""
    if not headroom < 1:
        return ""
    return f"The learning rate is too large: steps overshoot from {headroom:.2g} times this rate."


def _eigenvalues(found: Stability) -> str:
    names = [f"{value if value.imag else value.real:+.3g}" for value in found.eigenvalues]
    return shortlist(names, found.eigenvalues.real, LEADING) if names else "none"


def _numbered(drivers: Array, contributions: Array) -> str:
    """Name the transitions that contribute most, given strongest first. ``contributions`` has them all."""
    strongest = np.sort(contributions)[::-1][: len(drivers)]
    named = shortlist([str(row) for row in drivers], strongest, NAMED)
    return f"transitions {named}" if len(drivers) > 1 else f"transition {named}"


def shortlist(names: Sequence[str], values: Array, limit: int) -> str:
    """List the first few names, count the rest, and say how many of those tie with the last that is listed."""
    listed = ", ".join(names[:limit])
    if len(names) <= limit:
        return listed
    places = ranks(values)
    tied = np.count_nonzero(places[limit:] == places[limit - 1])
    text = f"{listed} and {len(names) - limit:,} more"
    return f"{text} ({tied:,} tied with the last named)" if tied else text
