"""A batch of transitions."""

from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rlbias_core._checks import Array, as_array, check_fits, column, count, require
from rlbias_core._gym import opened
from rlbias_core.mdp.environments import Behaviour, stream


@dataclass(frozen=True, init=False, eq=False)
class Transitions:
    """A batch of N transitions (s, a, r, s′), copied into read-only NumPy arrays.

    Args:
        states: Features or observations, shape ``(N, ...)``.
        actions: Whole numbers from 0, shape ``(N,)`` or ``(N, 1)``, like the next two.
        rewards: The rewards.
        next_states: The same shape as ``states``.
        terminated: True or 1 where s′ is terminal, so that its value is zero. An episode that a
            time limit cut short is *not* terminated.
        n_actions: By default, one more than the largest action. If it is given, a network must have as many outputs.
        weights: Each transition's weight in the loss; equal by default. They are scaled to sum to 1.
    """

    states: Array
    actions: Array
    rewards: Array
    next_states: Array
    terminated: Array
    n_actions: int
    weights: Array
    n_actions_given = False  # whether n_actions was given, so that the batch may be held to it

    def __init__(
        self,
        states: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_states: ArrayLike,
        terminated: ArrayLike,
        n_actions: int | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        now = as_array("states", states, None)
        then = as_array("next_states", next_states, None)
        if now.ndim == 0 or now.size == 0:
            raise ValueError(f"states is empty: it needs one row a transition, but has shape {now.shape}.")
        if then.shape != now.shape:
            raise ValueError(f"next_states must have the shape of states, {now.shape}, but has {then.shape}.")
        n = len(now)
        common = np.result_type(now, then)
        taken = column("actions", actions, n, "states")
        require("actions", taken, (taken >= 0) & (taken == taken.round()), "whole numbers from 0")
        object.__setattr__(self, "n_actions_given", n_actions is not None)
        n_actions = int(taken.max()) + 1 if n_actions is None else count("n_actions", n_actions)
        require("actions", taken, taken < n_actions, f"below n_actions={n_actions}, counting from 0")
        ended = column("terminated", terminated, n, "states")
        require("terminated", ended, np.isin(ended, (0, 1)), "True or False, or 1 or 0")
        shares = np.ones(n) if weights is None else column("weights", weights, n, "states")
        require("weights", shares, (shares >= 0) & shares.any(), "at least 0 and not all 0")
        arrays = {
            "states": now.astype(common, copy=False),
            "actions": taken.astype(np.int64),
            "rewards": column("rewards", rewards, n, "states"),
            "next_states": then.astype(common, copy=False),
            "terminated": ended.astype(bool),
            "weights": shares / shares.sum(),
        }
        for name, array in arrays.items():
            array.flags.writeable = False
            object.__setattr__(self, name, array)
        object.__setattr__(self, "n_actions", n_actions)

    @classmethod
    def from_gymnasium(cls, env: Any, steps: int = 1000, seed: int = 0, *, policy: Behaviour | None = None) -> Self:
        """Collect ``steps`` transitions, starting a new episode whenever one ends.

        A truncated episode's last step keeps its true next state, and is not terminated. A Box observation keeps its
        shape and type; discrete ones become one-hot, and dictionaries and tuples are flattened in their space's order.
        Actions count from 0, wherever the space starts.

        Args:
            env: An id, a function that makes an environment, or an environment, with Discrete actions. A vector
                environment may have any autoreset mode.
            steps: The number of transitions. They may take up to 8 GB.
            seed: For the environment and the actions.
            policy: Maps one state, encoded as above, to an action from 0. By default, actions are uniformly random.

        Example:
            >>> Transitions.from_gymnasium("CartPole-v1", steps=300).states.shape
            (300, 4)
        """
        steps = count("steps", steps)
        seed = count("seed", seed, 0)
        with opened(env) as instance:
            rows, n_actions = stream(instance, seed, policy)
            first = next(rows)
            row_bytes = 2 * first[0].nbytes + 250  # both states, and the Python objects that hold them
            check_fits(f"{steps:,} steps of env", steps * row_bytes, "Use fewer steps, or smaller observations.")
            states, actions, rewards, reached, ended = zip(*islice(chain([first], rows), steps), strict=True)
        return cls(
            states=states, actions=actions, rewards=rewards, next_states=reached, terminated=ended, n_actions=n_actions
        )

    def __len__(self) -> int:
        return len(self.actions)
