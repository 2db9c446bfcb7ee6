"""Q-learning from one table of action values, at the distinct states.

δ is not written again here. The update's own functions run, with states replaced by their numbers and the network by a
look-up in the table.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from rlbias_core._checks import Array
from rlbias_core._torch import has_hooks, is_pure, rehearse, rows_are_independent, trainable
from rlbias_core.value.data import QData
from rlbias_core.value.update import Method, TDUpdate, altered, is_q_learning

# Forward and backward over M states costs about 3M. Row by row it is 3N, and N more for the targets.
PAYS_BELOW = 4 / 3


def can_merge(update: TDUpdate) -> bool:
    """Whether this is Q-learning with one network, whose values, in its present mode, depend on the state alone."""
    data = update.data
    if not (isinstance(data, QData) and is_q_learning(update)) or update.lagged is not None or has_hooks(update.model):
        return False
    states = data.distinct.states

    def values_at(picked: Array) -> Tensor:
        return update.model(data.form(update.model, states[picked]))

    def probe() -> bool:
        return rows_are_independent(values_at, len(states), trainable(update.model))

    with torch.no_grad():
        pure = is_pure(update.model, lambda: values_at(data.distinct.of_state[[0, -1]]))
    return pure and rehearse(update.model, probe)


def numbered(update: TDUpdate) -> TDUpdate:
    """Return a Q-learning update whose rows hold the numbers of their states, for ``on_table``."""
    assert isinstance(update.data, QData)
    device = update.weights.device
    numbers = {
        "states": torch.tensor(update.data.distinct.of_state, device=device),
        "next_states": torch.tensor(update.data.distinct.of_next_state, device=device),
    }
    return altered(update, rows=update.rows | numbers)


def on_table(numbered_update: TDUpdate, values: Tensor, next_values: Tensor) -> TDUpdate:
    """Return the update that reads Q(s, ·) from one table, and Q(s′, ·) from another."""

    def look_up(table: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda numbers: table.index_select(0, numbers)

    return altered(numbered_update, model=look_up(values), lagged=look_up(next_values))


class Merged(TDUpdate):
    """An update that takes both sides of δ from one pass of its network."""

    def __init__(self, update: TDUpdate) -> None:
        vars(self).update(vars(update))
        self._numbered = numbered(update)

    def sides(self, method: Method = "semi") -> tuple[Tensor, Tensor]:
        values = self.values()
        return on_table(self._numbered, values, values).sides(method)


def merge_if_it_pays(update: TDUpdate) -> TDUpdate:
    """Return the update, merged if enough of its states repeat. Use it on all of its rows only."""
    repeats = isinstance(update.data, QData) and len(update.data.distinct.states) < PAYS_BELOW * len(update)
    return Merged(update) if repeats and can_merge(update) else update
