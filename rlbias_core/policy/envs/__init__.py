"""Play episodes: in a finite MDP, a Gymnasium environment or one of the paper's tasks."""

from rlbias_core.policy.envs.rollouts import Player, collect
from rlbias_core.policy.envs.simulators import Simulator, simulator

__all__ = ["Player", "Simulator", "collect", "simulator"]
