"""The five MuJoCo tasks of Pan et al., with the settings of their Table 1."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf
from typing import Any

from rlbias_core._checks import one_of
from rlbias_core.policy import PolicyConfig
from rlbias_core.statistics import UNBOUNDED

PENDULUM = "InvertedPendulum-v5"
KL = 0.3
TASKS = {
    PENDULUM: PolicyConfig(lr=3e-4, episodes=10, lr_decay=0.8, decay_every=30, max_steps=200),
    "Reacher-v5": PolicyConfig(lr=1e-4, episodes=20, lr_decay=0.9, decay_every=50, max_steps=50),
    "Swimmer-v5": PolicyConfig(lr=1e-4, episodes=5, lr_decay=0.95, decay_every=30, max_steps=200),
    "Hopper-v5": PolicyConfig(lr=1e-4, episodes=5, lr_decay=0.95, decay_every=30, max_steps=200),
    "InvertedDoublePendulum-v5": PolicyConfig(lr=5e-5, episodes=20, lr_decay=0.95, decay_every=30, max_steps=200),
}
# For the tasks with a ceiling or a floor: an episode's least and greatest reward a step, and its time limit.
_LIMITS = {
    PENDULUM: (0, 1, 1000),
    "InvertedDoublePendulum-v5": (0, 10, 1000),
    "Reacher-v5": (-inf, 0, 50),
    "CartPole-v1": (0, 1, 500),
    "Acrobot-v1": (-1, 0, 500),
}


def config(task: str = PENDULUM, **changes: Any) -> PolicyConfig:
    """Return a task's settings. Pan et al. give neither γ nor the epochs: ours are 0.99 and 300.

    Args:
        task: One of the Gymnasium ids in ``TASKS``.
        changes: Other values for fields of ``PolicyConfig``.
    """
    one_of("task", task, TASKS)
    return replace(TASKS[task], **changes)


def return_bounds(settings: Mapping[str, Any], gamma: float = 1.0) -> tuple[float, float]:
    """Return the worst and the best return that an arm of a study allows. They are infinite for an unknown task.

    Args:
        settings: The arm's, with its ``"task"`` and any ``"max_steps"``.
        gamma: The return's discount.
    """
    if (task := str(settings.get("task"))) not in _LIMITS:
        return UNBOUNDED
    least, most, time_limit = _LIMITS[task]
    discounted_steps = sum(gamma**t for t in range(settings.get("max_steps") or time_limit))
    return least * discounted_steps, most * discounted_steps
