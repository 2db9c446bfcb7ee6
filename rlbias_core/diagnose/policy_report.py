"""The report on a policy: its figures, and what they mean."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from rlbias_core._checks import Array
from rlbias_core.diagnose.report import Report
from rlbias_core.policy import Ascent
from rlbias_core.statistics import Interval
from rlbias_core.views import Table, policy_figure, table

RESOLUTION = 1e-6  # two ends whose returns differ by a smaller share cannot be told apart


@dataclass(frozen=True, repr=False)
class PolicyReport(Report):
    """What ``diagnose_policy`` found. Intervals are 95%; an exact result's has no width.

    Attributes:
        biased: The update without γᵗ, or its mean over the episodes.
        unbiased: The gradient of the discounted return, likewise.
        angle: Between the two, in degrees; NaN if one vanishes or is lost in the noise.
        ratio: The biased update's length over the unbiased one's.
        noise: The typical angle between the estimated and the true gradient; 0 if exact.
        gamma: The discount.
        episodes: The number of episodes; 0 if exact.
        truncated: How many of them were cut short.
        visits: The mean number of steps at each time t of an episode; empty if exact.
        ends: For a finite MDP, where the ``"biased"`` and ``"unbiased"`` updates lead.
        best: For a finite MDP with γ below 1, the best return of any policy; otherwise NaN.
    """

    biased: Array
    unbiased: Array
    angle: Interval
    ratio: Interval
    noise: float
    gamma: float
    episodes: int
    truncated: int
    visits: Array
    ends: dict[str, Ascent]
    best: float = np.nan

    @property
    def lost(self) -> float | None:
        """The discounted return at the unbiased update's end, less that at the biased one's.

        It is NaN if either end is undecided, and None if the report is sampled.
        """
        if not self._is_exact:
            return None
        if not self._is_decided:
            return np.nan
        biased = self.ends["biased"].value
        unbiased = self.ends["unbiased"].value
        scale = max(abs(biased), abs(unbiased), abs(self.ends["biased"].start_value))
        if abs(unbiased - biased) <= RESOLUTION * scale:
            return 0.0
        return unbiased - biased

    def table(self) -> Table:
        """Return the main figures."""
        rows: list[tuple[str, object]] = [
            ("angle, in degrees", self._cell(self.angle)),
            ("length, biased over unbiased", self._cell(self.ratio)),
        ]
        if self._is_exact:
            source = "exact"
            for name, end in self.ends.items():
                rows.append((f"return where the {name} update ends", end.value if end.decided else "undecided"))
            rows.append(("return lost", self.lost if self._is_decided else "undecided"))
        else:
            source = f"{self.episodes:,} episodes"
            rows.append(("sampling noise, in degrees", self.noise))
        return table(["Policy gradient", f"{source}, γ = {self.gamma:g}"], rows)

    def figure(self) -> Figure:
        """Draw the two updates, beside where they lead or how they weight each time."""
        return policy_figure(
            angle=self.angle,
            ratio=float(self.ratio.mean),
            noise=self.noise,
            ends=self.ends,
            visits=self.visits,
            gamma=self.gamma,
        )

    @property
    def reading(self) -> list[str]:
        """What it means, in a few short paragraphs."""
        if self._is_exact:
            return [self._turn(), self._where_they_end()]
        return [self._sampled_turn(), self._how_it_was_sampled()]

    @property
    def _is_exact(self) -> bool:
        return bool(self.ends)

    @property
    def _is_decided(self) -> bool:
        return all(end.decided for end in self.ends.values())

    def _cell(self, value: Interval) -> str:
        if np.isnan(value.mean):
            return "undefined"
        return f"{value.mean:.3g}" if self._is_exact else f"{value:.3g}"

    def _turn(self) -> str:
        angle = float(self.angle.mean)
        if np.isnan(angle):
            return "An update vanishes here, so there is no angle between the two."
        effect = "still raises" if angle < 90 else "does not raise"
        return (
            f"Dropping γᵗ turns the update by {angle:.2g}° and multiplies its length by {self.ratio.mean:.3g}. "
            "The length only changes the learning rate; the turn is the bias. "
            f"A small biased step {effect} the discounted return."
        )

    def _sampled_turn(self) -> str:
        if not self.biased.any():
            return f"None of the {self.episodes:,} episodes gave a gradient, as when no reward is ever seen."
        if np.isnan(self.angle.mean) or (self.angle.low == 0 and self.angle.high == 180):
            return (
                f"With {self.episodes:,} episodes the gradient is lost in its own noise, so the angle is unknown. "
                "Play more episodes, or ask earlier in training: near a peak the gradient is nearly zero."
            )
        return f"{self._turn()} {self._against_noise()}"

    def _against_noise(self) -> str:
        if self.angle.low == 0:
            return f"The interval includes 0°, and noise alone turns this estimate by about {self.noise:.2g}°."
        # Noise falls as the root of the number of episodes. Find the number at which it equals the bias.
        noise = np.tan(np.radians(self.noise))
        bias = np.tan(np.radians(min(float(self.angle.mean), 45)))
        break_even = max(self.episodes * (noise / bias) ** 2, 1)
        rounded = float(f"{break_even:.2g}")
        return (
            f"Sampling noise turns this estimate by about {self.noise:.2g}°. It outweighs the bias in batches of "
            f"fewer than about {rounded:,.0f} episodes, but it averages away and the bias does not."
        )

    def _how_it_was_sampled(self) -> str:
        text = "The estimate uses raw Monte-Carlo returns, summed over each episode, with no baseline."
        if self.truncated:
            text += f" {self.truncated:,} episodes were cut short, and nothing is added for what would have followed."
        return text

    def _where_they_end(self) -> str:
        if not self._is_decided:
            return self._why_undecided()
        sentences = [self._cost()]
        if max(end.value for end in self.ends.values()) < self.best - 1e-3 * abs(self.best):
            sentences.append(
                f"The best return is {self.best:.4g}: an alias, a local peak or a plateau holds both below it."
            )
        for name, end in self.ends.items():
            if end.at_edge:
                sentences.append(f"The {name} one stopped at an edge: past it, no policy is valid or no episode ends.")
            elif end.obstacle == "kink":
                sentences.append(f"The {name} one met a kink, so its end comes from two coarser runs that agree.")
        return " ".join(sentences)

    def _why_undecided(self) -> str:
        sentences = ["What the bias costs is undecided."]
        for name, end in self.ends.items():
            if end.decided:
                sentences.append(f"The {name} update ends at a return of {end.value:.5g}.")
            else:
                sentences.append(f"The {name} update was left at a return of {end.value:.5g}, {_doubt(end)}")
        if not np.isnan(self.best):
            sentences.append(f"The best return is {self.best:.4g}.")
        return " ".join(sentences)

    def _cost(self) -> str:
        biased = self.ends["biased"].value
        unbiased = self.ends["unbiased"].value
        if not self.lost:
            return f"Followed from here, both updates reach a return of {unbiased:.3g}: the bias costs nothing."
        text = f"Followed from here, the biased update reaches a return of {biased:.5g}, "
        text += f"and the unbiased one {unbiased:.5g}. "
        if self.lost > 0:
            return f"{text}The bias costs {self.lost:.3g}."
        return f"{text}The biased one does better: a gradient finds only a local peak."


def _doubt(end: Ascent) -> str:
    """Say why an ascent's end is undecided, and what to do."""
    if end.at_edge:
        return (
            "at an edge: past it, no policy is valid or no episode ends, and it might go on along that edge. "
            "Use a softmax policy, and give every step some chance of ending the episode."
        )
    if end.obstacle == "kink":
        return (
            "where its steps shrank to nothing, as they do along a kink, and coarser runs found no common end. "
            "Use a smooth policy, with tanh in place of ReLU, or pass more steps."
        )
    if end.obstacle == "plateau":
        return "on a plateau that it is leaving more slowly than rounding can follow. Start from another policy."
    return "and had not settled. Pass more steps; if that never helps, it may be going round a cycle."
