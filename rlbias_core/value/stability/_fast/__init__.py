"""Faster ways to the matrices, their modes, the Jacobian and the force. ``benchmarks/fast_paths.py`` measures them."""

from rlbias_core.value.stability._fast.kernels import kernels_of
from rlbias_core.value.stability._fast.leading import leading_modes
from rlbias_core.value.stability._fast.plane import force_for
from rlbias_core.value.stability._fast.tangents import ByHand, jacobian_for

__all__ = ["ByHand", "force_for", "jacobian_for", "kernels_of", "leading_modes"]
