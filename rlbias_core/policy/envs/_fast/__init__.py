"""Faster ways to play. ``benchmarks/fast_paths.py`` measures each against the plain one."""

from rlbias_core.policy.envs._fast.actor import compiled_actor
from rlbias_core.policy.envs._fast.tasks import TASKS, BatchSimulator

__all__ = ["TASKS", "BatchSimulator", "compiled_actor"]
