"""The settings of a policy-gradient run."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from rlbias_core._checks import count, number, one_of, positive
from rlbias_core.policy.episodes import MAX_EPISODES
from rlbias_core.policy.estimator import Estimator, Weighting

Optimizer = Literal["sgd", "momentum", "rmsprop", "adam"]
OPTIMIZERS: tuple[Optimizer, ...] = get_args(Optimizer)
MAX_EPOCHS = 10**7


@dataclass(frozen=True)
class PolicyConfig:
    """The settings of ``train_policy``. Each epoch plays some episodes with π_old, and then takes D steps.

    D is the number of samples in those episodes. A step draws one sample, with replacement, and ascends the surrogate
    objective w · (ρ G + α ln π − β ρ ln ρ) at the learning rate lr · 1000 / D. Here w is the sample's weight, G its
    Monte-Carlo return, and ρ = π / π_old its importance-sampling ratio, which is not clipped.

    Attributes:
        epochs: The number of epochs, at most 10⁷.
        episodes: Episodes in each epoch, at most 10⁷.
        max_steps: Where to truncate an episode; by default, at the environment's own limit.
        lr: The learning rate.
        lr_decay: Multiplies the learning rate every ``decay_every`` epochs.
        decay_every: The number of epochs between those decays.
        gamma: The discount.
        weighting: How a sample from step t of its episode is weighted.

            * ``"uniform"``: w = 1. This is the usual, biased update.
            * ``"discounted"``: w = γᵗ. This is the unbiased update.
            * ``"rescaled"``: w = γᵗ over its mean, which restores the biased update's effective learning rate.
            * ``"sampled"``: w = 1, but samples are drawn in proportion to γᵗ.
            * ``"matched"``: w = the mean γᵗ. This control has the biased direction, and the unbiased update's
              effective learning rate.
            * ``"learned"``: w(s) is fitted to γᵗ, after Che et al. (2023).
            * ``"perturbed"``: w = 1, but a sample is five times as likely to be drawn if its observation's first
              component is within 0.01 of 0.
        optimizer: ``"sgd"``, ``"momentum"``, ``"rmsprop"`` or ``"adam"``, with torch's defaults.
        momentum: The momentum of the optimiser ``"momentum"``.
        kl: α, the strength of the regulariser KL(π_old ‖ π).
        reverse_kl: β, the strength of the regulariser KL(π ‖ π_old).
        standardize: Whether to subtract a baseline from each epoch's returns, and divide by their standard deviation.
            The baseline is their mean, with each sample weighted as ``weighting`` says.
    """

    epochs: int = 300
    episodes: int = 10
    max_steps: int | None = None
    lr: float = 3e-4
    lr_decay: float = 1.0
    decay_every: int = 30
    gamma: float = 0.99
    weighting: Weighting = "uniform"
    optimizer: Optimizer = "sgd"
    momentum: float = 0.9
    kl: float = 0.0
    reverse_kl: float = 0.0
    standardize: bool = True

    def __post_init__(self) -> None:
        one_of("weighting", self.weighting, get_args(Weighting))
        one_of("optimizer", self.optimizer, OPTIMIZERS)
        checked: dict[str, float] = {}
        for name, limit in (("epochs", MAX_EPOCHS), ("episodes", MAX_EPISODES), ("decay_every", math.inf)):
            checked[name] = count(name, getattr(self, name), limit=limit)
        if self.max_steps is not None:
            checked["max_steps"] = count("max_steps", self.max_steps)
        for name in ("lr", "lr_decay"):
            checked[name] = positive(name, getattr(self, name))
        for name in ("gamma", "momentum"):
            checked[name] = number(name, getattr(self, name), 0, 1)
        for name in ("kl", "reverse_kl"):
            checked[name] = number(name, getattr(self, name), 0)
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def estimator(self) -> Estimator:
        """The part of these settings that defines each sample's weight and surrogate objective."""
        return Estimator(
            gamma=self.gamma,
            weighting=self.weighting,
            standardize=self.standardize,
            kl=self.kl,
            reverse_kl=self.reverse_kl,
        )

    def rate(self, epoch: int, samples: int) -> float:
        """Return the learning rate of each single-sample step of an epoch.

        Args:
            epoch: Counted from 0.
            samples: The number of samples in the epoch, D.
        """
        return self.lr * self.lr_decay ** (epoch // self.decay_every) * 1000 / samples
