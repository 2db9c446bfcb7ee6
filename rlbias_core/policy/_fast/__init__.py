"""The paper's network in numba, which both playing and training use. ``benchmarks/fast_paths.py`` measures it."""

from rlbias_core.policy._fast import kernel
from rlbias_core.policy._fast.choice import flat_observations, is_compiled

__all__ = ["flat_observations", "is_compiled", "kernel"]
