"""Episodes as flat arrays of samples."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from rlbias_core._checks import Array, as_array, column, number, require
from rlbias_core._compiled import compiled

MAX_EPISODES = 10**7


@dataclass(frozen=True)
class Episodes:
    """The D samples of several episodes, one episode after another. Lists and tensors are copied to arrays.

    Attributes:
        observations: Shape ``(D, ...)``.
        actions: As the policy drew them, before clipping, shape ``(D, components)``, or ``(D,)`` for one component.
            Discrete actions count from 0.
        rewards: Shape ``(D,)``.
        time: Each step's t, counted from the start of its episode, even if the record joins it part-way. A new
            episode begins wherever t is not one more than before.
        truncated: Whether each episode was cut short, as by a time limit, rather than terminated.
        last_observations: The observation after each episode's last step, for a critic to value. It is optional.
        draws: For a policy that squashes its actions, what it drew before that. Only ``collect`` records them.
    """

    observations: Array
    actions: Array
    rewards: Array
    time: Array
    truncated: Array
    last_observations: Array | None = field(default=None, repr=False)
    draws: Array | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        observations = as_array("observations", self.observations, None)
        if observations.ndim == 0 or observations.size == 0:
            raise ValueError(f"observations is empty: it needs one row a step, but has shape {observations.shape}.")
        n = len(observations)
        actions = as_array("actions", self.actions)
        if actions.shape[:1] != (n,) or not actions.size:
            raise ValueError(f"actions must have one row for each of the {n} steps, but has shape {actions.shape}.")
        time = column("time", self.time, n, "steps")
        require("time", time, (time >= 0) & (time == time.round()), "whole numbers from 0")
        vars(self).update(
            observations=observations,
            actions=actions.reshape(n, -1),
            rewards=column("rewards", self.rewards, n, "steps"),
            time=time.astype(np.int64),
        )
        episodes = "episodes (one begins wherever time does not rise by 1)"
        truncated = column(
            "truncated", np.atleast_1d(as_array("truncated", self.truncated)), len(self.starts), episodes
        )
        require("truncated", truncated, np.isin(truncated, (0, 1)), "True or False, or 1 or 0")
        vars(self).update(truncated=truncated.astype(bool))
        if self.last_observations is not None:
            last = as_array("last_observations", self.last_observations, None)
            shape = (len(self.starts), *observations.shape[1:])
            if last.shape != shape:
                raise ValueError(f"last_observations must have shape {shape}, one an episode, but has {last.shape}.")
            vars(self).update(last_observations=last)

    @classmethod
    def from_rollout(
        cls,
        observations: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        terminated: ArrayLike,
        next_observations: ArrayLike,
        time: ArrayLike,
    ) -> Self:
        """Cut the rollout of a vector environment into episodes and parts of episodes.

        Each argument has the shape ``(steps, envs, ...)``, as in a single-file PPO.

        Args:
            observations: The observation before each step.
            actions: The action that the policy drew, before clipping.
            rewards: Each step's reward.
            terminated: Whether the step reached a terminal state. A time limit is none.
            next_observations: The observation after the step, before any reset.
            time: The step's t in its episode. Give −1 to the step that Gymnasium spends on a reset, to leave it out:
                after each step, ``t = np.where(terminated | truncated, -1, t + 1)``.
        """
        clock = as_array("time", time)
        given = {"observations": observations, "actions": actions, "rewards": rewards, "terminated": terminated}
        arrays = {}
        for name, value in (given | {"next_observations": next_observations, "time": time}).items():
            array = as_array(name, value, None)
            if array.shape[:2] != clock.shape or clock.ndim != 2:
                raise ValueError(f"{name} must have shape (steps, envs, ...), but has {array.shape}.")
            arrays[name] = array.swapaxes(0, 1)[clock.T >= 0]
        begins = (np.diff(clock.T, prepend=-2) != 1) | (clock.T == 0)
        part = begins[clock.T >= 0].cumsum() - 1
        # With the latest beginnings first, no part's t can seem to run on into the next part.
        order = np.argsort(-arrays["time"][begins[clock.T >= 0]][part], kind="stable")
        last = order[np.diff(part[order], append=-1) != 0]
        ends = arrays["terminated"] != 0
        if ends.sum() > ends[last].sum():
            raise ValueError("time runs on past a step that terminated. Start it again with each episode.")
        steps = {name: arrays[name][order] for name in ("observations", "actions", "rewards", "time")}
        return cls(**steps, truncated=~ends[last], last_observations=arrays["next_observations"][last])

    @classmethod
    def _as_played(cls, **arrays: Array | None) -> Self:
        """Wrap a simulator's own arrays, with no checks: an action that has overflowed is recorded as it is."""
        episodes = object.__new__(cls)
        vars(episodes).update(arrays)
        return episodes

    @cached_property
    def starts(self) -> Array:
        """The index of each episode's first step."""
        return np.flatnonzero(np.diff(self.time, prepend=-2) != 1)

    @cached_property
    def last_steps(self) -> Array:
        """The index of each episode's last step."""
        return np.append(self.starts[1:], len(self)) - 1

    def __len__(self) -> int:
        return len(self.time)

    def returns(self, gamma: float, after: ArrayLike | None = None) -> Array:
        """Return the discounted return Gₜ = Σₖ γᵏ rₜ₊ₖ for each step.

        Args:
            gamma: The discount.
            after: For each episode, the value of what follows its last step. By default it is 0, even if the episode
                was cut short.
        """
        gamma = number("gamma", gamma, 0, 1)
        rewards = self.rewards
        if after is not None:
            rewards = rewards.copy()
            rewards[self.last_steps] += gamma * column("after", after, len(self.starts), "episodes")
        return _returns(rewards, self.time, gamma)

    def totals(self, gamma: float = 1.0) -> Array:
        """Return each episode's return, from its first recorded step.

        Args:
            gamma: The discount.
        """
        return self.returns(gamma)[self.starts]


@compiled()
def _returns(rewards: Array, time: Array, gamma: float) -> Array:
    result = rewards.copy()
    for k in range(len(time) - 1, 0, -1):
        if time[k] == time[k - 1] + 1:
            result[k - 1] += gamma * result[k]
    return result
