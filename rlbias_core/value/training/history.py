"""What a training run records."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from rlbias_core._checks import Array
from rlbias_core.value.data import QData
from rlbias_core.value.sgd import loss_ceiling
from rlbias_core.value.training.phases import Phase, total_steps
from rlbias_core.value.update import Method, TDUpdate

MAX_VALUES = 2**23


@dataclass(frozen=True)
class History:
    """A run of ``train_q`` or ``train_update``. Step t means the parameters after t updates.

    Attributes:
        loss: The loss before each step.
        steps: The steps at which values and actions were recorded, shape ``(T,)``: all of them, unless
            that would take more than 2²³ numbers.
        states: The batch's distinct states, then its other non-terminal next states, shape ``(M, ...)``. For an
            update with a ``predict`` of your own, the numbers of its rows.
        values: V(s) = max Q(s, ·), shape ``(T, M)``; or else each row's prediction.
        actions: The greedy actions, shape ``(T, M)``; or else zeros.
        methods: Each phase's update.
        switches: The first step of each phase after the first.
        diverged: Whether the run stopped because the loss passed 10¹² times the larger of its first value
            and 1. The records, and the network, then end at the last step before that.
        watched_steps: The steps at which ``watch`` was called.
        watched: What it returned there.
    """

    loss: Array
    steps: Array
    states: Array
    values: Array
    actions: Array
    methods: tuple[Method, ...]
    switches: Array
    diverged: bool
    watched_steps: Array
    watched: Array

    @property
    def crossings(self) -> Array:
        """The recorded steps at which some state's greedy action has just changed."""
        return self.steps[1:][(self.actions[1:] != self.actions[:-1]).any(1)]

    @property
    def peak(self) -> int | None:
        """The step of the last phase where the loss is furthest above its earlier low; None if it only fell."""
        start = int(self.switches[self.switches < len(self.loss)].max(initial=0))
        rise = self.loss[start:] - np.minimum.accumulate(self.loss[start:])
        return start + int(rise.argmax()) if rise.any() else None


class Log:
    """The records of a run in progress.

    Attributes:
        length: The number of steps recorded, all of them sound.
        diverged: Whether the run has diverged.
    """

    def __init__(self, update: TDUpdate, phases: Sequence[Phase], name: str = "The network") -> None:
        self.length = 0
        self.diverged = False
        self._name = name
        self._phases = phases
        self._states = update.data.distinct.states if isinstance(update.data, QData) else np.arange(len(update))
        self._every = math.ceil(total_steps(phases) * len(self._states) / MAX_VALUES)
        self._losses: list[Array] = []
        self._values: list[Array] = []
        self._actions: list[Array] = []
        self._watched: dict[int, Any] = {}

    def add(self, losses: Array, tables: Array) -> int:
        """Record the loss (steps,) and action values (steps, M, A) before some steps. Return how many were sound."""
        first_loss = self._losses[0][0] if self._losses else losses[0]
        sound = int((losses < loss_ceiling(first_loss)).cumprod().sum())
        if not self.length + sound:
            raise ValueError(f"{self._name} gives a loss that is not finite before the first step.")
        recorded = tables[-self.length % self._every : sound : self._every]
        self._losses.append(losses[:sound])
        self._values.append(recorded.max(2))
        self._actions.append(recorded.argmax(2))
        self.length += sound
        self.diverged = sound < len(losses)
        return sound

    def add_watched(self, value: Any) -> None:
        """Record what the watch returned before the next step."""
        self._watched[self.length] = _snapshot(value)

    def history(self) -> History:
        """Return the finished run."""
        return History(
            loss=np.concatenate(self._losses),
            steps=np.arange(0, self.length, self._every),
            states=self._states,
            values=np.concatenate(self._values),
            actions=np.concatenate(self._actions),
            methods=tuple(phase.method for phase in self._phases),
            switches=np.cumsum([phase.steps for phase in self._phases])[:-1],
            diverged=self.diverged,
            watched_steps=np.array(list(self._watched), dtype=int),
            watched=_stacked(list(self._watched.values())),
        )


def _snapshot(value: Any) -> Any:
    """Copy what a watch returned, as it may be a view of the parameters."""
    if isinstance(value, list | tuple):
        return [_snapshot(item) for item in value]
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().numpy()
    return value.copy() if isinstance(value, np.ndarray) else value


def _stacked(values: list[Any]) -> Array:
    try:
        return np.array(values)
    except ValueError:  # their shapes differ
        return np.fromiter(values, dtype=object)
