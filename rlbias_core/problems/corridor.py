"""The aliased corridor as a Gymnasium environment."""

from typing import Any

import gymnasium

from rlbias_core._checks import count


class Corridor(gymnasium.Env):
    """``alias.corridor``, with all its states aliased: they give the same observation.

    Args:
        length: How many steps s₂ lies after s₁.
    """

    def __init__(self, length: int = 1) -> None:
        self.length = count("length", length)
        self.observation_space = gymnasium.spaces.Discrete(1)
        self.action_space = gymnasium.spaces.Discrete(2)
        self._place = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict]:
        """Start in s₁, as in Gymnasium.

        Args:
            seed: Not used: nothing is random.
            options: Not used.
        """
        super().reset(seed=seed)
        self._place = 0
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        """Take one step, as in Gymnasium.

        Args:
            action: 0 for a₁, or 1 for a₂.
        """
        gives_up = self._place == 0 and action == 1
        arrived = self._place == self.length
        self._place += 1
        return 0, float(arrived and action == 1), bool(gives_up or arrived), False, {}
