"""Train many Q-networks of one shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from rlbias_core._progress import progress_bar
from rlbias_core._torch import (
    Device,
    check_stackable,
    cuda_flags,
    device_for_large_work,
    device_of,
    evaluating,
    on_device,
)
from rlbias_core.mdp import Transitions
from rlbias_core.value.training import _fast
from rlbias_core.value.training.history import History, Log
from rlbias_core.value.training.loop import train_update
from rlbias_core.value.training.phases import Phase, check_phases, chunks, longest_chunk, total_steps
from rlbias_core.value.update import TDUpdate


def train_q_ensemble(
    qs: Sequence[nn.Module],
    batches: Transitions | Sequence[Transitions],
    gamma: float,
    phases: Sequence[Phase] | Sequence[Sequence[Phase]],
    *,
    device: Device = None,
    progress: bool | None = None,
) -> list[History]:
    """Train each network in place, in evaluation mode, as ``train_q`` would.

    Their steps are one batched computation, which is what fills a GPU. A member that diverges is trained again alone,
    and so are all of them if they have hooks, or if ``torch.vmap`` cannot map them.

    Args:
        qs: Networks of one architecture.
        batches: One for all, or one each, with the same numbers of rows and of distinct states.
        gamma: The discount.
        phases: One list for all, or one each. The lists may differ in everything but their steps.
        device: By default ``RLBIAS_DEVICE``, or CUDA if present, or else where the first network is.
        progress: Whether to show a progress bar; by default, only in a terminal.
    """
    updates, plans = _members(list(qs), batches, gamma, phases)
    first = updates[0]
    with evaluating(nn.ModuleList(update.model for update in updates)):
        where = device_for_large_work(first.model, device, lambda: first.take(slice(None)).values())
        with cuda_flags(where, first.model):
            stepper = _fast.stacked_stepper_for(updates, where)
            histories = {} if stepper is None else _train_together(stepper, updates, plans, progress)
        for member, (update, plan) in enumerate(zip(updates, plans, strict=True)):
            if member not in histories:
                # A member that diverged goes again where it was trained. With no batch, nothing is gained by moving.
                with on_device(update.model, device_of(update.model) if stepper is None else where):
                    histories[member] = train_update(update, plan, device=device, progress=progress)
    return [histories[member] for member in range(len(updates))]


def _members(qs: list[nn.Module], batches: Any, gamma: float, phases: Any) -> tuple[list[TDUpdate], list[list[Phase]]]:
    """Return each member's update and phases, having checked that they fit together."""
    batches = [batches] * len(qs) if isinstance(batches, Transitions) else list(batches)
    plans = list(phases) if np.iterable(phases) else [phases]
    if all(isinstance(each, Phase) for each in plans):
        plans = [plans] * len(qs)
    if not qs or not len(qs) == len(batches) == len(plans):
        raise ValueError(
            f"qs, batches and phases must have one length, but have {len(qs)}, {len(batches)} and {len(plans)}."
        )
    updates = [TDUpdate.q_learning(q, batch, gamma) for q, batch in zip(qs, batches, strict=True)]
    plans = [check_phases(plan, update) for plan, update in zip(plans, updates, strict=True)]
    if len({(len(update), update.distinct_inputs.shape) for update in updates}) > 1:
        raise ValueError("batches must have as many rows and distinct states for every member. Train the others apart.")
    if len({tuple(phase.steps for phase in plan) for plan in plans}) > 1:
        raise ValueError("phases must have the same steps for every member. Train the others apart.")
    check_stackable(qs)
    return updates, plans


def _train_together(
    stepper: _fast.StackedStepper, updates: list[TDUpdate], plans: list[list[Phase]], progress: bool | None
) -> dict[int, History]:
    """Return the histories of the members that could be trained as one batch. The others are left at their start."""
    logs = {member: Log(update, plans[member], f"qs[{member}]") for member, update in enumerate(updates)}
    with progress_bar(total_steps(plans[0]), "step", progress) as bar:
        for own_chunks in zip(*(chunks(plan, longest_chunk(updates)) for plan in plans), strict=True):
            losses, tables = stepper.run(own_chunks)
            for member, log in logs.items():
                log.add(losses[member], tables[member])
            bar.update(own_chunks[0].steps)
            logs = {member: log for member, log in logs.items() if not log.diverged}
            if not logs:
                break
    finished = [member for member in logs if stepper.stack.theta[member].isfinite().all()]
    for member in finished:
        stepper.stack.hand_back(member)
    return {member: logs[member].history() for member in finished}
