"""What the eigenvalues of a force's Jacobian say about a smooth fixed point."""

from typing import Literal

import numpy as np

from rlbias_core._checks import Array

Verdict = Literal["stable", "saddle", "unstable", "marginal", "undecided", "not a fixed point"]


def classify(eigenvalues: Array, tolerance: float | Array) -> Verdict:
    """Name a smooth fixed point by the signs of its eigenvalues' real parts."""
    grows = eigenvalues.real > tolerance
    decays = eigenvalues.real < -tolerance
    if grows.any():
        return "saddle" if decays.any() else "unstable"
    return "stable" if decays.all() and decays.size else "marginal"


def leading_first(eigenvalues: Array) -> Array:
    """Return the order that puts the largest real part first."""
    return np.lexsort((-eigenvalues.imag, -eigenvalues.real))
