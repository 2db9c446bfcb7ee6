"""``TDUpdate.q_learning`` in closed form, for Q(s, a) = φ(s) · θ(a), at many θ at once.

θ is flat: all of θ(a₁), then all of θ(a₂), and so on.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from rlbias_core._checks import Array, as_array, check_fits, one_of
from rlbias_core._waiting import WORK_AT_ONCE, slices
from rlbias_core.mdp import Transitions
from rlbias_core.value.data import check_problem
from rlbias_core.value.update import METHODS, Method, td_target


@dataclass(frozen=True)
class LinearProblem:
    """A batch whose states are feature vectors. A discount is γ, or 0 where s′ is terminal."""

    features: Array
    next_features: Array
    discounts: Array
    batch: Transitions

    @classmethod
    def of(cls, batch: Transitions, gamma: float) -> "LinearProblem":
        """Read a batch's states as features."""
        discounts = check_problem(batch, gamma) * ~batch.terminated
        features = batch.states.reshape(len(batch), -1).astype(float)
        next_features = batch.next_states.reshape(len(batch), -1).astype(float)
        return cls(features, next_features, discounts, batch)

    @cached_property
    def successor(self) -> Array:
        """γφ(s′), or zero where s′ is terminal."""
        return self.next_features * self.discounts[:, None]

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of actions and of features."""
        return self.batch.n_actions, self.features.shape[1]

    @cached_property
    def taken(self) -> Array:
        """∇Q(s, a) for each transition's own action, shape (N, A × F)."""
        size = len(self.batch) * math.prod(self.shape)
        check_fits("The batch's transitions × parameters", 8 * size, "Use fewer transitions or features.")
        return self.rows(self.features, self.batch.actions)

    def rows(self, features: Array, actions: Array) -> Array:
        """Return ∇Q: each row of features in its action's place, shape (N, A × F)."""
        placed = np.eye(self.shape[0])[actions][:, :, None] * features[:, None, :]
        return placed.reshape(len(features), self.shape[0] * self.shape[1])

    def table(self, theta: ArrayLike, name: str = "theta") -> Array:
        """Check flat parameters (..., A × F) and return them as (..., A, F)."""
        flat = as_array(name, theta)
        actions, features = self.shape
        if flat.shape[-1:] != (actions * features,):
            raise ValueError(
                f"{name} must end in an axis of {actions} actions × {features} features, but has shape {flat.shape}."
            )
        return flat.reshape(*flat.shape[:-1], actions, features)

    def errors(self, table: Array) -> tuple[Array, Array]:
        """Return the TD errors δ, shape (..., N), and the next states' action values, (A, ..., N)."""
        predictions = table.reshape(*table.shape[:-2], -1) @ self.taken.T
        next_values = np.tensordot(np.moveaxis(table, -2, 0), self.next_features.T, 1)
        return predictions - td_target(self.batch.rewards, self.discounts, next_values.max(0)), next_values

    def loss(self, table: Array) -> Array:
        """Return Σ w δ², shape (...)."""
        return self._in_slices(self._loss, table)

    def force(self, table: Array, method: Method) -> Array:
        """Return a method's force, shape (..., A × F)."""
        return self._in_slices(partial(self._force, method=method), table)

    def _in_slices(self, function: Callable[[Array], Array], table: Array) -> Array:
        """Take many θ a slice at a time, so that their action values fit in memory and Ctrl-C is heard."""
        values = math.prod(table.shape[:-1]) * len(self.batch)
        if table.ndim == 2 or values <= WORK_AT_ONCE:
            return function(table)
        parts = slices(len(table), cost=values // len(table))
        return np.concatenate([function(table[part]) for part in parts])

    def _loss(self, table: Array) -> Array:
        return self.errors(table)[0] ** 2 @ self.batch.weights

    def _force(self, table: Array, method: Method) -> Array:
        errors, next_values = self.errors(table)
        slopes = 2 * self.batch.weights * errors
        force = -slopes @ self.taken
        if method == "residual":
            greedy = next_values.argmax(0)
            parts = [(slopes * (greedy == action)) @ self.successor for action in range(self.batch.n_actions)]
            force += np.concatenate(parts, axis=-1)
        return force


def linear_loss(batch: Transitions, gamma: float) -> Callable[[ArrayLike], Array]:
    """Return the Bellman loss of Q(s, a) = φ(s) · θ(a), as a function from θ ``(..., A × F)`` to Σ w δ² ``(...)``.

    θ is flat: all of θ(a₁), then all of θ(a₂), and so on. The weights w are the batch's.

    Args:
        batch: Transitions whose states are vectors of F features.
        gamma: The discount.
    """
    problem = LinearProblem.of(batch, gamma)
    return lambda theta: problem.loss(problem.table(theta))


def linear_force(batch: Transitions, gamma: float, method: Method = "semi") -> Callable[[ArrayLike], Array]:
    """Return the force of the same linear model as ``linear_loss``, as a function of θ ``(..., A × F)``.

    Args:
        batch: Transitions whose states are vectors of F features.
        gamma: The discount.
        method: ``"semi"`` gives −2 Σ w δ ∇Q(s, a). ``"residual"`` adds 2 Σ w δ γ∇max Q(s′, ·), through the first
            of the greedy actions when they tie.

    Example:
        >>> from rlbias_core.problems import four_states
        >>> linear_force(four_states.batch(), 0.9)([-2, 1]).round(4).tolist()
        [0.0155, -0.0055]
    """
    one_of("method", method, METHODS)
    problem = LinearProblem.of(batch, gamma)
    return lambda theta: problem.force(problem.table(theta), method)


def linear_q(batch: Transitions, theta: ArrayLike) -> nn.Linear:
    """Return the linear model Q(s, a) = φ(s) · θ(a) as a float64 torch module.

    Args:
        batch: Gives the numbers of actions and features.
        theta: The parameters, shape ``(A × F,)``.
    """
    table = LinearProblem.of(batch, 0).table(theta)
    if table.ndim != 2:
        raise ValueError(f"theta must be one flat vector, but has shape {np.shape(theta)}.")
    q = nn.Linear(table.shape[1], table.shape[0], bias=False, device="meta")  # draws no random numbers
    q.weight = nn.Parameter(torch.from_numpy(table))
    return q
