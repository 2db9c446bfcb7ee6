"""Train on one batch, through a list of phases."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rlbias_core._checks import count
from rlbias_core._progress import progress_bar
from rlbias_core._torch import (
    Device,
    count_trainable,
    device_for,
    device_for_large_work,
    device_of,
    on_device,
    seeded,
)
from rlbias_core.mdp import Transitions
from rlbias_core.value.training import _fast
from rlbias_core.value.training.history import History, Log
from rlbias_core.value.training.phases import CHUNK, Phase, check_phases, chunks, longest_chunk, total_steps
from rlbias_core.value.training.stepper import Stepper
from rlbias_core.value.update import TDUpdate, check_update, networks

# Rows × parameters from which a step goes to CUDA by default. It is our guess, and has not been measured.
LARGE = 2**25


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
    """Train an update's model in place, in the mode that it is in. Every step uses all the rows.

    Args:
        update: What to descend.
        phases: The steps to take, in order.
        refresh_every: The model is copied into the target network after every so many steps; by default, never.
        watch: Called with the model at step 0 and every ``watch_every`` steps. ``History.watched`` has the results.
        watch_every: See ``watch``.
        seed: For dropout and any other randomness inside the model.
        device: Where to train; by default ``RLBIAS_DEVICE``, or CUDA for large work, or else where the model is.
            Afterwards it is back where it was. Unless this names a device, ``watch`` also finds it there.
        progress: Whether to show a progress bar; by default, only in a terminal.

    Example:
        A target network that is refreshed every 100 steps, and Adam:

        >>> import copy, torch
        >>> from rlbias_core.problems import counterexamples
        >>> split = counterexamples.a_split()
        >>> adam = torch.optim.Adam(split.q.parameters(), lr=0.02)
        >>> update = TDUpdate.q_learning(split.q, split.batch, 1, lagged=copy.deepcopy(split.q), optimizer=adam)
        >>> train_update(update, [Phase("semi", 500)], refresh_every=100).values[-1].round(2).tolist()
        [0.5, 1.0, 0.0]
    """
    check_update(update)
    phases = check_phases(phases, update)
    watch_every = count("watch_every", watch_every)
    periods = [watch_every] if watch else []
    if refresh_every is not None:
        if update.lagged is None:
            raise ValueError("refresh_every needs a target network. Give the update one, as lagged=.")
        periods.append(count("refresh_every", refresh_every))
    where = training_device(update, device)
    watched_on = device_of(update.model) if device is None else where

    with (
        on_device(networks(update), where, update.optimizer),
        seeded(count("seed", seed, 0), where),
        progress_bar(total_steps(phases), "step", progress) as bar,
    ):
        update = update.take(slice(None))
        stepper = fastest_stepper(update)
        log = Log(update, phases)
        for chunk in chunks(phases, longest_chunk([update]), *periods):
            if refresh_every and update.lagged is not None and chunk.start and chunk.start % refresh_every == 0:
                update.lagged.load_state_dict(update.model.state_dict())
            if watch and chunk.start % watch_every == 0:
                if chunk.start and not stepper.is_finite():  # a watch may fail on that, and take the records with it
                    break
                with on_device(networks(update), watched_on, update.optimizer):
                    log.add_watched(watch(update.model))
            if chunk.opens:
                for velocity in stepper.velocities:
                    velocity.zero_()
            restore = stepper.checkpoint()
            losses, tables = stepper.run(chunk.rule, chunk.steps)
            sound = log.add(losses.cpu().double().numpy(), tables.cpu().double().numpy())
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
    return log.history()


def training_device(update: TDUpdate, device: Device) -> torch.device:
    """Return where to train. No trial can clear an optimiser for a move, so by default it keeps the model at home."""
    size = len(update) * count_trainable(update.model)
    if size < LARGE or update.optimizer is not None:
        return device_for(update.model, device)

    def trial() -> Tensor:
        return update.take(slice(None)).objective("residual")

    return device_for_large_work(networks(update), device, trial)


def fastest_stepper(update: TDUpdate) -> Stepper:
    """Return a fast path that the probe allows for an update, or else the plain stepper."""
    fast = _fast.stepper_for(update)
    return Stepper(update) if fast is None else fast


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
    """Train q in place: ``train_update`` on ``TDUpdate.q_learning(q, batch, gamma)``.

    With dropout or batch norm in training mode, the recorded values come from a further pass in evaluation mode.

    Args:
        q: Any torch module that maps N states to action values of shape ``(N, A)``.
        batch: The transitions; every step uses them all.
        gamma: The discount.
        phases: The steps to take, in order.
        watch: Called with q at step 0 and every ``watch_every`` steps. ``History.watched`` has the results.
        watch_every: See ``watch``.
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
