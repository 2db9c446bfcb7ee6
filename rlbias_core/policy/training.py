"""Train one policy, and judge the run."""

import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from torch import nn

from rlbias_core._checks import Array, NotFinite, count
from rlbias_core._torch.calling import evaluating, on_device, snapshot
from rlbias_core._torch.devices import Device, device_for, device_of
from rlbias_core._torch.probe import FEW
from rlbias_core._waiting import progress_bar
from rlbias_core.policy.config import PolicyConfig
from rlbias_core.policy.episodes import Episodes
from rlbias_core.policy.learner import learner_for
from rlbias_core.policy.network import PolicyNetwork, Spaces, unchecked
from rlbias_core.policy.probe import check_policy, probe_log_probability
from rlbias_core.policy.rollouts import Player, simulator

Status = Literal["finished", "collapsed", "non-finite"]
WINDOW = 10  # epochs over which a return is averaged, to judge a run


@dataclass(frozen=True)
class PolicyRun:
    """A run of ``train_policy``. Each array has one entry for each epoch.

    Attributes:
        returns: The mean undiscounted return of the epoch's episodes, played before its update.
        discounted_returns: The same, discounted.
        steps: The environment steps of the epoch.
        step_sizes: The policy change of its update: the mean of ``|π / π_old − 1|`` over its samples. It is not the
            learning rate.
        status: ``"non-finite"`` if an update overflowed, or the environment or the policy gave NaN after the first
            epoch; later epochs then hold NaN and 0 steps. ``"collapsed"`` if the mean return of the last ten epochs is
            below that of the best ten by over nine tenths of their gain on the first epoch, and by over three standard
            errors of that first epoch. Otherwise ``"finished"``.
        policy: The trained module, or the last finite one.
        checkpoints: Copies of the policy after the numbers of epochs that were asked for.
    """

    returns: Array
    discounted_returns: Array
    steps: Array
    step_sizes: Array
    status: Status
    policy: nn.Module
    checkpoints: dict[int, nn.Module]


class Log:
    """The records of a run in progress."""

    def __init__(self, config: PolicyConfig) -> None:
        self.gamma = config.gamma
        self.epoch = 0
        self.overflowed = False
        self.returns = np.full(config.epochs, np.nan)
        self.discounted_returns = np.full(config.epochs, np.nan)
        self.steps = np.zeros(config.epochs, dtype=int)
        self.step_sizes = np.full(config.epochs, np.nan)
        self.first_standard_error = 0.0

    def add(self, episodes: Episodes, policy_change: float | None) -> None:
        """Record an epoch. A policy change of None means that its update overflowed."""
        totals = episodes.totals()
        if self.epoch == 0:
            self.first_standard_error = totals.std() / math.sqrt(max(len(totals) - 1, 1))
        self.overflowed = policy_change is None
        self.returns[self.epoch] = totals.mean()
        self.discounted_returns[self.epoch] = episodes.totals(self.gamma).mean()
        self.steps[self.epoch] = len(episodes)
        self.step_sizes[self.epoch] = math.inf if policy_change is None else policy_change
        self.epoch += 1

    def finish(self, policy: nn.Module, checkpoints: dict[int, nn.Module]) -> PolicyRun:
        """Judge the run, and return it."""
        return PolicyRun(
            returns=self.returns,
            discounted_returns=self.discounted_returns,
            steps=self.steps,
            step_sizes=self.step_sizes,
            status=self._status(),
            policy=policy,
            checkpoints=checkpoints,
        )

    def _status(self) -> Status:
        if self.overflowed:
            return "non-finite"
        if len(self.returns) <= WINDOW:
            return "finished"
        smooth = np.lib.stride_tricks.sliding_window_view(self.returns, WINDOW).mean(1)
        best = max(self.returns[0], smooth.max())
        gain = best - self.returns[0]
        drop = best - smooth[-1]
        return "collapsed" if drop > max(0.9 * gain, 3 * self.first_standard_error) else "finished"


def filled(returns: Array) -> Array:
    """Return learning curves in which each NaN, from after a run overflowed, is that run's lowest return.

    Args:
        returns: Curves of shape ``(..., epochs)``.
    """
    curves = np.asarray(returns, dtype=float)
    return np.where(np.isnan(curves), np.nanmin(curves, -1, keepdims=True), curves)


def final_return(returns: Array) -> Array:
    """Return the mean of the last ten epochs of each ``filled`` curve.

    Args:
        returns: Curves of shape ``(..., epochs)``.
    """
    return filled(returns)[..., -WINDOW:].mean(-1)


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
        env: A Gymnasium id, a function that makes an environment, an environment, a vector of them, or a
            ``FiniteMDP``. One that you pass is reset and played, so reset it before you go on with it. Actions must be
            Discrete or a Box; they are clipped only on their way into the environment. The five v5 tasks of
            Pan et al. run on ``mujoco.batch``.
        config: The settings.
        seed: For the network's initial weights, the episodes and the order of the samples.
        policy: A module to train in place, in evaluation mode; by default a new ``PolicyNetwork``. It maps
            observations ``(N, ...)`` to a torch distribution or, for discrete actions, to logits. Discrete
            observations come one-hot, and dictionaries flattened. A Box of whole numbers, such as bytes, is passed as
            it is if the module takes that, and otherwise as floats.
        checkpoints: The numbers of epochs after which to keep a copy of the policy; 0 is its start.
        watch: Called with the epoch, the policy and its episodes, before each update.
        engine: ``"numba"`` is for a ``PolicyNetwork`` on the CPU, and ``"auto"`` uses it there.
        device: Where to update; by default ``RLBIAS_DEVICE``, or else where the policy is. Afterwards the policy is
            back where it was. Unless you name a device, ``watch`` also finds it there.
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
            spaces = world.spaces
            policy = PolicyNetwork(math.prod(spaces.observation), spaces.actions, discrete=spaces.discrete, seed=seed)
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
                # Arms that share a seed share both generators.
                playing, updating = (np.random.default_rng([seed, epoch, use]) for use in (0, 1))
                try:
                    episodes = player.play(config.episodes, playing)
                    if watch:
                        with on_device(policy, watched_on):
                            watch(epoch, policy, episodes)
                    log.add(episodes, learner.update(episodes, epoch, updating))
                except NotFinite as error:  # from the environment or the policy: keep the earlier epochs
                    if not epoch:
                        raise
                    log.overflowed = True
                    warnings.warn(f"Training stopped after {epoch} epochs: {error}", stacklevel=2)
                bar.update()
                if log.overflowed:
                    break
                if epoch + 1 in wanted:
                    kept[epoch + 1] = _checkpoint(policy, world.spaces).to(home)
    return log.finish(policy, kept)


def _checkpoint(policy: nn.Module, spaces: Spaces) -> nn.Module:
    with unchecked():
        return snapshot(policy, lambda twin: probe_log_probability(twin, spaces, np.arange(FEW)))
