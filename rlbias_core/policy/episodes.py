"""Episodes as flat arrays of samples."""

from dataclasses import dataclass

from numba import njit

from rlbias_core._checks import Array


@dataclass(frozen=True)
class Episodes:
    """The D steps of several episodes, one episode after another.

    Attributes:
        observations: Shape ``(D, ...)``.
        actions: As the policy drew them, before clipping, shape ``(D, components)``. A choice counts from 0.
        rewards: Shape ``(D,)``.
        time: Each step's t, counted from the start of its episode.
        truncated: Whether each episode was cut short, rather than ended.
    """

    observations: Array
    actions: Array
    rewards: Array
    time: Array
    truncated: Array

    def __len__(self) -> int:
        return len(self.time)

    def returns(self, gamma: float) -> Array:
        """Return Gₜ = Σₖ γᵏ rₜ₊ₖ for each step. Nothing is added for an episode that was cut short.

        Args:
            gamma: The discount.
        """
        return _returns(self.rewards, self.time, float(gamma))

    def totals(self, gamma: float = 1.0) -> Array:
        """Return each episode's return.

        Args:
            gamma: The discount.
        """
        return self.returns(gamma)[self.time == 0]


@njit(cache=True)
def _returns(rewards: Array, time: Array, gamma: float) -> Array:
    result = rewards.copy()
    for k in range(len(time) - 1, 0, -1):
        if time[k]:
            result[k - 1] += gamma * result[k]
    return result
