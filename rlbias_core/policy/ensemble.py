"""Train many seeds or arms."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import torch
from torch import nn

from rlbias_core._checks import aligned, count
from rlbias_core._torch.calling import set_mode
from rlbias_core._torch.devices import Device, seeded
from rlbias_core._torch.stacking import check_stackable
from rlbias_core._waiting import progress_bar
from rlbias_core.policy.config import PolicyConfig
from rlbias_core.policy.training import PolicyRun, train_policy


def train_policy_ensemble(
    env: Any,
    configs: PolicyConfig | Sequence[PolicyConfig],
    seeds: int | Sequence[int],
    *,
    policy: Callable[[], nn.Module] | None = None,
    device: Device = None,
    progress: bool | None = None,
) -> list[PolicyRun]:
    """Return a run of ``train_policy`` for each config and seed. To use many cores, see ``experiments.run_sweep``.

    Args:
        env: As in ``train_policy``.
        configs: One for all, or one each.
        seeds: One for all, or one each.
        policy: Makes a policy; it is called under each seed.
        device: As in ``train_policy``.
        progress: Whether to show a progress bar; by default, only in a terminal.
    """
    arms, seeds = aligned("configs and seeds", configs, seeds)
    seeds = [count("seeds", seed, 0) for seed in seeds]
    if not all(isinstance(arm, PolicyConfig) for arm in arms):
        raise ValueError("configs must be PolicyConfigs.")
    if isinstance(policy, nn.Module):
        raise ValueError("policy must be a function that makes a new module, such as lambda: MyPolicy().")
    policies = [] if policy is None else [_new_policy(policy, seed) for seed in seeds]
    if policies:
        check_stackable(policies)
    runs = []
    with progress_bar(len(seeds), "run", progress) as bar:
        for config, seed, module in zip_longest(arms, seeds, policies):
            runs.append(train_policy(env, config, seed, policy=module, device=device, progress=False))
            bar.update()
    return runs


def _new_policy(make: Callable[[], nn.Module], seed: int) -> nn.Module:
    with seeded(seed), torch.device("cpu"):
        policy = make()
    set_mode(policy, training=False)
    return policy
