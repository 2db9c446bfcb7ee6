"""Policy gradients with and without the factor γᵗ: exact, sampled, and the distance between the two updates."""

from rlbias_core.policy.ascent import Ascent, ascend
from rlbias_core.policy.bias import Spread, bias_spread, relative_spread, sampled_gradients
from rlbias_core.policy.config import PolicyConfig
from rlbias_core.policy.ensemble import train_policy_ensemble
from rlbias_core.policy.episodes import Episodes
from rlbias_core.policy.exact import as_table, exact_gradient, exact_return
from rlbias_core.policy.network import ActorCritic, PolicyNetwork
from rlbias_core.policy.regression import fitted_advantages
from rlbias_core.policy.rollouts import collect
from rlbias_core.policy.surfaces import Surfaces, loss_surfaces
from rlbias_core.policy.training import PolicyRun, filled, final_return, train_policy

__all__ = [
    "ActorCritic",
    "Ascent",
    "Episodes",
    "PolicyConfig",
    "PolicyNetwork",
    "PolicyRun",
    "Spread",
    "Surfaces",
    "as_table",
    "ascend",
    "bias_spread",
    "collect",
    "exact_gradient",
    "exact_return",
    "filled",
    "final_return",
    "fitted_advantages",
    "loss_surfaces",
    "relative_spread",
    "sampled_gradients",
    "train_policy",
    "train_policy_ensemble",
]
