"""A faster way to the N × N matrices. ``benchmarks/fast_paths.py`` measures it."""

from rlbias_core.value.stability._fast.kernels import kernels_of

__all__ = ["kernels_of"]
