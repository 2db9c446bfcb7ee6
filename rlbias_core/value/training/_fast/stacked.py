"""The fast path for an ensemble: K networks as one call, and their batches as one batch. No step waits for the host."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rlbias_core._checks import Array
from rlbias_core._torch import Stack, has_hooks, with_gradients
from rlbias_core.value._fast import can_merge, numbered, on_table
from rlbias_core.value.training.phases import Chunk
from rlbias_core.value.update import TDUpdate, altered


class StackedStepper:
    """Steps copies of the members' parameters, each by a rule of its own."""

    def __init__(self, updates: Sequence[TDUpdate], device: torch.device) -> None:
        self.stack = Stack([update.model for update in updates], device)
        self.velocities = torch.zeros_like(self.stack.theta)
        self.inputs = torch.stack([update.distinct_inputs.to(device) for update in updates])
        self.weights = torch.stack([update.weights.to(device) for update in updates])
        members = [numbered(update).rows for update in updates]
        rows = {name: torch.stack([member[name].to(device) for member in members]) for name in members[0]}
        # The members' tables will lie one under another, so each member's states are numbered from its own place.
        first_state = self.inputs.shape[1] * torch.arange(len(updates), device=device)[:, None]
        rows["states"] += first_state
        rows["next_states"] += first_state
        all_rows = {name: column.flatten() for name, column in rows.items()}
        self.joint = altered(updates[0], rows=all_rows, weights=self.weights.flatten())

    def tables(self) -> Tensor:
        """Return every member's action values, shape (K, M, A)."""
        return self.stack.map(lambda q, inputs: q(inputs), self.inputs.clone())

    @with_gradients
    def run(self, chunks: Sequence[Chunk]) -> tuple[Array, Array]:
        """Take each member's chunk. Return the loss (K, steps) and action values (K, steps, M, A) before each step."""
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
            tables = self.tables()
            next_tables = torch.where(moves_target, tables, tables.detach())
            errors = on_table(self.joint, tables.flatten(0, 1), next_tables.flatten(0, 1)).errors("residual")
            loss = (self.weights * self.joint.loss(errors).view_as(self.weights)).sum(1)
            (gradient,) = torch.autograd.grad(loss.sum(), theta)
            losses.append(loss.detach())
            records.append(tables.detach().clone())
            self.velocities.mul_(momentum).addcmul_(gain, gradient)
            theta.detach().addcmul_(lr, self.velocities, value=-1)
        return torch.stack(losses, 1).cpu().double().numpy(), torch.stack(records, 1).cpu().double().numpy()


@with_gradients
def stacked_stepper_for(updates: Sequence[TDUpdate], device: torch.device) -> StackedStepper | None:
    """Return the stepper for some Q-learning updates, if the stack gives every member's own values."""
    if any(has_hooks(update.model) for update in updates) or not can_merge(updates[0]):
        return None
    stepper = StackedStepper(updates, device)
    return stepper if stepper.stack.agrees(lambda q, inputs: q(inputs.clone()), stepper.inputs) else None
