"""The fast path for an ensemble: one step of every member at a time. No step waits for the host."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rlbias_core._checks import Array
from rlbias_core._torch import Stack, has_hooks, with_gradients
from rlbias_core.policy.config import PolicyConfig
from rlbias_core.policy.network import Spaces, as_observations, log_probability, unchecked
from rlbias_core.policy.probe import probe_samples
from rlbias_core.policy.training.learner import Epoch, Learner


class StackedOptimizer:
    """The four optimisers as one rule, so that members can mix them.

    Each keeps a running mean of the gradient. The adaptive two divide it by the root of a running mean of its square,
    and Adam corrects both for having started at zero.
    """

    def __init__(self, theta: Tensor, configs: Sequence[PolicyConfig]) -> None:
        self.theta = theta.detach()
        self.mean = torch.zeros_like(self.theta)
        self.square = torch.zeros_like(self.theta)
        self.taken = theta.new_zeros(len(theta), 1)
        self.decay, self.gain, self.square_decay = theta.new_tensor(list(map(_moments, configs))).T[..., None]
        self.adaptive = self.square_decay > 0
        self.adam = theta.new_tensor([[config.optimizer == "adam"] for config in configs]).bool()

    def ascend(self, gradient: Tensor, lr: Tensor) -> None:
        """Take one step. A member whose rate is 0 takes none."""
        steps = lr > 0
        self.taken += steps
        self.mean = torch.where(steps, self.decay * self.mean + self.gain * gradient, self.mean)
        new_square = self.square_decay * self.square + (1 - self.square_decay) * gradient * gradient
        self.square = torch.where(steps, new_square, self.square)
        mean = torch.where(self.adam, self.mean / (1 - self.decay**self.taken), self.mean)
        square = torch.where(self.adam, self.square / (1 - self.square_decay**self.taken), self.square)
        move = torch.where(self.adaptive, mean / (square.sqrt() + 1e-8), mean)
        self.theta += torch.where(steps, lr * move, 0)


def _moments(config: PolicyConfig) -> tuple[float, float, float]:
    """Return the decay and gain of the gradient's mean, and the decay of its square's."""
    rules = {"sgd": (0, 1, 0), "momentum": (config.momentum, 1, 0), "rmsprop": (0, 1, 0.99), "adam": (0.9, 0.1, 0.999)}
    return rules[config.optimizer]


class StackedLearner:
    """Steps copies of the members' parameters, and hands them back after each epoch."""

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
        with unchecked():
            for observations, actions, log_old, advantages, weights, lr in zip(*self._padded(plans), strict=True):
                log_pi = self.stack.map(log_probability, observations[:, None], actions[:, None])[:, 0]
                objective = self.estimator.objective(log_pi, log_old, advantages, weights)
                (gradient,) = torch.autograd.grad(objective.sum(), self.stack.theta)
                self.optimizer.ascend(gradient, lr[:, None])
        for member in plans:
            self.stack.hand_back(member)

    def _padded(self, plans: dict[int, Epoch]) -> list[Tensor]:
        """Return the epochs' columns and rates, each (steps, K, ...). Shorter ones end in steps of rate 0."""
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
