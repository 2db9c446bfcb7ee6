"""Stable-Baselines3: its models as this package takes them, a callback that watches one, and PPO with its γᵗ.

It needs the extra ``sb3``: ``pip install ".[sb3]"``, in a clone.
"""

try:
    import stable_baselines3  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError("rlbias_core.sb3 needs Stable-Baselines3: pip install stable-baselines3") from error

from rlbias_core._torch.devices import pick_device
from rlbias_core.sb3.buffer import DiscountedRolloutBuffer
from rlbias_core.sb3.policies import policy_of
from rlbias_core.sb3.updates import update_of
from rlbias_core.sb3.watch import Watch

__all__ = ["DiscountedRolloutBuffer", "Watch", "pick_device", "policy_of", "update_of"]
