"""The report on a temporal-difference update: its figures, and what they mean."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from rlbias_core._checks import Array
from rlbias_core.diagnose.report import Report
from rlbias_core.landscape import Landscape
from rlbias_core.value import Stability
from rlbias_core.views import Table, q_figure, table

NAMED = 5  # rows
VERDICTS = {
    "stable": "This point is stable: the update undoes any small change to the values.",
    "saddle": "This point is a saddle: the update draws some changes back, and makes others grow.",
    "unstable": "This point is unstable: the update makes small changes grow.",
    "marginal": "This point is marginal: nothing grows, but the update does not undo every change.",
    "undecided": "We could not decide whether this point is stable.",
    "not a fixed point": "The network is still moving, so its eigenvalues say how nearby runs draw together or apart.",
}
PLAIN_SCOPE = (
    "This analyses the plain full-batch update on the squared error, without a target network, Huber loss or Adam. "
    "Each of those changes the dynamics."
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

    @property
    def drivers(self) -> Array:
        """The rows of the batch that push the leading mode to grow, strongest first."""
        pushing = (self.growth > 1e-9 * np.abs(self.growth).max()).sum()
        strongest_first = np.argsort(-self.growth, kind="stable")
        return self.rows[strongest_first[:pushing]]

    def table(self) -> Table:
        """Return the main figures."""
        leading = [f"{value if value.imag else value.real:+.3g}" for value in self.stability.eigenvalues[:3]]
        rows: list[tuple[str, object]] = [
            ("verdict", self.stability.verdict),
            ("leading eigenvalues", ", ".join(leading) if leading else "none"),
            ("root-mean-square δ", self.stability.residual),
            ("length of the semi-gradient", float(np.linalg.norm(self.semi))),
            ("length of the residual gradient", float(np.linalg.norm(self.residual))),
            ("angle between them", "undefined" if np.isnan(self.angle) else f"{self.angle:.1f}°"),
            ("share of the update that leaves the plane", f"{self.leak:.0%}"),
        ]
        return table(["Q-learning", f"{len(self.rows):,} of {self.total_rows:,} transitions"], rows)

    def figure(self) -> Figure:
        """Draw the landscape, and the rows that matter most to the leading mode."""
        return q_figure(self.landscape, self.rows, self.growth)

    @property
    def reading(self) -> list[str]:
        """What it means, in a few short paragraphs."""
        analysis = [self._verdict(), self._leading_mode(), f"{self._angle()} {self._plane()}", self.scope]
        return [*self._impossible_values(), *analysis]

    def _impossible_values(self) -> list[str]:
        """Speak up if a value lies outside the possible range by more than the range's own width."""
        low, high = self.possible
        width = high - low if high > low else 1.0
        if low - width <= self.values[0] and self.values[1] <= high + width:
            return []
        return [
            f"The values run from {self.values[0]:.3g} to {self.values[1]:.3g}, but this batch's rewards allow only "
            f"{low:.4g} to {high:.4g}. Unless larger rewards lie outside the batch, the network has diverged, or "
            "started far off."
        ]

    def _verdict(self) -> str:
        text = f"{VERDICTS[self.stability.verdict]} {self.stability.reason}"
        if len(self.rows) < self.total_rows:
            text += f" All this is for a random sample of {len(self.rows):,} transitions."
        return text

    def _leading_mode(self) -> str:
        top = self.stability.eigenvalues.real.max(initial=0)
        if top <= max(self.stability.zero, self.stability.error):
            return "No mode of this point's Jacobian is seen to grow."
        if self.frozen_rate <= 0:
            cause = "bootstrapping is what makes it grow"
        else:
            cause = "it grows even without bootstrapping: the network's own curvature has a part"
        pushes = np.sort(self.growth[self.growth > 0])[::-1]
        share = pushes[:NAMED].sum() / pushes.sum() if len(pushes) else 0.0
        named = [str(row) for row in self.drivers[:NAMED]]
        noun = "rows" if len(named) > 1 else "row"
        return (
            f"The leading mode doubles in about {np.log(2) / top:.2g} / lr steps. "
            f"With the targets held still its rate would be {self.frozen_rate:+.2g}, so {cause}. "
            f"Of all the push on it, {share:.0%} comes from {noun} {', '.join(named)}."
        )

    def _angle(self) -> str:
        if np.isnan(self.angle):
            return "An update vanishes here, so there is no angle between the two."
        effect = "lowers" if self.angle < 90 else "does not lower"
        return f"The updates are {self.angle:.0f}° apart, so a small semi-gradient step {effect} the Bellman loss."

    def _plane(self) -> str:
        faithful = "shows most of the motion" if self.leak < 0.5 else "is only a slice of the motion"
        text = f"Over the picture, {self.leak:.0%} of the update's length leaves the plane, so it {faithful}."
        if self.landscape.held_by_a_wall:
            text += " Its lowest ground is at an edge: the update leads out of the picture."
        return text
