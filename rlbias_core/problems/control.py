"""The five MuJoCo tasks of Pan et al., with the settings of their Table 1."""

from dataclasses import replace
from typing import Any

from rlbias_core._checks import one_of
from rlbias_core.policy import PolicyConfig

PENDULUM = "InvertedPendulum-v5"
KL = 0.3
TASKS = {
    PENDULUM: PolicyConfig(lr=3e-4, episodes=10, lr_decay=0.8, decay_every=30, max_steps=200),
    "Reacher-v5": PolicyConfig(lr=1e-4, episodes=20, lr_decay=0.9, decay_every=50, max_steps=50),
    "Swimmer-v5": PolicyConfig(lr=1e-4, episodes=5, lr_decay=0.95, decay_every=30, max_steps=200),
    "Hopper-v5": PolicyConfig(lr=1e-4, episodes=5, lr_decay=0.95, decay_every=30, max_steps=200),
    "InvertedDoublePendulum-v5": PolicyConfig(lr=5e-5, episodes=20, lr_decay=0.95, decay_every=30, max_steps=200),
}


def config(task: str = PENDULUM, **changes: Any) -> PolicyConfig:
    """Return a task's settings. Pan et al. give neither γ nor the epochs: ours are 0.99 and 300.

    Args:
        task: One of the Gymnasium ids in ``TASKS``.
        changes: Other values for fields of ``PolicyConfig``.
    """
    one_of("task", task, TASKS)
    return replace(TASKS[task], **changes)
