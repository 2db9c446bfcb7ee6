"""The report on a temporal-difference update: its figures, and what they mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rlbias_core._checks import Array
from rlbias_core._drawing.notebook import Table, table
from rlbias_core.diagnose.forecasting import Forecast
from rlbias_core.diagnose.remedies import IN_WORDS
from rlbias_core.diagnose.report import Report, largest_first, ranks
from rlbias_core.landscape import Landscape
from rlbias_core.value import Stability

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEAKY = 0.9  # a plane is not drawn if a larger share of the force points out of it
LEADING = 3  # eigenvalues in the table
VERDICTS = {
    "stable": "These parameters are a stable fixed point: the update undoes any small change to the values.",
    "saddle": "These parameters are a saddle: a fixed point at which some small changes decay, and others grow.",
    "unstable": "These parameters are an unstable fixed point: the update makes small changes grow.",
    "marginal": "These parameters are a marginal fixed point: no small change grows, but not every one decays.",
    "undecided": "We could not decide whether these parameters are a stable fixed point.",
}
NAMED = 8  # transitions


@dataclass(frozen=True, repr=False, kw_only=True)
class QReport(Report):
    """What ``diagnose_update`` or ``diagnose_q`` found.

    The fields from ``semi`` on analyse the present parameters. If that was ``left_out``, they are None or NaN.

    Attributes:
        forecast: Whether the values will diverge, with the transitions responsible and any cures that were tried.
        traits: What sets those transitions apart from the others, in a few phrases.
        values: The least and the greatest prediction at the transitions that were used.
        possible: The least and the greatest value that the rewards allow; infinite if we know no bound.
        rows: The indices of those transitions.
        total_rows: How many the update has.
        has_target_network: Whether the update has one.
        scope: What the analysis takes in, in words.
        left_out: What could not be analysed and why, in words; empty if nothing.
        others: The figures from four other samples of the transitions; empty if all were used, or it was too costly.
        semi: The semi-gradient's force, over the flat trainable parameters.
        residual: The residual gradient's.
        angle: Between them, in degrees; NaN if one vanishes.
        stability: The verdict of ``stability``, with the eigenvalues.
        growth: Each transition's contribution to the top eigenvalue's real part; they sum to it.
        frozen_rate: That sum, along the same eigenvector, if the targets were constant.
        plane: The landscape's axes, as orthonormal rows over the parameters.
        landscape: The effective landscape of the force within that plane. The network is at 0.
        leak: The norm of the force that points out of the plane, as a share of the whole, over the landscape's box.
        headroom: The factor by which the learning rate can grow before a mode that small steps would damp overshoots.
            Below 1 it is too large. NaN without an SGD, or an Adam or RMSprop that has taken a step, and under
            BatchNorm in training mode.
    """

    forecast: Forecast
    traits: list[str]
    values: tuple[float, float]
    possible: tuple[float, float]
    rows: Array
    total_rows: int
    has_target_network: bool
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
        """The transitions that raise the top eigenvalue, strongest first; or the forecast's, if that was left out."""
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

        def with_range(name: str, figure: float, form: str) -> str:
            if name not in self.spread:
                return form.format(figure)
            return f"{form} ({form} to {form} over five samples)".format(figure, *self.spread[name])

        risk = self.forecast
        is_known = np.isfinite(self.possible).any()
        rows: list[tuple[str, object]] = [
            ("divergence alarm", "on" if risk.alarm else "off"),
            ("values now", span(self.values)),
            ("values that the rewards allow", span(self.possible) if is_known else "not known"),
            (f"predicted peak of |Q| ÷ {risk.scale_name}", with_range("score", risk.score, "{:.3g}")),
            ("forecast horizon, in gradient steps", f"{risk.horizon:,}"),
        ]
        if np.isfinite(self.headroom):
            rows.append(("learning rate that overshoots ÷ yours", with_range("headroom", self.headroom, "{:.3g}")))
        if self._updates_differ:
            rows.append(("angle to the residual gradient", with_range("angle", self.angle, "{:.1f}°")))
        if self.stability is not None:
            rows.append(("root-mean-square TD error δ", self.stability.residual))
        if (found := self._fixed_point) is not None:
            rows += [("kind of fixed point", found.verdict), ("top eigenvalues of the Jacobian", _eigenvalues(found))]
        return table(["TD update", f"{len(self.rows):,} of {self.total_rows:,} transitions"], rows)

    def figure(self) -> "Figure":
        """Draw the look-ahead run; or at a fixed point, a phase portrait and the contributions to the top eigenvalue.

        Away from a fixed point the force is nearly constant over a small box, whether or not the values will diverge.
        So the portrait is drawn there only if the force turns round within the box, and no cure was tried.
        """
        from rlbias_core.diagnose.figures import forecast_figure, q_figure

        land, found = self._portrait, self._fixed_point
        if land is None or found is None or self.plane is None or self.growth is None:
            return forecast_figure(self.forecast, land)
        eigenvector = self.plane @ found.modes[0] if len(found.modes) else np.zeros(2)
        return q_figure(land, eigenvector, self.rows, self.growth)

    @property
    def reading(self) -> list[str]:
        """What it means, in a few short paragraphs, with what matters most first."""
        paragraphs = [
            f"{self.forecast.reason} {on_values(self.values, self.possible)}",
            on_doubt(self.forecast, self.spread.get("score")),
            on_drivers(self.forecast, self.traits),
            on_cures(self.forecast),
            on_learning_rate(self.headroom),
        ]
        if (found := self._fixed_point) is not None:
            paragraphs += [f"{VERDICTS[found.verdict]} {found.reason}", self._top_eigenvector(found)]
        paragraphs += [self._plane(), self._target_network(), self._angle(), self.scope, self.left_out]
        return [each for each in paragraphs if each]

    @property
    def _fixed_point(self) -> Stability | None:
        """The verdict, if this is a fixed point."""
        return None if self.stability is None or self.stability.verdict == "not a fixed point" else self.stability

    @property
    def _portrait(self) -> Landscape | None:
        """The landscape, if the figure draws its plane."""
        if self.landscape is None or self.leak > LEAKY or not self.landscape.force.any():
            return None
        force = self.landscape.force.reshape(-1, len(self.landscape.grid.cells))
        turns_round = (force @ force.mean(0) <= 0).any()
        return self.landscape if self._fixed_point or (turns_round and not self.forecast.remedies) else None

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

    def _top_eigenvector(self, found: Stability) -> str:
        top = found.leading.real.max(initial=0)
        if top <= max(found.zero, found.error) or self.growth is None:
            return "No eigenvalue of the update's Jacobian is seen to have a positive real part."
        if found.verdict == "stable":
            return (
                "With small steps and no target network, a change along the top eigenvector would grow. "
                "The update's own optimiser and schedule prevent that."
            )
        if self.frozen_rate <= 0:
            cause = "bootstrapping is what makes it grow"
        else:
            cause = "it grows even without bootstrapping: the network's own curvature has a part"
        idealised = "With small steps and no target network, a" if np.isfinite(found.multiplier) else "A"
        return (
            f"{idealised} change along the top eigenvector doubles in about {np.log(2) / top:.3g} / η steps, at a "
            f"learning rate of η. With constant targets its growth rate would be {self.frozen_rate:+.2g}, so {cause}. "
            f"Its growth comes from {_numbered(self.drivers, self.growth)}."
        )

    def _angle(self) -> str:
        if not self._updates_differ:
            return ""
        effect = "lowers" if self.angle < 90 else "does not lower"
        return (
            f"The semi-gradient is {self.angle:.0f}° from the residual gradient, which differentiates through the "
            f"targets too. So a small semi-gradient step {effect} the loss."
        )

    def _plane(self) -> str:
        if self._portrait is None:
            return ""
        share = "most" if self.leak < 0.5 else "only part"
        return f"The figure shows the update on a slice through the parameters, which holds {share} of its motion."

    def _target_network(self) -> str:
        if not self.has_target_network or (self._fixed_point is None and self._portrait is None):
            return ""
        subject = "That slice is" if self._fixed_point is None else "The eigenvalues and eigenvectors are"
        return f"{subject} for a target network that has caught up with the model."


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
    return "That is a close call: of five look-ahead runs, only some raised the alarm. Ask again a little later."


def on_drivers(risk: Forecast, traits: list[str]) -> str:
    """Say which transitions drive a divergence, and what they have in common."""
    drivers = risk.drivers
    if not (risk.alarm and len(drivers)):
        return ""
    text = (
        f"At least half of the growth comes from {len(drivers):,} of {len(risk.rows):,} sampled transitions, whose "
        "targets moved further than their own predictions in the look-ahead run."
    )
    if traits:
        text += f" Among them, {'; '.join(traits)}."
    else:
        text += " No reward, action or single feature sets them apart."
    return f"{text} By index, from the largest contribution: {_numbered(drivers, risk.pushes)}."


def on_cures(risk: Forecast) -> str:
    """Say which of the changes that were tried turned the alarm off, best first, and which did not."""
    if not risk.remedies:
        return ""
    outcomes = {name: f"{IN_WORDS[name]} ({peak:.3g})" for name, peak in risk.remedies.items()}
    helped = [words for name, words in outcomes.items() if risk.remedies[name] <= risk.threshold]
    failed = [words for words in outcomes.values() if words not in helped]
    sentences = [f"Each possible cure had its own look-ahead run, with its peak |Q| ÷ {risk.scale_name} in brackets."]
    if helped:
        sentences.append(f"First try {helped[0]}.")
        if helped[1:]:
            sentences.append(f"The alarm is also off with {', or with '.join(helped[1:])}.")
    if failed:
        sentences.append(f"The alarm stays on with {', and with '.join(failed)}.")
    if helped:
        sentences.append("A change may only delay a divergence, or slow the learning, so check a rerun's return too.")
    return " ".join(sentences)


def on_learning_rate(headroom: float) -> str:
    """Say so if the optimiser's steps overshoot."""
    if not headroom < 1:
        return ""
    return f"The learning rate is too large: steps overshoot at any learning rate above {headroom:.2g} times yours."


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
