"""Train many seeds or arms side by side."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlbias_core._checks import Array, aligned, count
from rlbias_core._torch.calling import device_for_large_work, has_hooks, on_device, set_mode
from rlbias_core._torch.devices import CUDA_FROM, Device, cuda_flags, device_for, seeded
from rlbias_core._torch.modes import with_gradients
from rlbias_core._torch.parameters import count_trainable
from rlbias_core._torch.probe import FEW
from rlbias_core._torch.stacking import Stack, check_stackable
from rlbias_core._waiting import progress_bar
from rlbias_core.policy.config import PolicyConfig
from rlbias_core.policy.learner import Epoch, Learner, learner_for, optimizer_for
from rlbias_core.policy.network import Spaces, as_observations, log_probability, unchecked
from rlbias_core.policy.probe import check_policy, probe_log_probability, probe_samples
from rlbias_core.policy.rollouts import Player, simulator
from rlbias_core.policy.training import Log, PolicyRun, default_policy, streams


def train_policy_ensemble(
    env: Any,
    configs: PolicyConfig | Sequence[PolicyConfig],
    seeds: int | Sequence[int],
    *,
    policy: Callable[[], nn.Module] | None = None,
    device: Device = None,
    progress: bool | None = None,
) -> list[PolicyRun]:
    """Return the runs that ``train_policy`` would, computing all their updates together, which fills a GPU.

    Episodes are played on the CPU, so data cross to the device once an epoch. On a CPU, a ``PolicyNetwork`` is
    faster through ``train_policy``'s compiled code.

    Args:
        env: As in ``train_policy``.
        configs: One for all, or one each. They must share ``epochs``, ``episodes`` and ``max_steps``.
        seeds: One for all, or one each.
        policy: Makes a policy; it is called under each seed. If the policies have hooks, or ``torch.vmap`` cannot map
            them, they take their steps one by one.
        device: Where to update; by default ``RLBIAS_DEVICE``, or CUDA if the work is large, or else the CPU.
        progress: Whether to show a progress bar; by default, only in a terminal.
    """
    arms, seeds = aligned("configs and seeds", configs, seeds)
    seeds = [count("seeds", seed, 0) for seed in seeds]
    shared = _shared_settings(arms)
    if isinstance(policy, nn.Module):
        raise ValueError("policy must be a function that makes a new module, such as lambda: MyPolicy().")
    logs = [Log(config) for config in arms]
    with (
        simulator(env, shared.episodes) as world,
        progress_bar(shared.epochs, "epoch", progress) as bar,
        ExitStack() as undo,
    ):
        policies = [_new_policy(policy, world.spaces, seed) for seed in seeds]
        check_stackable(policies)
        check_policy(policies[0], world.spaces)
        where = _device_for_batch(policies, world.spaces, device)
        undo.enter_context(cuda_flags(where, policies[0]))
        learners = [learner_for(each, config) for each, config in zip(policies, arms, strict=True)]
        stacked = stacked_learner_for(learners, world.spaces, where)
        if stacked is None:  # each goes where train_policy would take it
            undo.enter_context(on_device(nn.ModuleList(policies), device_for(policies[0], device)))
            learners = [learner_for(each, config) for each, config in zip(policies, arms, strict=True)]
        players = [Player(world, each, shared.max_steps) for each in policies]
        for epoch in range(shared.epochs):
            plans = {}
            for member, log in enumerate(logs):
                if not log.overflowed:
                    playing, updating = streams(seeds[member], epoch)
                    with log.keeping_earlier_epochs():
                        episodes = players[member].play(shared.episodes, playing)
                        plans[member] = learners[member].plan(episodes, epoch, updating)
            if not plans:
                break
            if stacked is None:
                for member, steps in plans.items():
                    learners[member].take(steps)
            else:
                stacked.take(plans)
            for member, steps in plans.items():
                with logs[member].keeping_earlier_epochs():
                    logs[member].add(steps.episodes, learners[member].settle(steps))
            bar.update()
    return [log.finish(each, {}) for log, each in zip(logs, policies, strict=True)]


def _device_for_batch(policies: Sequence[nn.Module], spaces: Spaces, device: Device) -> torch.device:
    first = policies[0]
    gains = len(policies) * count_trainable(first) >= CUDA_FROM["policies"]
    return device_for_large_work(first, device, gains, lambda: probe_log_probability(first, spaces, np.arange(FEW)))


def _shared_settings(arms: list[Any]) -> PolicyConfig:
    are_configs = all(isinstance(arm, PolicyConfig) for arm in arms)
    if not are_configs or len({(arm.epochs, arm.episodes, arm.max_steps) for arm in arms}) > 1:
        raise ValueError("configs must be PolicyConfigs with the same epochs, episodes and max_steps.")
    return arms[0]


def _new_policy(make: Callable[[], nn.Module] | None, spaces: Spaces, seed: int) -> nn.Module:
    with seeded(seed), torch.device("cpu"):
        policy = default_policy(spaces, seed) if make is None else make()
    set_mode(policy, training=False)
    return policy.cpu()


class StackedOptimizer:
    """Torch's own optimisers, one for each kind among the members.

    Each member has its own learning rate. So the optimisers step, at learning rate 1, a row of zeros for each member,
    and that row is then scaled and added to the member's parameters.
    """

    def __init__(self, theta: Tensor, configs: Sequence[PolicyConfig]) -> None:
        self.theta = theta.detach()
        self.moves = torch.zeros_like(self.theta)
        self.gradients = torch.zeros_like(self.theta)
        self.rows = list(self.moves)
        kinds: dict[tuple[str, float], list[Tensor]] = {}
        for row, config in zip(self.rows, configs, strict=True):
            kinds.setdefault((config.optimizer, config.momentum), []).append(row)
        self.optimizers = [optimizer_for(rows, *kind, lr=1) for kind, rows in kinds.items()]

    def include(self, members: Collection[int]) -> None:
        """Choose who takes the next steps. An optimiser leaves alone the state of a row that has no gradient."""
        for member, row in enumerate(self.rows):
            row.grad = self.gradients[member] if member in members else None

    def descend(self, gradients: Tensor, lr: Tensor) -> None:
        """Take one step."""
        self.gradients.copy_(gradients)
        self.moves.zero_()
        for optimizer in self.optimizers:
            optimizer.step()
        self.theta.addcmul_(lr, self.moves)


class StackedLearner:
    """Steps copies of the members' parameters as one batch, and hands them back after each epoch."""

    def __init__(self, learners: Sequence[Learner], device: torch.device) -> None:
        configs = [learner.config for learner in learners]
        self.policy = learners[0].policy
        self.stack = Stack([learner.policy for learner in learners], device)
        self.optimizer = StackedOptimizer(self.stack.theta, configs)
        kl, reverse_kl = self.stack.theta.new_tensor([(config.kl, config.reverse_kl) for config in configs]).T
        self.estimator = replace(learners[0].estimator, kl=kl, reverse_kl=reverse_kl)  # for its objective alone

    @with_gradients
    def take(self, plans: dict[int, Epoch]) -> None:
        """Take some members' epochs."""
        lengths = {member: len(plan.order) for member, plan in plans.items()}
        log_pi_of = partial(log_probability, fixed=next(iter(plans.values())).drawn.fixed)
        with unchecked():
            for step, columns in enumerate(zip(*self._padded(plans), strict=True)):
                observations, actions, log_old, advantages, weights, lr = columns
                if step == 0 or step in lengths.values():
                    self.optimizer.include({member for member, length in lengths.items() if step < length})
                log_pi = self.stack.map(log_pi_of, observations[:, None], actions[:, None])[:, 0]
                objective = self.estimator.objective(log_pi, log_old, advantages, weights)
                (gradient,) = torch.autograd.grad(-objective.sum(), self.stack.theta)
                self.optimizer.descend(gradient, lr[:, None])
        for member in plans:
            self.stack.hand_back(member)

    def _padded(self, plans: dict[int, Epoch]) -> list[Tensor]:
        """Return the epochs' columns and learning rates, each (steps, K, ...). Shorter ones end in steps at lr = 0."""
        own = {member: [*plan.columns(), np.full(len(plan.order), plan.lr)] for member, plan in plans.items()}
        longest = max(len(plan.order) for plan in plans.values())
        members = len(self.stack.theta)
        padded = [np.zeros((longest, members, *column.shape[1:]), column.dtype) for column in next(iter(own.values()))]
        for member, columns in own.items():
            for together, column in zip(padded, columns, strict=True):
                together[: len(column), member] = column
        return self.as_tensors(*padded)

    def as_tensors(self, observations: Array, *others: Array) -> list[Tensor]:
        """Return columns with two leading axes on the stack's device, the first as the policies take observations."""
        theta = self.stack.theta
        rows = as_observations(self.policy, observations.reshape(-1, *observations.shape[2:]))
        return [rows.view(observations.shape).to(theta.device), *map(theta.new_tensor, others)]


@with_gradients
def stacked_learner_for(learners: Sequence[Learner], spaces: Spaces, device: torch.device) -> StackedLearner | None:
    """Return the stacked learner, if the stack gives every member's own log-probabilities."""
    if any(has_hooks(learner.policy) for learner in learners):
        return None
    stacked = StackedLearner(learners, device)
    samples = stacked.as_tensors(*(np.stack([column] * len(learners)) for column in probe_samples(spaces)))
    with unchecked():
        return stacked if stacked.stack.agrees(log_probability, *samples) else None
