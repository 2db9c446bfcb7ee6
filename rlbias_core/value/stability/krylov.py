"""The rightmost eigenvalues of a matrix that is known only by its products, at a bounded cost.

This is Arnoldi's method with Stewart's Krylov–Schur restarts. A wide network's eigenvalues crowd around zero, where
ARPACK may take thousands of products and then return nothing. Here the budget ends with estimates and their errors.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import schur

from rlbias_core._checks import Array
from rlbias_core.value.eigenvalues import leading_first

KRYLOV = 40  # vectors held
CONVERGED = 1e-9  # as a share of the largest eigenvalue's size


def rightmost(
    product: Callable[[Array], Array], start: Array, wanted: int, restarts: int
) -> tuple[Array, Array, Array, float]:
    """Return eigenvalues λ, unit vectors v as rows, each |Jv − λv|, and the size of the largest eigenvalue seen."""
    basis = np.zeros((KRYLOV + 1, len(start)))
    basis[0] = start / np.linalg.norm(start)
    projected = np.zeros((KRYLOV + 1, KRYLOV))  # J in that basis
    kept = 0
    scale = 0.0
    for restart in range(restarts + 1):
        size = _extend(product, basis, projected, kept)
        values, vectors = np.linalg.eig(projected[:size, :size])
        order = leading_first(values)
        scale = max(scale, float(np.abs(values).max()))
        vectors = vectors[:, order[:wanted]]
        errors = np.abs(projected[size, :size] @ vectors)
        if restart == restarts or errors.max() <= CONVERGED * scale:
            break
        kept = _keep_rightmost(basis, projected, values[order])
    lifted = vectors.real.T @ basis[:size] + 1j * (vectors.imag.T @ basis[:size])
    return values[order[:wanted]].astype(complex), lifted, errors, scale


def _extend(product: Callable[[Array], Array], basis: Array, projected: Array, kept: int) -> int:
    """Fill the basis by Arnoldi's steps, and return how many vectors it then has."""
    for size in range(kept + 1, KRYLOV + 1):
        new = product(basis[size - 1])
        for _ in range(2):  # the second pass removes what rounding left
            overlap = basis[:size] @ new
            new = new - overlap @ basis[:size]
            projected[:size, size - 1] += overlap
        length = np.linalg.norm(new)
        projected[size, size - 1] = length
        if length <= 1e-13 * np.abs(projected).max():  # the vectors so far span all that the matrix can reach
            break
        basis[size] = new / length
    return size


def _keep_rightmost(basis: Array, projected: Array, values: Array) -> int:
    """Shrink the basis to about its rightmost half, and return how many vectors are kept."""
    # Divide the eigenvalues at the widest gap near the middle, so that no pair is split.
    middle = values.real[KRYLOV // 2 - 4 : KRYLOV // 2 + 4]
    threshold = middle[np.diff(middle).argmin() :][:2].mean()
    form, rotation, kept = schur(projected[:KRYLOV], sort=lambda real, _: real > threshold)
    basis[:kept] = rotation[:, :kept].T @ basis[:KRYLOV]
    basis[kept] = basis[KRYLOV]
    last_row = projected[KRYLOV] @ rotation[:, :kept]
    projected[:] = 0
    projected[:kept, :kept] = form[:kept, :kept]
    projected[kept, :kept] = last_row
    return kept
