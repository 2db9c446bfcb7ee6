"""Faster ways to take the plain learner's steps. ``benchmarks/fast_paths.py`` measures each against it."""

from rlbias_core.policy.training._fast.compiled import CompiledLearner
from rlbias_core.policy.training._fast.stacked import stacked_learner_for

__all__ = ["CompiledLearner", "stacked_learner_for"]
