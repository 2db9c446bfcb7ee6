"""Take an update's steps through a list of phases, and record the run."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from rlbias_core._checks import Array, count
from rlbias_core._torch.calling import device_for_large_work, on_device
from rlbias_core._torch.devices import CUDA_FROM, Device, device_of, seeded
from rlbias_core._torch.parameters import count_trainable
from rlbias_core._waiting import progress_bar
from rlbias_core.mdp import Transitions
from rlbias_core.value._fast_steps import fastest_stepper
from rlbias_core.value.data import QData
from rlbias_core.value.eigenvalues import GROWS
from rlbias_core.value.steps import CHUNK, Phase, check_phases, chunks, longest_chunk, loss_ceiling, total_steps
from rlbias_core.value.update import Method, TDUpdate, altered, check_schedule, check_update, networks, uses_minibatches
from rlbias_core.value.verdict import stability

MAX_VALUES = 2**23
VALUES_A_STEP = 256  # so that recording a large buffer's values does not outlast its minibatch steps
MAX_JUDGED = 500  # transitions of a run that is judged because it never moved


@dataclass(frozen=True)
class History:
    """A run of ``train_q`` or ``train_update``. Step t means the parameters after t updates.

    Attributes:
        loss: The loss before each step, with any penalty, on that step's transitions.
        steps: The steps at which values and actions were recorded, shape ``(T,)``. That is every step, unless the
            records would pass 2²³ numbers. With minibatches they are also thinned to 256 values a step, or to one
            minibatch's if that is more.
        states: The batch's distinct states, then its other non-terminal next states, shape ``(M, ...)``. For an
            update with a ``predict`` of your own, the indices of its transitions.
        values: V(s) = max Q(s, ·), shape ``(T, M)``. With a ``predict`` of your own, each transition's prediction.
        actions: The greedy actions, shape ``(T, M)``. With a ``predict`` of your own, zeros.
        methods: Each phase's ``method``.
        switches: The first step of each phase after the first.
        diverged: Whether the run stopped because the loss passed 10¹² times the larger of its first value
            and 1. The records, and the network, then end at the last step before that.
        watched_steps: The steps at which ``watch`` was called.
        watched: What it returned there.
        note: Empty, unless the last phase began within rounding of a saddle, and so hardly moved. The note then says
            so, as does a warning. It is checked for up to 500 transitions.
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
    note: str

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
        self._update = update
        self._phases = phases
        self._states = update.data.distinct.states if isinstance(update.data, QData) else np.arange(len(update))
        self._every = math.ceil(total_steps(phases) * len(self._states) / MAX_VALUES)
        if update.batch_size is not None and uses_minibatches(update):
            self._every = max(self._every, math.ceil(len(self._states) / max(update.batch_size, VALUES_A_STEP)))
        self._losses: list[Array] = []
        self._values: list[Array] = []
        self._actions: list[Array] = []
        self._watched: dict[int, Any] = {}

    @property
    def recorded(self) -> slice:
        """Which of the next steps must have their values recorded."""
        return slice(-self.length % self._every, None, self._every)

    def add(self, losses: Array, greedy: Sequence[Array]) -> int:
        """Record some steps' losses, and the values and actions of those ``recorded``. Return how many were sound."""
        first_loss = self._losses[0][0] if self._losses else losses[0]
        sound = int((np.abs(losses) < loss_ceiling(first_loss)).cumprod().sum())
        if not self.length + sound:
            raise ValueError(f"{self._name} gives a loss that is not finite before the first step.")
        self._losses.append(losses[:sound])
        if kept := len(range(sound)[self.recorded]):
            self._values.append(greedy[0][:kept])
            self._actions.append(greedy[1][:kept])
        self.length += sound
        self.diverged = sound < len(losses)
        return sound

    def add_watched(self, value: Any) -> None:
        """Record what the watch returned before the next step."""
        self._watched[self.length] = _snapshot(value)

    def history(self) -> History:
        """Return the finished run."""
        loss = np.concatenate(self._losses)
        values = np.concatenate(self._values)
        note = self._note_on_rounding(loss, values)
        if note:
            warnings.warn(note, stacklevel=3)
        return History(
            loss=loss,
            steps=np.arange(0, self.length, self._every),
            states=self._states,
            values=values,
            actions=np.concatenate(self._actions),
            methods=tuple(phase.method for phase in self._phases),
            switches=np.cumsum([phase.steps for phase in self._phases])[:-1],
            diverged=self.diverged,
            watched_steps=np.array(list(self._watched), dtype=int),
            watched=_stacked(list(self._watched.values())),
            note=note,
        )

    def _note_on_rounding(self, loss: Array, values: Array) -> str:
        """A run that stays on a saddle looks like proof that the point is stable. Say that it is not."""
        last = self._phases[-1]
        if self.diverged or last.method != "semi" or last.steps < 2 or len(self._update) > MAX_JUDGED:
            return ""
        loss = loss[-last.steps :]
        size = np.abs(values[-1]).max()
        began_at_fixed_point = loss[0] <= (1e-12 * size) ** 2 or np.ptp(loss) <= 1e-12 * abs(loss[0])
        if began_at_fixed_point and np.ptp(loss) <= (1e-3 * size) ** 2:
            with suppress(ValueError):  # not every network that can be trained can be judged
                found = stability(self._update)
                if found.verdict in GROWS:
                    return (
                        "The run hardly moved, but this fixed point is not stable. The run began within rounding of "
                        "it, too close to be seen leaving. Perturb the parameters by one part in 10⁶ to see it leave."
                    )
        return ""


def on_host(records: torch.Tensor) -> Array:
    """Return records as a log takes them, with floats in float64."""
    return (records.cpu().double() if records.is_floating_point() else records.cpu()).numpy()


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


def train_update(
    update: TDUpdate,
    phases: Sequence[Phase],
    *,
    refresh_every: int | None = None,
    watch: Callable[[nn.Module], Any] | None = None,
    watch_every: int = CHUNK,
    seed: int = 0,
    device: Device = None,
    progress: bool | None = None,
) -> History:
    """Train an update's model in place, in the mode that it is in.

    Training uses the whole update: its minibatches, its penalty, its optimiser and its target network's schedule. A
    later call on the same update goes on with that schedule. A target network that has no schedule is never updated.

    Args:
        update: The update to train by.
        phases: The steps to take, in order.
        refresh_every: A target-update period in place of the update's own, counted from this call's start.
        watch: Called with the model at step 0 and every ``watch_every`` steps. ``History.watched`` has the results.
        watch_every: The number of steps between calls of ``watch``.
        seed: For the minibatches, and for dropout and any other randomness inside the model.
        device: Where to train; by default ``RLBIAS_DEVICE``, or CUDA for large work, or else where the model is.
            Afterwards the model is back where it was. Unless you name a device, ``watch`` also finds it there.
        progress: Whether to show a progress bar; by default, only in a terminal.

    Example:
        A target-update period of 100 steps, and Adam:

        >>> import copy, torch
        >>> from rlbias_core.problems import counterexamples
        >>> split = counterexamples.a_split()
        >>> adam = torch.optim.Adam(split.q.parameters(), lr=0.02)
        >>> lagged = copy.deepcopy(split.q)
        >>> update = TDUpdate.q_learning(split.q, split.batch, 1, lagged, optimizer=adam, refresh_every=100)
        >>> train_update(update, [Phase("semi", 500)]).values[-1].round(2).tolist()
        [0.5, 1.0, 0.0]
    """
    check_update(update)
    phases = check_phases(phases, update)
    watch_every = count("watch_every", watch_every)
    periods = [watch_every] if watch else []
    if refresh_every is not None:
        update = altered(update, refresh_every=count("refresh_every", refresh_every), steps_taken=0)
        check_schedule(update)
    seed = count("seed", seed, 0)
    where = _training_device(update, device)
    watched_on = device_of(update.model) if device is None else where

    with (
        on_device(networks(update), where, update.optimizer),
        seeded(seed, where),
        progress_bar(total_steps(phases), "step", progress) as bar,
    ):
        stepper = fastest_stepper(update.take(slice(None)), seed)
        log = Log(stepper.update, phases)
        for chunk in chunks(phases, longest_chunk([update]), *periods):
            if watch and chunk.start % watch_every == 0:
                if chunk.start and not stepper.is_finite():  # a watch may fail on that, and take the records with it
                    break
                with on_device(networks(update), watched_on, update.optimizer):
                    log.add_watched(watch(update.model))
            if chunk.opens:
                for velocity in stepper.velocities:
                    velocity.zero_()
            restore = stepper.checkpoint()
            losses, greedy = stepper.run(chunk.rule, chunk.steps, log.recorded)
            sound = log.add(on_host(losses), [on_host(each) for each in greedy or ()])
            bar.update(sound)
            if sound:
                way_back = (restore, chunk.rule, sound - 1)
            if log.diverged:
                break
        if log.diverged or not stepper.is_finite():
            # Divergence shows only at the end of a chunk. Replay that chunk up to its last sound point.
            log.diverged = True
            restore, rule, steps = way_back
            restore()
            if steps:
                stepper.run(rule, steps)
    update.steps_taken = stepper.taken
    return log.history()


def _training_device(update: TDUpdate, device: Device) -> torch.device:
    """Return where to train. No trial can clear an optimiser for a move, so by default it keeps the model at home."""
    size = min(len(update), update.batch_size or len(update)) * count_trainable(update.model)
    gains = size >= CUDA_FROM["values"] and update.optimizer is None
    return device_for_large_work(
        networks(update), device, gains, lambda: update.take(slice(None)).objective("residual")
    )


def train_q(
    q: nn.Module,
    batch: Transitions,
    gamma: float,
    phases: Sequence[Phase],
    *,
    watch: Callable[[nn.Module], Any] | None = None,
    watch_every: int = CHUNK,
    seed: int = 0,
    device: Device = None,
    progress: bool | None = None,
) -> History:
    """Train a Q-network in place, by ``train_update`` on ``TDUpdate.q_learning(q, batch, gamma)``.

    With dropout or batch norm in training mode, the recorded values come from a further pass in evaluation mode.

    Args:
        q: Any torch module that maps N states to action values of shape ``(N, A)``.
        batch: The transitions; every step uses them all.
        gamma: The discount.
        phases: The steps to take, in order.
        watch: Called with q at step 0 and every ``watch_every`` steps. ``History.watched`` has the results.
        watch_every: The number of steps between calls of ``watch``.
        seed: For dropout and any other randomness inside q.
        device: As in ``train_update``.
        progress: Whether to show a progress bar; by default, only in a terminal.

    Example:
        >>> from rlbias_core.problems import switching
        >>> example = switching.linear()
        >>> phases = [Phase("residual", steps=25_000, lr=0.1), Phase("semi", steps=25_000, lr=0.1)]
        >>> train_q(example.q, example.batch, example.gamma, phases).peak
        34505
    """
    update = TDUpdate.q_learning(q, batch, gamma)
    return train_update(
        update, phases, watch=watch, watch_every=watch_every, seed=seed, device=device, progress=progress
    )
