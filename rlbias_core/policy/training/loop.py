"""Train one policy."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
from torch import nn

from rlbias_core._checks import count, one_of
from rlbias_core._progress import progress_bar
from rlbias_core._torch import FEW, Device, device_for, device_of, evaluating, on_device, snapshot
from rlbias_core.policy._fast import is_compiled
from rlbias_core.policy.config import PolicyConfig
from rlbias_core.policy.envs import Player, simulator
from rlbias_core.policy.episodes import Episodes
from rlbias_core.policy.network import PolicyNetwork, Spaces, unchecked
from rlbias_core.policy.probe import check_policy, probe_log_probability
from rlbias_core.policy.training import _fast
from rlbias_core.policy.training.learner import Learner
from rlbias_core.policy.training.run import Log, PolicyRun


def train_policy(
    env: Any,
    config: PolicyConfig,
    seed: int = 0,
    *,
    policy: nn.Module | None = None,
    checkpoints: Iterable[int] = (),
    watch: Callable[[int, nn.Module, Episodes], object] | None = None,
    engine: Literal["auto", "numba", "torch"] = "auto",
    device: Device = None,
    progress: bool | None = None,
) -> PolicyRun:
    """Train a policy as ``config`` describes. The same seed gives the same run.

    Args:
        env: A Gymnasium id, a function that makes an environment, an environment, or a ``FiniteMDP``. Actions must
            be Discrete or a Box; they are clipped only on their way into the environment. The ids of the paper's
            five v5 tasks run on ``mujoco.batch``.
        config: The settings.
        seed: For the network's start, the episodes and the order of the samples.
        policy: A module to train in place, in evaluation mode; by default a new ``PolicyNetwork``. It maps
            observations ``(N, ...)`` to a torch distribution or, for discrete actions, to logits. Discrete
            observations come one-hot, and dictionaries flattened. A Box of whole numbers, such as bytes, reaches it as
            it is if it takes that, and otherwise as floats.
        checkpoints: The numbers of epochs after which to keep a copy of the policy; 0 is its start.
        watch: Called with the epoch, the policy and its episodes, before each update.
        engine: ``"numba"`` is for a ``PolicyNetwork`` on the CPU, and ``"auto"`` uses it there.
        device: Where to update; by default ``RLBIAS_DEVICE``, or else where the policy is. Afterwards it is back
            where it was. Unless this names a device, ``watch`` also finds it there.
        progress: Whether to show a progress bar; by default, only in a terminal.

    Example:
        >>> run = train_policy("CartPole-v1", PolicyConfig(epochs=10, optimizer="rmsprop", kl=0.3))
        >>> run.status, bool(run.returns[-1] > 2 * run.returns[0])
        ('finished', True)
    """
    if not isinstance(config, PolicyConfig):
        raise ValueError(f"config must be a PolicyConfig(...), but is a {type(config).__name__}.")
    seed = count("seed", seed, 0)
    wanted = {count("checkpoints", epoch, 0) for epoch in checkpoints}
    if max(wanted, default=0) > config.epochs:
        raise ValueError(f"checkpoints must be at most epochs={config.epochs}, but reach {max(wanted)}.")
    log = Log(config)
    with simulator(env, config.episodes, policy) as world:
        if policy is None:
            policy = default_policy(world.spaces, seed)
        else:
            check_policy(policy, world.spaces)
        home = device_of(policy)
        where = home if engine == "numba" and device is None else device_for(policy, device)
        watched_on = home if device is None else where
        with evaluating(policy), on_device(policy, where), progress_bar(config.epochs, "epoch", progress) as bar:
            player = Player(world, policy, config.max_steps)
            learner = learner_for(policy, config, engine)
            kept = {0: _checkpoint(policy, world.spaces).to(home)} if 0 in wanted else {}
            for epoch in range(config.epochs):
                playing, updating = streams(seed, epoch)
                with log.keeping_earlier_epochs():
                    episodes = player.play(config.episodes, playing)
                    if watch:
                        with on_device(policy, watched_on):
                            watch(epoch, policy, episodes)
                    log.add(episodes, learner.update(episodes, epoch, updating))
                bar.update()
                if log.overflowed:
                    break
                if epoch + 1 in wanted:
                    kept[epoch + 1] = _checkpoint(policy, world.spaces).to(home)
    return log.finish(policy, kept)


def _checkpoint(policy: nn.Module, spaces: Spaces) -> nn.Module:
    with unchecked():
        return snapshot(policy, lambda twin: probe_log_probability(twin, spaces, np.arange(FEW)))


def learner_for(policy: nn.Module, config: PolicyConfig, engine: str = "auto") -> Learner:
    """Return the learner named, or for "auto" the fastest that the probe allows."""
    one_of("engine", engine, ("auto", "numba", "torch"))
    if engine != "torch" and device_of(policy).type == "cpu" and is_compiled(policy):
        return _fast.CompiledLearner(policy, config)
    if engine == "numba":
        raise ValueError("engine='numba' takes only an unaltered float64 PolicyNetwork on the CPU. Use engine='torch'.")
    return Learner(policy, config)


def default_policy(spaces: Spaces, seed: int) -> PolicyNetwork:
    """Return the paper's network for an environment."""
    return PolicyNetwork(math.prod(spaces.observation), spaces.actions, discrete=spaces.discrete, seed=seed)


def streams(seed: int, epoch: int) -> list[np.random.Generator]:
    """Return an epoch's generators for playing and for updating. Arms that share a seed share both."""
    return [np.random.default_rng([seed, epoch, use]) for use in (0, 1)]
