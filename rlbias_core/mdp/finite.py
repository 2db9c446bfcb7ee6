"""A Markov decision process as tables, and its exact values."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from rlbias_core._checks import Array, as_array, check_fits, number
from rlbias_core._gym import opened
from rlbias_core._waiting import interruptibly
from rlbias_core.mdp.environments import tables

SLACK = 1e-6  # probabilities that sum to within this of 1 are scaled to sum to 1


@dataclass(frozen=True, init=False, eq=False)
class FiniteMDP:
    """S states and A actions, copied into read-only NumPy arrays of at most 8 GB each.

    Args:
        transitions: P(s′ | s, a), shape ``(S, A, S)``. A row's missing mass, if above 10⁻⁶, ends the episode. So
            does reaching a state that every action keeps in place with zero reward.
        rewards: The expected reward of each state and action, shape ``(S, A)``.
        start: The distribution of the first state, shape ``(S,)``.
        gamma: The discount, from 0 to 1.
    """

    transitions: Array
    rewards: Array
    start: Array
    gamma: float

    def __init__(self, transitions: ArrayLike, rewards: ArrayLike, start: ArrayLike, gamma: float) -> None:
        for name, given in (("transitions", transitions), ("rewards", rewards), ("start", start)):
            check_fits(name, 8 * _size(given), "The tables are dense: use fewer states or actions.")
        table = as_array("transitions", transitions)
        pay = as_array("rewards", rewards)
        if table.ndim != 3 or table.shape[0] != table.shape[2] or not table.size:
            raise ValueError(f"transitions must have shape (S, A, S), but has shape {table.shape}.")
        if pay.shape != table.shape[:2]:
            raise ValueError(f"rewards must have shape (S, A) = {table.shape[:2]}, but has shape {pay.shape}.")
        arrays = {
            "transitions": distributions("transitions", table, table.shape, whole=False),
            "rewards": pay,
            "start": distributions("start", start, table.shape[:1]),
        }
        for name, array in arrays.items():
            array.flags.writeable = False
            object.__setattr__(self, name, array)
        object.__setattr__(self, "gamma", number("gamma", gamma, 0, 1))

    @classmethod
    def from_gymnasium(cls, env: Any, gamma: float = 0.9) -> Self:
        """Read the table of a toy-text environment.

        States and actions keep the environment's order, counted from 0. Repeated entries add up, and a terminated one
        gives its reward and ends the episode. A time limit is no part of the table. The limit is 2²⁷ for S × A × S.

        A wrapper may recode observations as one-hot, and no more. One with a ``step`` of its own is refused. One with
        its own ``reset``, or a subclass of Gymnasium's environments, is played to see that the table holds. Any other
        class of environment is taken at its word.

        Args:
            env: An id, a function that makes an environment, or an environment.
            gamma: The discount.

        Raises:
            ValueError: If a wrapper or a subclass may change the observations, actions, starts, rewards or endings.

        Example:
            >>> lake = FiniteMDP.from_gymnasium("FrozenLake-v1", gamma=0.9)
            >>> lake.optimal_values()[0].round(4).item()
            0.0689
        """
        with opened(env) as instance:
            return cls(*tables(instance), gamma)

    @property
    def terminal(self) -> Array:
        """Whether each state is absorbing with zero reward, shape ``(S,)``."""
        return ((self.transitions.diagonal(0, 0, 2).T == 1) & (self.rewards == 0)).all(1)

    def values(self, probabilities: ArrayLike, gamma: float | None = None) -> Array:
        """Return each state's value under a policy, shape ``(S,)``.

        Args:
            probabilities: The policy, shape ``(S, A)``.
            gamma: The discount; by default the MDP's own.
        """
        gamma = self.gamma if gamma is None else number("gamma", gamma, 0, 1)
        policy = self._policy(probabilities)
        chain = self._chain(policy)
        pay = (policy * self.rewards).sum(1)
        matters = _reached(chain.T, pay != 0)  # any other state is worth 0, even if it never ends
        return self._sum(chain, matters, gamma, pay)

    def visits(self, probabilities: ArrayLike, gamma: float | None = None) -> Array:
        """Return a policy's discounted state distribution, Σ γᵗ Pr(sₜ = s). It is not scaled to sum to 1.

        Args:
            probabilities: The policy, shape ``(S, A)``.
            gamma: The discount; by default the MDP's own. With 1, this is how often an episode is in each state.
        """
        gamma = self.gamma if gamma is None else number("gamma", gamma, 0, 1)
        chain = self._chain(self._policy(probabilities))
        start = self.start * ~self.terminal
        return self._sum(chain, _reached(chain, start > 0), gamma, start, forward=True)

    def optimal_values(self) -> Array:
        """Return the best value of each state, shape ``(S,)``, by policy iteration."""
        policy = np.full(self.rewards.shape, 1 / self.rewards.shape[1])
        while True:
            values = self.values(policy)
            ahead = self.rewards + self.gamma * self.transitions @ values
            # Change only where it gains, so that a tie never leads into an endless loop.
            gains = ahead.max(1) > values + 1e-12 * np.abs(ahead).max()
            greedy = np.arange(ahead.shape[1]) == ahead.argmax(1, keepdims=True)
            better = np.where(gains[:, None], greedy, policy)
            if np.array_equal(better, policy):
                return values
            policy = better

    def _policy(self, probabilities: ArrayLike) -> Array:
        return distributions("policy", probabilities, self.rewards.shape)

    def _chain(self, policy: Array) -> Array:
        return (policy[:, None] @ self.transitions)[:, 0] * ~self.terminal

    def _sum(self, chain: Array, states: Array, gamma: float, terms: Array, forward: bool = False) -> Array:
        """Return Σ (γP)ᵗ terms, or the same with Pᵀ, over some of the states."""
        inner = chain[np.ix_(states, states)]
        total = np.zeros(len(chain))
        if gamma == 1 and not (ends := _reached(inner.T, inner.sum(1) < 1 - 1e-13)).all():
            raise ValueError(
                f"Episodes never end from state {np.flatnonzero(states)[ends.argmin()]} under this policy, so its "
                "undiscounted state distribution is infinite. Give the MDP a terminal state, or let a row sum to "
                "less than 1."
            )
        system = np.eye(len(inner)) - gamma * (inner.T if forward else inner)
        total[states] = interruptibly(np.linalg.solve, system, terms[states])
        return total


def distributions(name: str, value: ArrayLike, shape: tuple[int, ...], whole: bool = True) -> Array:
    """Check probabilities along the last axis. Unless ``whole``, they may sum to less than 1."""
    array = as_array(name, value)
    if array.shape != shape:
        raise ValueError(f"{name} must give probabilities of shape {shape}, but has shape {array.shape}.")
    sums = array.sum(-1, keepdims=True)
    bad = (array < 0).any(-1, keepdims=True) | (sums > 1 + SLACK) | (whole & (sums < 1 - SLACK))
    if bad.any():
        where = tuple(np.argwhere(bad)[0, :-1].tolist())
        culprit = f"row {list(where)}" if where else "it"
        raise ValueError(
            f"{name} must hold probabilities, at least 0 and summing to {'1' if whole else 'at most 1'}, but "
            f"{culprit} has sum {sums[where][0]:.7g} and least {array[where].min():g}."
        )
    return array / np.where(sums > 1 - SLACK, sums, 1)


def _size(table: Any) -> int:
    """Count a table's entries without building it: a broadcast array or a repeated list can stand for a vast one."""
    if isinstance(table, list | tuple) and table:
        return len(table) * _size(table[0])
    return math.prod(getattr(table, "shape", ()))


def _reached(chain: Array, sources: Array) -> Array:
    if not sources.any() or sources.all():
        return sources
    links = scipy.sparse.csr_array(chain > 0)
    return np.isfinite(scipy.sparse.csgraph.dijkstra(links, indices=np.flatnonzero(sources), min_only=True))
