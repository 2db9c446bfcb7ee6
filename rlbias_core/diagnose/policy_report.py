"""The report on a policy: its figures, and what they mean."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from rlbias_core._checks import Array
from rlbias_core._drawing.notebook import Table, table
from rlbias_core.diagnose.report import Report
from rlbias_core.policy import Ascent
from rlbias_core.statistics import Interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RESOLUTION = 1e-6  # two limits whose returns differ by a smaller share cannot be told apart
Obstacle = Literal["", "stalled", "unexplored", "even"]
OBSTACLES = {
    "kink": "met a non-differentiable point, so its result is from two coarser runs that agree.",
    "plateau": "is on a plateau, not at a fixed point. It leaves, if at all, more slowly than rounding can follow.",
    "endless": "made episodes last millions of steps, so its result is from two runs that cut them short, and agree.",
}


@dataclass(frozen=True, repr=False)
class PolicyReport(Report):
    """What ``diagnose_policy`` found. Intervals are 95%; an exact result's has no width.

    Attributes:
        biased: The update without γᵗ, or its mean over the episodes.
        unbiased: The gradient of the discounted return, likewise.
        angle: Between the two, in degrees; NaN if one vanishes or is lost in the noise.
        ratio: The biased update's norm over the unbiased one's.
        noise: The typical angle between the estimated and the true gradient; 0 if exact.
        gamma: The discount.
        episodes: The number of episodes; 0 if exact.
        truncated: How many of them were cut short.
        visits: The mean number of steps at each time t of an episode; empty if exact.
        ends: For a finite MDP, where the ``"biased"`` and ``"unbiased"`` updates lead.
        best: For a finite MDP with γ below 1, the best return of any policy; otherwise NaN.
        critic_gamma: The discount of the policy's critic, if it has one. The critic is used only if that is ``gamma``.
        obstacle: Why a sampled report has no angle, if that is known. It is ``"stalled"`` if the biased update cannot
            be told from zero, though the gradient can; ``"unexplored"`` if the episodes miss actions that matter; and
            ``"even"`` if they all earned the same.
        mean_return: The episodes' mean undiscounted return; NaN if exact. If it is not what your agent earns, the
            report is not on your agent: look for a missing wrapper or normalisation.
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
    critic_gamma: float | None = None
    obstacle: Obstacle = ""
    mean_return: float = np.nan

    @property
    def gain_lost(self) -> Interval:
        """The share of the best first-order gain that a biased step of the same norm gives up: 1 − cos(angle).

        Above 1, the biased step lowers the discounted return.
        """
        angles = np.radians([self.angle.mean, self.angle.low, self.angle.high])
        return Interval(*2 * np.sin(angles / 2) ** 2)

    @property
    def lost(self) -> float | None:
        """The discounted return to which the unbiased update converges, less the biased one's.

        It is NaN if either is undecided, and None if the report is sampled.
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

    def as_dict(self) -> dict[str, float]:
        """Return the figures as plain numbers, for a logger. One that is not finite, or not defined, is left out."""
        figures: dict[str, Any] = {"gamma": self.gamma}
        for name, interval in {"angle": self.angle, "gain_lost": self.gain_lost, "ratio": self.ratio}.items():
            if not np.isnan(interval.mean):
                figures |= {name: interval.mean, f"{name}_low": interval.low, f"{name}_high": interval.high}
        if self._is_exact:
            figures |= {f"{name}_return": end.value for name, end in self.ends.items() if end.decided}
            figures |= {"lost": self.lost, "best": self.best}
        else:
            figures |= {name: getattr(self, name) for name in ("noise", "episodes", "truncated", "mean_return")}
            figures["stalled"] = self.obstacle == "stalled"
        return {name: float(figure) for name, figure in figures.items() if np.isfinite(figure)}

    def table(self) -> Table:
        """Return the main figures."""
        rows: list[tuple[str, object]] = [
            ("angle between the updates, in degrees", self._cell(self.angle)),
            ("first-order gain in return given up, in %", self._cell(self.gain_lost, 100)),
            ("update norm, biased ÷ unbiased", self._cell(self.ratio)),
        ]
        if self._is_exact:
            source = "exact"
            for name, end in self.ends.items():
                rows.append((f"return that the {name} update reaches", end.value if end.decided else "undecided"))
            rows.append(("return lost to the bias", self.lost if self._is_decided else "undecided"))
        else:
            source = f"{self.episodes:,} episodes"
            rows.append(("sampling noise, in degrees", self.noise))
            rows.append(("mean undiscounted return", f"{self.mean_return:,.5g}"))
        return table(["Policy gradient", f"{source}, γ = {self.gamma:g}"], rows)

    def figure(self) -> "Figure":
        """Draw the two updates, beside where they lead or how they weight each time."""
        from rlbias_core.diagnose.figures import policy_figure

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
            return [self._turn(), self._where_they_converge()]
        return [self._sampled_turn(), self._how_it_was_sampled()]

    @property
    def _is_exact(self) -> bool:
        return bool(self.ends)

    @property
    def _is_decided(self) -> bool:
        return all(end.decided for end in self.ends.values())

    def _cell(self, value: Interval, scale: float = 1) -> str:
        if np.isnan(value.mean):
            return "undefined" if self._is_exact else "unknown"
        scaled = Interval(scale * value.mean, scale * value.low, scale * value.high)
        return f"{scaled.mean:.3g}" if self._is_exact else f"{scaled:.3g}"

    def _turn(self) -> str:
        angle = float(self.angle.mean)
        if np.isnan(angle):
            return "An update vanishes here, so there is no angle between the two."
        return (
            "The unbiased update weights time step t by γᵗ, and is the gradient of the discounted return. The biased "
            f"update drops γᵗ, which turns it by {_rounded(angle)}° and multiplies its norm by {self.ratio.mean:.3g}. "
            f"The norm only acts as a change of learning rate; the angle is the bias. {self._effect()}"
        )

    def _effect(self) -> str:
        if self.angle.low >= 90:
            return "A small biased step does not raise the discounted return."
        if self.angle.high >= 90:
            return "These episodes do not settle whether a small biased step raises the discounted return."
        bound = "" if self._is_exact else "at most "
        return (
            f"A small biased step still raises the discounted return, and gives up {bound}"
            f"{_rounded(100 * float(self.gain_lost.high))}% of what an unbiased step of the same norm would gain."
        )

    def _sampled_turn(self) -> str:
        if self.obstacle == "even":
            return (
                f"All {self.episodes:,} episodes had the same return, as when no reward is ever seen or the task is "
                "solved. They do not show which action is better, so the angle is unknown."
            )
        if self.obstacle == "unexplored":
            return (
                f"These {self.episodes:,} episodes are no fair sample of the policy, so the angle is unknown: the "
                "score function ∇ ln π should average to zero, and does not. That happens when a policy is so nearly "
                "deterministic that the rare actions which carry its gradient are never tried, or when its log_prob "
                "does not match its draws."
            )
        if self.obstacle == "stalled":
            return (
                f"With {self.episodes:,} episodes the biased update cannot be told from zero, though the gradient can. "
                "So there is no angle, and the discounted return can still rise. Either training without γᵗ has "
                "converged short of a maximum, or its update, which is the noisier, needs more episodes."
            )
        if np.isnan(self.angle.mean):
            return (
                f"With {self.episodes:,} episodes the gradient is lost in its own noise, so the angle is unknown. "
                "Play more episodes, or ask earlier in training. The gradient is nearly zero near a maximum, and also "
                "for a nearly deterministic policy, however poor. A FiniteMDP needs no episodes."
            )
        return f"{self._turn()} {self._against_noise()}"

    def _against_noise(self) -> str:
        if self.angle.low == 0:
            return f"The interval includes 0°, and noise alone turns this estimate by about {self.noise:.2g}°."
        # Noise falls as the root of the number of episodes. Find the number at which it equals the bias.
        noise = np.tan(np.radians(self.noise))
        bias = np.tan(np.radians(min(float(self.angle.mean), 45)))
        break_even = max(self.episodes * (noise / bias) ** 2, 1)
        return (
            f"Sampling noise turns this estimate by about {self.noise:.2g}°. It outweighs the bias in batches of "
            f"fewer than about {_rounded(round(break_even))} episodes, but it averages away and the bias does not."
        )

    def _how_it_was_sampled(self) -> str:
        text = "The estimate uses each episode's own returns, less a baseline that is fitted to the other episodes."
        if not self.truncated:
            return text
        text = f"Both updates count an episode's first {len(self.visits):,} steps. {text}"
        text += f" {self.truncated:,} of them were cut short, and "
        if self.critic_gamma == self.gamma:
            return (
                f"{text}the critic values what would have followed, rescaled if these rewards call for it. "
                "The intervals do not allow for its errors."
            )
        text += "nothing is added for what would have followed"
        if self.critic_gamma is None:
            return f"{text}."
        return f"{text}, since the critic is for γ = {self.critic_gamma:g}."

    def _where_they_converge(self) -> str:
        if not self._is_decided:
            return self._why_undecided()
        sentences = [self._cost()]
        if max(end.value for end in self.ends.values()) < self.best - 1e-3 * abs(self.best):
            sentences.append(
                f"The best return of any policy is {self.best:.4g}. State aliasing (states that the policy cannot tell "
                "apart), a local maximum or a plateau keeps both updates below it."
            )
        for name, end in self.ends.items():
            if end.at_edge:
                sentences.append(f"The {name} one met a boundary: past it, no policy is valid or no episode ends.")
            elif end.obstacle:
                sentences.append(f"The {name} one {OBSTACLES[end.obstacle]}")
        return " ".join(sentences)

    def _why_undecided(self) -> str:
        sentences = ["What the bias costs is undecided."]
        for name, end in self.ends.items():
            if end.decided:
                sentences.append(f"The {name} update converges to a return of {end.value:.5g}.")
            else:
                sentences.append(f"The {name} update was left at a return of {end.value:.5g}, {_doubt(end)}")
        if not np.isnan(self.best):
            sentences.append(f"The best return of any policy is {self.best:.4g}.")
        return " ".join(sentences)

    def _cost(self) -> str:
        biased = self.ends["biased"].value
        unbiased = self.ends["unbiased"].value
        if not self.lost:
            return f"Followed from here, both updates reach a return of {unbiased:.3g}: the bias costs nothing."
        text = f"Followed from here, the biased update reaches a return of {biased:.5g}, "
        text += f"and the unbiased one {unbiased:.5g}. "
        if self.lost > 0:
            return f"{text}The bias costs {self.lost:.3g} in discounted return."
        return f"{text}The biased one does better: a gradient can stop at a local maximum, or on a plateau."


def _rounded(value: float) -> str:
    """Write a number to two significant figures, with no exponent unless it is tiny."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:g}"


def _doubt(end: Ascent) -> str:
    """Say why an ascent's end is undecided, and what to do."""
    if end.at_edge:
        return (
            "at a boundary: past it, no policy is valid or no episode ends, and it might go on along that boundary. "
            "Use a softmax policy, and give every step some probability of ending the episode."
        )
    if end.obstacle == "kink":
        return (
            "where its steps shrank to nothing, as they do where a policy is non-differentiable, and coarser runs "
            "did not agree. Use a smooth policy, with tanh in place of ReLU, or pass more steps."
        )
    if end.obstacle == "endless":
        return (
            "after its episodes had become all but endless, and two runs that cut them short did not converge to one "
            "return. Give every step some probability of ending the episode, or pass more steps."
        )
    return "and had not converged. Pass more steps; if that never helps, it may be going round a cycle."
