"""The rule of SGD with momentum, and the rule for when a run has diverged."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from rlbias_core._checks import Array
from rlbias_core.value.update import Method

DIVERGED = 1e12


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
    return DIVERGED * np.maximum(first_loss, 1.0)
