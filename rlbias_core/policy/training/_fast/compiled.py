"""The fast path for the paper's network on a CPU."""

import numpy as np
import torch
from torch import nn

from rlbias_core._checks import Array
from rlbias_core._torch import assign
from rlbias_core.policy._fast import flat_observations, kernel
from rlbias_core.policy.config import OPTIMIZERS, PolicyConfig
from rlbias_core.policy.episodes import Episodes
from rlbias_core.policy.training.learner import Epoch, Learner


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
        settings = kernel.Settings(
            optimizer=OPTIMIZERS.index(self.config.optimizer),
            lr=steps.lr,
            momentum=self.config.momentum,
            kl=self.config.kl,
            reverse_kl=self.config.reverse_kl,
            taken=self.taken,
        )
        kernel.epoch(theta, self.moments, samples, steps.order, self.outputs, settings)
        self.taken += len(steps.order)
        assign(self.parameters, torch.from_numpy(theta))

    def log_probabilities(self, episodes: Episodes) -> Array:
        observations = flat_observations(episodes.observations)
        return kernel.log_probabilities(self.theta(), observations, episodes.actions, self.outputs)
