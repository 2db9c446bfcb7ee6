"""A task in which a noisy observation aliases early and late steps, with one setting for how strongly."""

from typing import Any

import gymnasium
import numpy as np
import scipy
import torch
from numpy.typing import ArrayLike
from torch import nn

from rlbias_core._checks import Array, number
from rlbias_core._torch.calling import evaluating
from rlbias_core._torch.parameters import as_floats

MORNING = 5  # steps
DAY = 20
GAMMA = 0.8
QUANTILES = 2000  # of the noise, over which a policy's return is summed


class Forager(gymnasium.Env):
    """A day has 20 steps. Action 0 (the meadow) has reward 1 in the first 5, and action 1 (the wood) in the rest.

    The forager has no clock. Its observation is a reading of the light, x = ±√(1 − blur) + √blur z, where z is standard
    normal noise and the sign is + in the first 5 steps.

    Args:
        blur: The share of the reading's variance that is noise. At 0 no states are aliased, and at 1 all are.

    Example:
        >>> blind = Forager(blur=1)
        >>> [round(blind.threshold_return(blind.threshold(gamma)), 2) for gamma in (GAMMA, 1)]
        [3.36, 1.58]
    """

    def __init__(self, blur: float) -> None:
        self.blur = number("blur", blur, 0, 1)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
        self.action_space = gymnasium.spaces.Discrete(2)
        self._signal = np.sqrt(1 - self.blur)
        self._noise = np.sqrt(self.blur)
        self._time = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict]:
        """Start a day, as in Gymnasium.

        Args:
            seed: For the noise.
            options: Not used.
        """
        super().reset(seed=seed)
        self._time = 0
        return self._reading(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict]:
        """Forage for one step, as in Gymnasium.

        Args:
            action: 0 for the meadow, or 1 for the wood.
        """
        reward = float(action == (0 if self._time < MORNING else 1))
        self._time += 1
        return self._reading(), reward, self._time == DAY, False, {}

    def threshold(self, gamma: float = GAMMA) -> float:
        """Return the reading above which the meadow is the better choice, if step t has weight γᵗ.

        Args:
            gamma: The discount. At 1 every step has the same weight, as in the biased update.
        """
        morning, afternoon = _weights(gamma)
        if self.blur == 1:
            return -np.inf if morning > afternoon else np.inf
        return float(self.blur * np.log(afternoon / morning) / (2 * self._signal))

    def threshold_return(self, threshold: float, gamma: float = GAMMA) -> float:
        """Return, in closed form, the return of choosing the meadow above a reading.

        Args:
            threshold: That reading.
            gamma: The discount.
        """
        means = np.array([self._signal, -self._signal])
        meadow = scipy.stats.norm.sf(threshold, means, self._noise) if self.blur else means > threshold
        return _return(meadow, gamma)

    def policy_return(self, policy: nn.Module, gamma: float = GAMMA) -> float:
        """Return a policy's expected return, by quadrature over the noise.

        Args:
            policy: As in ``train_policy``.
            gamma: The discount.
        """
        noise = self._noise * scipy.stats.norm.ppf((np.arange(QUANTILES) + 0.5) / QUANTILES)
        meadow = [meadow_chances(policy, mean + noise).mean() for mean in (self._signal, -self._signal)]
        return _return(np.array(meadow), gamma)

    def _reading(self) -> Array:
        mean = self._signal if self._time < MORNING else -self._signal
        return np.array([mean + self._noise * self.np_random.standard_normal()], dtype=np.float32)


def meadow_chances(policy: nn.Module, readings: ArrayLike) -> Array:
    """Return the probability that a policy chooses the meadow at each reading.

    Args:
        policy: As in ``train_policy``.
        readings: Shape ``(N,)``.
    """
    with evaluating(policy), torch.no_grad():
        given = policy(as_floats(policy, np.reshape(readings, (-1, 1))))
    probabilities = given.softmax(1) if isinstance(given, torch.Tensor) else given.probs
    return probabilities[:, 0].cpu().double().numpy()


def _weights(gamma: float) -> tuple[float, float]:
    """Return the morning's total weight, and the afternoon's."""
    discounts = number("gamma", gamma, 0, 1) ** np.arange(DAY)
    return discounts[:MORNING].sum(), discounts[MORNING:].sum()


def _return(meadow: Array, gamma: float) -> float:
    """Return the return from the probabilities of the meadow in the morning and in the afternoon."""
    morning, afternoon = _weights(gamma)
    return float(morning * meadow[0] + afternoon * (1 - meadow[1]))
