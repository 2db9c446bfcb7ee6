"""Train many seeds or arms side by side."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import nn

from rlbias_core._checks import aligned, count
from rlbias_core._progress import progress_bar
from rlbias_core._torch import (
    FEW,
    Device,
    check_stackable,
    cuda_flags,
    device_for,
    device_for_large_work,
    on_device,
    seeded,
    set_mode,
)
from rlbias_core.policy.config import PolicyConfig
from rlbias_core.policy.envs import Player, simulator
from rlbias_core.policy.network import Spaces
from rlbias_core.policy.probe import check_policy, probe_log_probability
from rlbias_core.policy.training import _fast
from rlbias_core.policy.training.loop import default_policy, learner_for, streams
from rlbias_core.policy.training.run import Log, PolicyRun


def train_policy_ensemble(
    env: Any,
    configs: PolicyConfig | Sequence[PolicyConfig],
    seeds: int | Sequence[int],
    *,
    policy: Callable[[], nn.Module] | None = None,
    device: Device = None,
    progress: bool | None = None,
) -> list[PolicyRun]:
    """Return the runs of ``train_policy``, with all their updates in one batch on a device, which fills a GPU.

    Episodes are played on the CPU, so data cross to the device once an epoch. On a CPU, the paper's network is
    faster through ``train_policy``'s compiled kernel.

    Args:
        env: As in ``train_policy``.
        configs: One for all, or one each. They must share ``epochs``, ``episodes`` and ``max_steps``.
        seeds: One for all, or one each.
        policy: Makes a policy; it is called under each seed. If the policies have hooks, or ``torch.vmap`` cannot map
            them, they take their steps one by one.
        device: Where to update; by default ``RLBIAS_DEVICE``, or else CUDA if present.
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
        where = _device_for_batch(policies[0], world.spaces, device)
        undo.enter_context(cuda_flags(where, policies[0]))
        learners = [learner_for(each, config) for each, config in zip(policies, arms, strict=True)]
        stacked = _fast.stacked_learner_for(learners, world.spaces, where)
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


def _device_for_batch(policy: nn.Module, spaces: Spaces, device: Device) -> torch.device:
    return device_for_large_work(policy, device, lambda: probe_log_probability(policy, spaces, np.arange(FEW)))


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
