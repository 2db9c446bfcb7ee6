"""One gradient step, the plain way, and the phases that a run is made of."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlbias_core._checks import Array, check_fits, count, number, one_of, positive
from rlbias_core._torch.calling import evaluating
from rlbias_core._torch.devices import random_states, set_random_states
from rlbias_core._torch.modes import with_gradients
from rlbias_core._torch.parameters import tensors_of, trainable
from rlbias_core.value.update import (
    METHODS,
    Method,
    TDUpdate,
    altered,
    move_targets,
    networks,
    schedule_of,
    target_pairs,
    uses_minibatches,
)

DIVERGED = 1e12
CHUNK = 250  # steps between transfers to the host
CHUNK_ROWS = 2**23  # the most transitions × steps between them: each step keeps its values until then
FLUSH_EVERY = 50
Greedy = tuple[Tensor, Tensor]  # each state's greatest action value, and that action


@dataclass(frozen=True)
class Rule:
    """One step along a method's gradient: v ← momentum · v + gain · gradient, then θ ← θ − lr · v."""

    method: Method
    lr: float
    momentum: float = 0.0
    gain: float = 1.0

    def apply(self, parameter: Tensor, velocity: Tensor, gradient: Tensor) -> None:
        """Move a parameter and, with momentum, its velocity."""
        if self.momentum:
            gradient = velocity.mul_(self.momentum).add_(gradient, alpha=self.gain)
        parameter.detach().add_(gradient, alpha=-self.lr)


def loss_ceiling(first_loss: Array) -> Array:
    """Return the loss at which a run has diverged: 10¹² times the larger of its first loss and 1."""
    return DIVERGED * np.maximum(np.abs(first_loss), 1.0)


@dataclass(frozen=True)
class Phase:
    """One part of a training run, which steps as ``torch.optim.SGD`` does. It starts with zero velocity.

    Attributes:
        method: ``"semi"`` or ``"residual"``.
        steps: How many steps to take.
        lr: The learning rate. Leave it out for a ``TDUpdate`` with an optimiser, which then takes the steps.
        momentum: The share of its velocity that a step keeps.
        dampening: With momentum, the share of each gradient after the first that is left out.
    """

    method: Method
    steps: int
    lr: float | None = None
    momentum: float = 0.0
    dampening: float = 0.0

    def __post_init__(self) -> None:
        one_of("method", self.method, METHODS)
        object.__setattr__(self, "steps", count("steps", self.steps, 0))
        for name in ("momentum", "dampening"):
            object.__setattr__(self, name, number(name, getattr(self, name), 0, 1))
        if self.lr is not None:
            object.__setattr__(self, "lr", positive("lr", self.lr))
        elif self.momentum:
            raise ValueError("momentum needs an lr. An update's own optimizer keeps its own momentum.")


def check_phases(phases: Phase | Sequence[Phase], update: TDUpdate) -> list[Phase]:
    """Return a list of phases that holds at least one step, and that suits an update."""
    listed = list(phases) if np.iterable(phases) else [phases]
    checked = [phase for phase in listed if isinstance(phase, Phase)]
    if len(checked) < len(listed) or not total_steps(checked):
        raise ValueError(f"phases must be a list of Phase(method, steps, lr) with some steps, but is {phases!r}.")
    check_fits(f"The losses of {total_steps(checked):,} steps", 16 * total_steps(checked), "Take fewer steps.")
    if update.optimizer is None and any(phase.lr is None for phase in checked):
        raise ValueError("phases must each have an lr, since the update has no optimizer.")
    if update.optimizer is not None and any(phase.lr is not None for phase in checked):
        raise ValueError("phases must be Phase(method, steps) with no lr, since the update's optimizer has its own.")
    return checked


def total_steps(phases: Sequence[Phase]) -> int:
    """Return the length of a run."""
    return sum(phase.steps for phase in phases)


@dataclass(frozen=True)
class Chunk:
    """Some ``steps`` by one ``rule``, from step ``start`` of the run. The first chunk of a phase ``opens`` it."""

    rule: Rule
    start: int
    steps: int
    opens: bool


def longest_chunk(updates: Sequence[TDUpdate]) -> int:
    """Return how many steps of some updates to take between transfers."""
    return int(np.clip(CHUNK_ROWS // sum(map(len, updates)), 1, CHUNK))


def chunks(phases: Sequence[Phase], *periods: int) -> Iterator[Chunk]:
    """Cut a run at the multiples of some periods."""
    start = 0
    for phase in phases:
        end = start + phase.steps
        lr = math.nan if phase.lr is None else phase.lr
        if phase.steps:  # torch does not dampen the first gradient, so that step goes alone
            yield Chunk(rule=Rule(phase.method, lr, phase.momentum), start=start, steps=1, opens=True)
            start += 1
        gain = 1 - phase.dampening if phase.momentum else 1.0
        rule = Rule(method=phase.method, lr=lr, momentum=phase.momentum, gain=gain)
        while start < end:
            steps = min(end - start, *(period - start % period for period in periods))
            yield Chunk(rule=rule, start=start, steps=steps, opens=False)
            start += steps


class Stepper:
    """Moves an update's model, and any target network, in place. Each fast path replaces one of its methods.

    Attributes:
        taken: How many steps the update has taken, by which its target network and its minibatches are scheduled.
        streams: Whether each minibatch is converted for the model as it is drawn, and not all the transitions at once.
    """

    def __init__(self, update: TDUpdate, seed: int = 0, streams: bool = False) -> None:
        self.streams = streams
        self.update = update
        self.taken = update.steps_taken
        self.parameters = trainable(update.model)
        self.velocities = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._seed = seed
        self._cumulative_shares = update.data.shares.cumsum()
        self._schedule = schedule_of(update)

    @with_gradients
    def run(self, rule: Rule, steps: int, recorded: slice = slice(0)) -> tuple[Tensor, Greedy | None]:
        """Take some steps. Return the loss before each, and the greedy values and actions before those recorded."""
        losses = []
        records = []
        for index in range(steps):
            if rule.momentum and index % FLUSH_EVERY == 0:
                self.flush()
            loss, greedy = self.step(rule, record=index in range(steps)[recorded])
            losses.append(loss)
            if greedy is not None:
                records.append(greedy)
        return torch.stack(losses), stacked(records) if records else None

    def step(self, rule: Rule, record: bool) -> tuple[Tensor, Greedy | None]:
        """Take one step, by the rule or the update's optimiser. Return the loss before it and, if asked, the values."""
        greedy = None
        if record:
            with torch.no_grad(), evaluating(self.update.model):
                greedy = self.update.values().max(1)
        loss = self._minibatch().objective(rule.method)
        optimizer = self.update.optimizer
        if optimizer is None:
            for parameter, velocity, gradient in zip(
                self.parameters, self.velocities, self._gradients(loss), strict=True
            ):
                if gradient is not None:  # the loss may never use a head
                    rule.apply(parameter, velocity, gradient)
        else:
            optimizer.zero_grad()
            loss.backward(inputs=self.parameters)
            optimizer.step()
        self.taken += 1
        if self._schedule is not None and self.taken % self._schedule[0] == 0:
            self.move_target(self._schedule[1])
        return loss.detach(), greedy

    def _minibatch(self) -> TDUpdate:
        """Each step has a generator of its own, so a run draws the same on any device, and however it is cut up."""
        update = self.update
        if not uses_minibatches(update):
            return update
        draws = np.random.default_rng([self._seed, self.taken]).random(update.batch_size)
        numbers = self._cumulative_shares.searchsorted(draws * self._cumulative_shares[-1], "right")
        if self.streams:
            rows = update.data.take(numbers).rows_for(update.model)
        else:
            picked = torch.tensor(numbers, device=self.parameters[0].device)
            rows = {name: column[picked] for name, column in update.rows.items()}
        return altered(update, rows=rows, weights=self.parameters[0].new_full(numbers.shape, 1 / len(numbers)))

    def move_target(self, share: float) -> None:
        """Move the target network some share of the way to the model."""
        move_targets(target_pairs(self.update), share)

    def _gradients(self, loss: Tensor) -> list[Tensor | None]:
        """Run ``backward``, which alone calls every kind of hook, and leave each ``grad`` as it was."""
        before = [parameter.grad for parameter in self.parameters]
        for parameter in self.parameters:
            parameter.grad = None
        try:
            loss.backward(inputs=self.parameters)
            return [parameter.grad for parameter in self.parameters]
        finally:
            for parameter, gradient in zip(self.parameters, before, strict=True):
                parameter.grad = gradient

    def flush(self) -> None:
        """An idle unit's velocity decays into denormal numbers, which slow a CPU down. Stop it short of them."""
        for velocity in self.velocities:
            velocity.copy_(velocity.hardshrink(torch.finfo(velocity.dtype).tiny ** (2 / 3)))

    def is_finite(self) -> bool:
        """Whether every parameter is."""
        return all(parameter.isfinite().all() for parameter in self.parameters)

    def checkpoint(self) -> Callable[[], None]:
        """Save everything that steps change, and return the function that restores it."""
        optimizer = self.update.optimizer
        tensors = [tensor.detach() for tensor in (*tensors_of(networks(self.update)), *self.velocities)]
        saved_tensors = [tensor.clone() for tensor in tensors]
        saved_optimizer = copy.deepcopy(optimizer.state_dict()) if optimizer else {}
        saved_draws = random_states(self.parameters[0].device)
        saved_taken = self.taken

        def restore() -> None:
            for tensor, saved in zip(tensors, saved_tensors, strict=True):
                tensor.copy_(saved)
            if optimizer:
                optimizer.load_state_dict(saved_optimizer)
            set_random_states(self.parameters[0].device, saved_draws)
            self.taken = saved_taken

        return restore


def stacked(records: Sequence[Greedy]) -> Greedy:
    """Join the records of some steps, along a new first axis."""
    values, actions = zip(*records, strict=True)
    return torch.stack(values), torch.stack(actions)
