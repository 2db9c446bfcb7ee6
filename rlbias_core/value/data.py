"""An update's rows. They are kept as they were given, so that a float64 analysis loses no digit of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rlbias_core._checks import Array, as_array, number
from rlbias_core._torch import as_tensor, input_form, trainable
from rlbias_core.mdp import Transitions

Rows = dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class Data:
    """Named ``columns`` of N rows, as arrays or tensors, and each row's share of the weight."""

    columns: dict[str, Any]
    shares: Array

    @staticmethod
    def of(rows: Mapping[str, Any]) -> "Data":
        """Check a user's rows, and copy them."""
        if not isinstance(rows, Mapping) or not rows:
            raise ValueError(f"rows must be a dictionary of tensors, but is {rows!r:.60}.")
        columns = {name: _column(name, column) for name, column in rows.items()}
        lengths = {name: len(column) if column.ndim else 0 for name, column in columns.items()}
        n = max(lengths.values())
        if not n or min(lengths.values()) < n:
            raise ValueError(f"rows must hold the same number of rows, at least 1, under each name, but has {lengths}.")
        return Data(columns, np.full(n, 1 / n))

    def weighted(self, weights: ArrayLike | None) -> Self:
        """Return the same rows with other weights, if any are given."""
        if weights is None:
            return self
        shares = as_array("weights", weights)
        n = len(self.shares)
        if shares.shape not in ((n,), (n, 1)):
            raise ValueError(f"weights must have one value for each of the {n} rows, but has shape {shares.shape}.")
        if shares.min() < 0 or not shares.any():
            raise ValueError("weights must be at least 0, and not all 0.")
        return replace(self, shares=shares.ravel() / shares.sum())

    def take(self, rows: Array | slice) -> Self:
        """Return some of the rows."""
        shares = self.shares[rows]
        if not np.ndim(shares) or not len(shares):
            raise ValueError(f"rows must be a list or slice of at least one row, but is {rows!r}.")
        if shares.any():
            shares = shares / shares.sum()
        return replace(self, columns={name: column[rows] for name, column in self.columns.items()}, shares=shares)

    def rows_for(self, model: nn.Module) -> Rows:
        """Return the rows on a model's device, and in its precision."""
        return {name: as_tensor(model, column) for name, column in self.columns.items()}


def _column(name: str, column: Any) -> Tensor | Array:
    if isinstance(column, Tensor):
        return column.detach().clone()
    return as_array(f"rows[{name!r}]", column, None, finite=False)  # a mask may be infinite


@dataclass(frozen=True)
class DistinctStates:
    """The M states that need a value, in order of first appearance, and which of them is each row's s and s′."""

    states: Array
    of_state: Array
    of_next_state: Array


@dataclass(frozen=True, eq=False)
class QData(Data):
    """A batch of transitions, with the ``form`` in which a network takes its states."""

    form: Callable[[nn.Module, Array], Tensor]

    @classmethod
    def of_batch(cls, q: nn.Module, batch: Transitions, gamma: float) -> Self:
        """Check that q gives one value for each of a batch's states and actions."""
        gamma = check_problem(batch, gamma)
        trainable(q, "q")
        states = batch.states[[0, -1, 0]]
        form, values = input_form(q, states, "q")
        _check_values(values, len(states), batch.n_actions)
        columns = {
            "states": batch.states,
            "actions": batch.actions,
            "rewards": batch.rewards,
            "next_states": batch.next_states,
            "discounts": gamma * ~batch.terminated,
            "terminated": batch.terminated,
        }
        return cls(columns, batch.weights, form)

    def rows_for(self, model: nn.Module) -> Rows:
        """Return the rows on a model's device, and in its precision."""
        rows = {name: as_tensor(model, self.columns[name]) for name in ("actions", "rewards", "discounts")}
        rows["states"] = self.form(model, self.columns["states"])
        # Batch norm learns from terminal states too, as it would in the user's own loop.
        sees_all = any(isinstance(part, nn.modules.batchnorm._BatchNorm) for part in model.modules())
        rows["next_states"] = self.form(model, self.columns["next_states"] if sees_all else self._successors())
        return rows

    @cached_property
    def distinct(self) -> DistinctStates:
        """The states that need a value, each once."""
        every = np.concatenate([self.columns["states"], self._successors()])
        numbers: dict[bytes, int] = {}
        index = np.array([numbers.setdefault(state.tobytes(), len(numbers)) for state in every])
        first_appearances = np.unique(index, return_index=True)[1]
        return DistinctStates(every[first_appearances], *index.reshape(2, -1))

    def _successors(self) -> Array:
        """A terminal s′ needs no value, and may be a placeholder that no network can take. So s stands in for it."""
        states = self.columns["states"]
        ended = self.columns["terminated"].reshape(-1, *[1] * (states.ndim - 1))
        return np.where(ended, states, self.columns["next_states"])


def check_problem(batch: Transitions, gamma: float) -> float:
    """Check a batch and its discount, and return γ."""
    if not isinstance(batch, Transitions):
        raise ValueError(f"batch must be a Transitions(...), but is a {type(batch).__name__}.")
    return number("gamma", gamma, 0, 1)


def _check_values(values: object, states: int, actions: int) -> None:
    if isinstance(values, Tensor) and values.ndim == 2 and len(values) == states and values.shape[1] >= actions:
        return
    returned = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
    raise ValueError(
        f"q must return one value for each state and action, shape ({states}, {actions}) for {states} states, "
        f"but returned {returned}."
    )
