"""An update's transitions. They are kept as they were given, so that a float64 analysis loses no digit of them."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rlbias_core._checks import Array, as_array, column, number
from rlbias_core._torch.calling import Form, evaluating, input_form, rehearse
from rlbias_core._torch.parameters import as_tensor, trainable
from rlbias_core._torch.probe import close, two_orders
from rlbias_core.mdp import Transitions

Rows = dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class Data:
    """Named ``columns`` of N transitions, as arrays or tensors, and each transition's share of the weight."""

    columns: dict[str, Any]
    shares: Array

    @staticmethod
    def of(rows: Mapping[str, Any]) -> "Data":
        """Check a user's rows, and copy them."""
        if not isinstance(rows, Mapping) or not rows:
            raise ValueError(f"rows must be a dictionary of tensors, but is {rows!r:.60}.")
        columns = {name: _copied(name, values) for name, values in rows.items()}
        lengths = {name: len(values) if values.ndim else 0 for name, values in columns.items()}
        n = max(lengths.values())
        if not n or min(lengths.values()) < n:
            raise ValueError(f"rows must hold the same number of rows, at least 1, under each name, but has {lengths}.")
        return Data(columns, np.full(n, 1 / n))

    @property
    def nbytes(self) -> int:
        """The size of the data, as they were given."""
        return sum(values.nbytes for values in self.columns.values())

    def weighted(self, weights: ArrayLike | None) -> Self:
        """Return the same transitions with other weights, if any are given."""
        if weights is None:
            return self
        shares = column("weights", weights, len(self.shares), "transitions")
        if shares.min() < 0 or not shares.any():
            raise ValueError("weights must be at least 0, and not all 0.")
        return replace(self, shares=shares / shares.sum())

    def take(self, rows: Array | slice) -> Self:
        """Return some of the transitions."""
        shares = self.shares[rows]
        if not np.ndim(shares) or not len(shares):
            raise ValueError(f"rows must be a list or slice that picks at least one transition, but is {rows!r}.")
        if shares.any():
            shares = shares / shares.sum()
        return replace(self, columns={name: values[rows] for name, values in self.columns.items()}, shares=shares)

    def sample(self, limit: int, rng: np.random.Generator) -> Array:
        """Return the indices of the transitions that have weight, or of a random sample of them."""
        rows = np.flatnonzero(self.shares)
        return np.sort(rng.choice(rows, limit, replace=False)) if len(rows) > limit else rows

    def rows_for(self, model: nn.Module) -> Rows:
        """Return the rows on a model's device, and in its precision."""
        return {name: as_tensor(model, values) for name, values in self.columns.items()}


def _copied(name: str, values: Any) -> Tensor | Array:
    if isinstance(values, Tensor):
        return values.detach().to("cpu", copy=True)
    return as_array(f"rows[{name!r}]", values, None, finite=False)  # a mask may be infinite


@dataclass(frozen=True)
class DistinctStates:
    """The M states that need a value, in order of first appearance, and which of them is each transition's s and s′."""

    states: Array
    of_state: Array
    of_next_state: Array


@dataclass(frozen=True, eq=False)
class QData(Data):
    """A batch of transitions, as one network takes them.

    Attributes:
        form: How it takes states.
        rows_interact: Whether its values at one state depend on the others. Then it sees terminal states too, as it
            would in the user's own loop.
    """

    form: Form
    rows_interact: bool

    @classmethod
    def of_batch(cls, q: nn.Module, batch: Transitions, gamma: float) -> Self:
        """Check that q gives one value for each of a batch's states and actions."""
        gamma = check_problem(batch, gamma)
        trainable(q, "q")
        states = batch.states[[0, -1, 0]]
        form, values = input_form(q, states, "q")
        _check_values(values, len(states), batch)
        columns = {
            "states": batch.states,
            "actions": batch.actions,
            "rewards": batch.rewards,
            "next_states": batch.next_states,
            "discounts": gamma * ~batch.terminated,
            "terminated": batch.terminated,
        }
        rows_interact = bool(batch.terminated.any()) and _rows_interact(q, form, batch.states)
        return cls(columns=columns, shares=batch.weights, form=form, rows_interact=rows_interact)

    def rows_for(self, model: nn.Module) -> Rows:
        """Return the rows on a model's device, and in its precision."""
        rows = {name: as_tensor(model, self.columns[name]) for name in ("actions", "rewards", "discounts")}
        rows["states"] = self.form(model, self.columns["states"])
        next_states = self.columns["next_states"] if self.rows_interact else self._successors()
        rows["next_states"] = self.form(model, next_states)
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


def _rows_interact(q: nn.Module, form: Form, states: Array) -> bool:
    if any(isinstance(part, nn.modules.batchnorm._BatchNorm) for part in q.modules()):
        return True  # as soon as it is in training mode
    forwards, backwards = two_orders(len(states))

    def differ() -> bool:
        among_more = q(form(q, states[forwards])).flip(0)[:-1]
        return not close(q(form(q, states[backwards])), among_more)

    with torch.no_grad(), evaluating(q):
        return rehearse(q, differ)


def _check_values(values: object, states: int, batch: Transitions) -> None:
    """Refuse outputs that are not one value an action. Unless it was told ``n_actions``, a batch may lack a few."""
    actions = batch.n_actions
    wanted = f"q must return one value for each state and action, shape ({states}, {actions}) for {states} states"
    if not isinstance(values, Tensor) or not values.is_floating_point():
        raise ValueError(f"{wanted}, but returned {getattr(values, 'dtype', type(values).__name__)}.")
    if values.ndim != 2 or len(values) != states or values.shape[1] < actions:
        raise ValueError(f"{wanted}, but returned {tuple(values.shape)}.")
    outputs = values.shape[1]
    if outputs == actions:
        return
    remedy = (
        f"If all {outputs} are actions, give Transitions n_actions={outputs}. If they are quantiles, atoms or several "
        "heads, reduce them to one value an action, or write the update as a TDUpdate."
    )
    several_an_action = actions > 1 and outputs % actions == 0 and outputs > 2 * actions
    if batch.n_actions_given or several_an_action:
        raise ValueError(f"{wanted}, but returned {tuple(values.shape)}. {remedy}")
    warnings.warn(f"q has {outputs} outputs, but the batch's actions reach only {actions - 1}. {remedy}", stacklevel=4)
