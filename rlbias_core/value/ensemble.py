"""Train many Q-networks of one shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlbias_core._checks import Array
from rlbias_core._torch.calling import device_for_large_work, evaluating, has_hooks, on_device, rehearse
from rlbias_core._torch.devices import CUDA_FROM, Device, cuda_flags, device_of
from rlbias_core._torch.modes import with_gradients
from rlbias_core._torch.parameters import count_trainable, trainable
from rlbias_core._torch.probe import is_pure, rows_are_independent
from rlbias_core._torch.stacking import Stack, check_stackable
from rlbias_core._waiting import progress_bar
from rlbias_core.mdp import Transitions
from rlbias_core.value.data import QData
from rlbias_core.value.steps import Chunk, Phase, check_phases, chunks, longest_chunk, stacked, total_steps
from rlbias_core.value.training import History, Log, on_host, train_update
from rlbias_core.value.update import TDUpdate, altered, distinct_inputs, on_values, state_numbers

STACKED_UP_TO = 2**23  # transitions × parameters of a member; past this, a CPU is faster with one at a time


class StackedStepper:
    """Steps copies of the members' parameters as one batch, each by its own rule. No step waits for the host."""

    def __init__(self, updates: Sequence[TDUpdate], device: torch.device) -> None:
        self.stack = Stack([update.model for update in updates], device)
        self.velocities = torch.zeros_like(self.stack.theta)
        self.inputs = torch.stack([distinct_inputs(update).to(device) for update in updates])
        self.weights = torch.stack([update.weights.to(device) for update in updates])
        # The members' tables will lie one under another, so each member's states are numbered from its own place.
        first_state = self.inputs.shape[1] * torch.arange(len(updates), device=device)[:, None]
        numbers = torch.stack([state_numbers(update).to(device) for update in updates]) + first_state
        self.states, self.next_states = (half.flatten() for half in numbers.chunk(2, dim=1))
        columns = ("actions", "rewards", "discounts")
        rows = {name: torch.cat([update.rows[name].to(device) for update in updates]) for name in columns}
        self.joint = altered(updates[0], rows=rows, weights=self.weights.flatten())

    @with_gradients
    def run(self, chunks: Sequence[Chunk]) -> tuple[Array, list[Array]]:
        """Take each member's chunk. Return each step's losses (K,), and its greedy values and actions (K, M)."""
        theta = self.stack.theta
        rules = [chunk.rule for chunk in chunks]
        settings = theta.new_tensor([(rule.lr, rule.momentum, rule.gain) for rule in rules])
        lr, momentum, gain = settings.T[..., None]
        moves_target = torch.tensor([rule.method == "residual" for rule in rules], device=theta.device)[:, None, None]
        if chunks[0].opens:
            self.velocities.zero_()
        losses = []
        records = []
        for _ in range(chunks[0].steps):
            tables = self.stack.map(self.inputs)  # (K, M, A)
            next_tables = torch.where(moves_target, tables, tables.detach())
            values = tables.flatten(0, 1).index_select(0, self.states)
            next_values = next_tables.flatten(0, 1).index_select(0, self.next_states)
            errors = on_values(self.joint, values, next_values).errors("residual")
            loss = (self.weights * self.joint.loss(errors).view_as(self.weights)).sum(1)
            (gradient,) = torch.autograd.grad(loss.sum(), theta)
            losses.append(loss.detach())
            records.append(tables.detach().max(2))
            self.velocities.mul_(momentum).addcmul_(gain, gradient)
            theta.detach().addcmul_(lr, self.velocities, value=-1)
        return on_host(torch.stack(losses)), [on_host(each) for each in stacked(records)]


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
    and so are all of them if they have hooks, if ``torch.vmap`` cannot map them, or if they are large and on a CPU.

    Args:
        qs: Networks of one architecture.
        batches: One for all, or one each, with the same numbers of transitions and of distinct states.
        gamma: The discount.
        phases: One list for all, or one each. The lists may differ in everything but their steps.
        device: By default ``RLBIAS_DEVICE``, or CUDA if the work is large, or else where the first network is.
        progress: Whether to show a progress bar; by default, only in a terminal.
    """
    updates, plans = _members(list(qs), batches, gamma, phases)
    first = updates[0]
    with evaluating(nn.ModuleList(update.model for update in updates)):
        size = len(first) * count_trainable(first.model)
        gains = len(updates) * size >= CUDA_FROM["values"]
        where = device_for_large_work(first.model, device, gains, lambda: first.take(slice(None)).values())
        with cuda_flags(where, first.model):
            stepper = None if where.type == "cpu" and size > STACKED_UP_TO else _stacked_stepper(updates, where)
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
    if len({(len(update), distinct_inputs(update).shape) for update in updates}) > 1:
        raise ValueError(
            "batches must have the same numbers of transitions and of distinct states. Train the others apart."
        )
    if len({tuple(phase.steps for phase in plan) for plan in plans}) > 1:
        raise ValueError("phases must have the same steps for every member. Train the others apart.")
    check_stackable(qs)
    return updates, plans


def _train_together(
    stepper: StackedStepper, updates: list[TDUpdate], plans: list[list[Phase]], progress: bool | None
) -> dict[int, History]:
    """Return the histories of the members that could be trained as one batch. The others are left at their start."""
    logs = {member: Log(update, plans[member], f"qs[{member}]") for member, update in enumerate(updates)}
    with progress_bar(total_steps(plans[0]), "step", progress) as bar:
        for own_chunks in zip(*(chunks(plan, longest_chunk(updates)) for plan in plans), strict=True):
            losses, greedy = stepper.run(own_chunks)
            for member, log in logs.items():
                log.add(losses[:, member], [each[log.recorded, member] for each in greedy])
            bar.update(own_chunks[0].steps)
            logs = {member: log for member, log in logs.items() if not log.diverged}
            if not logs:
                break
    finished = [member for member in logs if stepper.stack.theta[member].isfinite().all()]
    for member in finished:
        stepper.stack.hand_back(member)
    return {member: logs[member].history() for member in finished}


@with_gradients
def _stacked_stepper(updates: Sequence[TDUpdate], device: torch.device) -> StackedStepper | None:
    """Return the stepper for some Q-learning updates, if the stack gives every member's own values."""
    if any(has_hooks(update.model) for update in updates) or not _depends_on_state_alone(updates[0]):
        return None
    stepper = StackedStepper(updates, device)
    return stepper if stepper.stack.agrees(stepper.inputs) else None


def _depends_on_state_alone(update: TDUpdate) -> bool:
    """Whether a Q-network's values, in its present mode, depend on the state alone, so that one table serves."""
    data = update.data
    assert isinstance(data, QData)
    states = data.distinct.states

    def values_at(picked: Array) -> Tensor:
        return update.model(data.form(update.model, states[picked]))

    def probe() -> bool:
        return rows_are_independent(values_at, len(states), trainable(update.model))

    with torch.no_grad():
        pure = is_pure(update.model, lambda: values_at(data.distinct.of_state[[0, -1]]))
    return pure and rehearse(update.model, probe)
