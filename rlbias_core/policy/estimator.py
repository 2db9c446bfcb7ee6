"""The one place that says how a sample enters a policy gradient: its weight × its surrogate objective."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch import Tensor

from rlbias_core._checks import Array
from rlbias_core.policy.episodes import Episodes
from rlbias_core.policy.regression import fitted_weights

Weighting = Literal["uniform", "discounted", "rescaled", "sampled", "matched", "learned", "perturbed"]
ExactWeighting = Literal["discounted", "uniform"]  # the two state distributions, which need no sample
WEIGHTINGS: dict[str, ExactWeighting] = {"biased": "uniform", "unbiased": "discounted"}


@dataclass(frozen=True)
class Estimator:
    """An update ascends w · (ρ A + α ln π − β ρ ln ρ), with ρ = π / π_old: equations 23 and 24 of Pan et al.

    The advantage A and the state weight w come from episodes of π_old, and are not differentiated. At π = π_old, and
    without the two penalties, the gradient is w A ∇ ln π. ``PolicyConfig`` describes the fields.
    """

    gamma: float
    weighting: Weighting = "uniform"
    standardize: bool = False
    kl: float = 0.0
    reverse_kl: float = 0.0

    def advantages(self, episodes: Episodes) -> Array:
        """Return each sample's A: its Monte-Carlo return G or, if standardised, (G − b) / std G.

        The baseline b is the mean return under this estimator's own state distribution, so the advantages that an
        epoch ascends sum to zero. Returns fall with t, and with the plain mean those weighted by γᵗ would not.
        """
        returns = episodes.returns(self.gamma)
        if not self.standardize:
            return returns
        shares = self.state_weights(episodes) * self.chances(episodes)
        baseline = np.average(returns, weights=shares / shares.max())  # even shares give the plain mean, to the bit
        return (returns - baseline) / (returns.std() + 1e-8)

    def state_weights(self, episodes: Episodes) -> Array:
        """Return each sample's w."""
        discounts = self._discounts(episodes)
        match self.weighting:
            case "uniform" | "sampled" | "perturbed":
                return np.ones(len(episodes))
            case "discounted":
                return discounts
            case "rescaled":
                return discounts / discounts.mean()
            case "matched":
                return np.full(len(episodes), discounts.mean())
            case "learned":
                return fitted_weights(episodes.observations.reshape(len(episodes), -1), discounts)

    def chances(self, episodes: Episodes) -> Array:
        """Return each sample's relative probability of being drawn, which is a second way to weight it."""
        match self.weighting:
            case "sampled":
                return self._discounts(episodes)
            case "perturbed":
                first_components = episodes.observations.reshape(len(episodes), -1)[:, 0]
                return np.where(np.abs(first_components) < 0.01, 5.0, 1.0)
            case _:
                return np.ones(len(episodes))

    def draw(self, episodes: Episodes, rng: np.random.Generator) -> Array:
        """Return the indices of as many samples as there are, drawn with replacement."""
        edges = self.chances(episodes).cumsum()
        return edges[:-1].searchsorted(rng.random(len(episodes)) * edges[-1], "right")

    def objective(self, log_pi: Tensor, log_old: Tensor, advantages: Tensor, weights: Tensor) -> Tensor:
        """Return each sample's term, from ln π and ln π_old at its action."""
        log_ratio = log_pi - log_old
        surrogate = log_ratio.exp() * (advantages - self.reverse_kl * log_ratio) + self.kl * log_pi
        return weights * surrogate

    def _discounts(self, episodes: Episodes) -> Array:
        return self.gamma ** episodes.time.astype(float)
