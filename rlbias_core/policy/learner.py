"""An epoch's update, the plain way: autograd and ``torch.optim``, for any policy."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import nn, optim

from rlbias_core._checks import Array, NotFinite, one_of
from rlbias_core._torch.devices import device_of
from rlbias_core._torch.modes import with_gradients
from rlbias_core._torch.parameters import as_floats, assign, flatten, trainable
from rlbias_core.policy._kernel import Settings, flat_observations, is_compiled, log_probabilities, take_epoch
from rlbias_core.policy.config import OPTIMIZERS, PolicyConfig
from rlbias_core.policy.episodes import Episodes
from rlbias_core.policy.network import Drawn, as_observations, log_probability, unchecked
from rlbias_core.policy.probe import as_drawn


@dataclass(frozen=True)
class Epoch:
    """An epoch's single-sample steps, ready to be taken.

    Attributes:
        episodes: What π_old played.
        drawn: Each sample's action, before any squashing.
        log_old: ln π_old of each sample's action.
        advantages: Each sample's.
        weights: Each sample's state weight.
        order: The sample that each step takes.
        lr: The learning rate of each step.
    """

    episodes: Episodes
    drawn: Drawn
    log_old: Array
    advantages: Array
    weights: Array
    order: Array
    lr: float


class Learner:
    """A policy with its optimiser's state. A fast path replaces ``take`` and ``log_probabilities``."""

    def __init__(self, policy: nn.Module, config: PolicyConfig) -> None:
        self.policy = policy
        self.config = config
        self.estimator = config.estimator
        self.parameters = trainable(policy, "policy")

    def update(self, episodes: Episodes, epoch: int, rng: np.random.Generator) -> float | None:
        """Train on π_old's episodes. Return the policy change, as the EARD; or if θ overflows, restore it, and None."""
        start = self.theta()
        drawn = as_drawn(self.policy, episodes)
        steps = Epoch(
            episodes=episodes,
            drawn=drawn,
            log_old=self.log_probabilities(episodes, drawn),
            advantages=self.estimator.advantages(episodes),
            weights=self.estimator.state_weights(episodes),
            order=self.estimator.draw(episodes, rng),
            lr=self.config.rate(epoch, len(episodes)),
        )
        self.take(steps)
        if not np.isfinite(self.theta()).all():
            assign(self.parameters, torch.from_numpy(start))
            return None
        return ratio_deviation(self.log_probabilities(episodes, drawn), steps.log_old)

    @with_gradients
    def take(self, steps: Epoch) -> None:
        """Take an epoch's steps."""
        self.optimizer.param_groups[0]["lr"] = steps.lr
        others = (steps.drawn.actions, steps.log_old, steps.advantages, steps.weights)
        columns = [as_observations(self.policy, steps.episodes.observations[steps.order])[:, None]]
        columns += [as_floats(self.policy, column[steps.order, None]) for column in others]
        with suppress(NotFinite), unchecked():  # θ has overflowed, as update will find
            for observation, action, log_old, advantage, weight in zip(*columns, strict=True):
                log_pi = log_probability(self.policy, observation, action, steps.drawn.fixed)
                self.optimizer.zero_grad()
                (-self.estimator.objective(log_pi, log_old, advantage, weight)).sum().backward()
                self.optimizer.step()
        self.optimizer.zero_grad()

    def log_probabilities(self, episodes: Episodes, drawn: Drawn | None = None) -> Array:
        """Return ln π(a | s) for each sample, at the unclipped action, or else as it was ``drawn``."""
        observations = as_observations(self.policy, episodes.observations)
        drawn = drawn or Drawn(episodes.actions)
        actions = as_floats(self.policy, drawn.actions)
        with torch.no_grad(), unchecked():
            return log_probability(self.policy, observations, actions, drawn.fixed).cpu().double().numpy()

    def theta(self) -> Array:
        """Return the trainable parameters as one new vector."""
        return flatten(self.parameters).cpu().double().numpy()

    @cached_property
    def optimizer(self) -> optim.Optimizer:
        """The one that the config names, with torch's defaults. It is made late, since that takes torch a second."""
        if self.config.optimizer == "momentum":
            return optim.SGD(self.parameters, momentum=self.config.momentum)
        return {"sgd": optim.SGD, "rmsprop": optim.RMSprop, "adam": optim.Adam}[self.config.optimizer](self.parameters)


def ratio_deviation(log_pi: Array, log_other: Array) -> float:
    """Return the mean of |π / π′ − 1|, the EARD of Pan et al. (equation 25). It is infinite on overflow."""
    with np.errstate(over="ignore", invalid="ignore"):
        return float(np.nan_to_num(np.abs(np.expm1(log_pi - log_other)).mean(), nan=np.inf, posinf=np.inf))


class CompiledLearner(Learner):
    """Takes a whole epoch's steps in one call of the kernel."""

    def __init__(self, policy: nn.Module, config: PolicyConfig) -> None:
        super().__init__(policy, config)
        self.outputs = len(self.parameters[-1])
        self.moments = np.zeros((2, len(self.theta())))
        self.taken = 0

    def take(self, steps: Epoch) -> None:
        theta = self.theta()
        observations = flat_observations(steps.episodes.observations)
        samples = (observations, steps.episodes.actions, steps.log_old, steps.advantages, steps.weights)
        settings = Settings(
            optimizer=OPTIMIZERS.index(self.config.optimizer),
            lr=steps.lr,
            momentum=self.config.momentum,
            kl=self.config.kl,
            reverse_kl=self.config.reverse_kl,
            taken=self.taken,
        )
        take_epoch(theta, self.moments, samples, steps.order, self.outputs, settings)
        self.taken += len(steps.order)
        assign(self.parameters, torch.from_numpy(theta))

    def log_probabilities(self, episodes: Episodes, drawn: Drawn | None = None) -> Array:
        observations = flat_observations(episodes.observations)
        return log_probabilities(self.theta(), observations, episodes.actions, self.outputs)


def learner_for(policy: nn.Module, config: PolicyConfig, engine: str = "auto") -> Learner:
    """Return the learner named, or for "auto" the fastest that the probe allows."""
    one_of("engine", engine, ("auto", "numba", "torch"))
    if engine != "torch" and device_of(policy).type == "cpu" and is_compiled(policy):
        return CompiledLearner(policy, config)
    if engine == "numba":
        raise ValueError("engine='numba' takes only an unaltered float64 PolicyNetwork on the CPU. Use engine='torch'.")
    return Learner(policy, config)
