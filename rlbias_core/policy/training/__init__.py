"""Train a policy by sampled gradients."""

from rlbias_core.policy.training.ensemble import train_policy_ensemble
from rlbias_core.policy.training.learner import ratio_deviation
from rlbias_core.policy.training.loop import learner_for, train_policy
from rlbias_core.policy.training.run import PolicyRun, filled, final_return

__all__ = [
    "PolicyRun",
    "filled",
    "final_return",
    "learner_for",
    "ratio_deviation",
    "train_policy",
    "train_policy_ensemble",
]
