"""Every eigenvalue of J = −AᵀB, each to its own relative accuracy.

A feature of size 10⁻⁸ has a mode 10¹⁶ times slower than the rest, which rounding erases from a product such as GGᵀ. So
we keep the factors. We count independent rows with every row and column scaled to one size, and take a basis of their
span that runs from the strongest direction to the weakest. In that basis the entries of J fall steadily, and the QR
algorithm finds its small eigenvalues as well as its large ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr

from rlbias_core._checks import Array
from rlbias_core._torch import interruptibly
from rlbias_core.value.eigenvalues import leading_first

ROUNDING = 1e-14
DEPENDENT = 10  # a row is in the others' span if it misses that by so many times its rounding
INDEPENDENT = 10_000  # and is not if it misses by this many. Between the two, we cannot tell
RESOLVED = 1e-3  # the share of a mode's own rate that its error may reach


@dataclass(frozen=True)
class Resolved:
    """The modes of J along which the update can move, the largest real part first.

    Attributes:
        eigenvalues: One for each such direction.
        modes: The unit eigenvectors, as rows.
        own_rates: How fast each mode would decay with the targets held still, or else its eigenvalue's size.
        errors: A bound on each eigenvalue's error.
    """

    eigenvalues: Array
    modes: Array
    own_rates: Array
    errors: Array

    def zeros(self, tolerance: float) -> Array:
        """Return, for each eigenvalue, the real part that counts as zero."""
        return tolerance * self.own_rates + self.errors


def resolve(
    gradients: Array, stiffness: Array, right: Array, left: Array | None = None, accuracy: float = ROUNDING
) -> Resolved | None:
    """Return the modes of J = −leftᵀ · right, or None if rounding leaves any of them in doubt.

    Args:
        gradients: G, whose rows are the gradients of the predictions.
        stiffness: Each row's w · loss″(δ).
        right: B.
        left: A, if it is not G.
        accuracy: That of the factors' entries.
    """
    rows = gradients if left is None else np.vstack([gradients, left])
    for basis in _graded_bases(rows, accuracy):
        resolved = _modes_in(basis, gradients, stiffness, gradients if left is None else left, right, accuracy)
        if (resolved.errors < RESOLVED * resolved.own_rates).all():
            return resolved
    return None


def _modes_in(basis: Array, gradients: Array, stiffness: Array, left: Array, right: Array, accuracy: float) -> Resolved:
    reduced = -_product(_product(left, basis).T, _product(right, basis))
    eigenvalues, vectors = interruptibly(np.linalg.eig, reduced)
    order = leading_first(eigenvalues)
    eigenvalues = eigenvalues[order].astype(complex)
    modes = _product(basis, vectors[:, order]).astype(complex)

    # Check each eigenvalue against v*Jv, and bound the rounding in that.
    left_moves = _product(left, modes)
    right_moves = _product(right, modes)
    mismatch = np.abs(eigenvalues + (left_moves.conj() * right_moves).sum(0))
    terms = _product(abs(left), abs(modes)) * abs(right_moves) + abs(left_moves) * _product(abs(right), abs(modes))
    errors = mismatch + accuracy * terms.sum(0)
    own_rates = np.maximum(np.abs(stiffness) @ np.abs(_product(gradients, modes)) ** 2, np.abs(eigenvalues))
    return Resolved(eigenvalues=eigenvalues, modes=modes.T, own_rates=own_rates, errors=errors)


def _product(left: Array, right: Array) -> Array:
    return interruptibly(np.matmul, left, right)


def _graded_bases(rows: Array, accuracy: float) -> Iterator[Array]:
    """Yield sets of orthonormal columns that span some rows, the strongest first; none if their rank is in doubt."""
    balanced = _unit_columns(_unit_columns(rows).T)
    triangle, pivots = interruptibly(qr, balanced, mode="r", pivoting=True)
    distances = np.abs(triangle.diagonal()) / accuracy
    if ((distances > DEPENDENT) & (distances < INDEPENDENT)).any():
        return
    independent = rows[pivots[: (distances >= INDEPENDENT).sum()]]
    largest_first = np.argsort(-np.linalg.norm(rows, axis=0))  # which keeps each parameter's own accuracy
    basis, triangle, _ = interruptibly(qr, independent.T[largest_first], mode="economic", pivoting=True)
    basis = basis[np.argsort(largest_first)]
    yield basis
    # A zero in J can make the QR algorithm mix scales. So next, turn each direction a little towards each weaker one.
    mixtures = np.abs(triangle.diagonal())[:, None] * np.random.default_rng(0).standard_normal(triangle.shape)
    yield _product(basis, interruptibly(qr, mixtures)[0])


def _unit_columns(matrix: Array) -> Array:
    lengths = np.linalg.norm(matrix, axis=0)
    return matrix / np.where(lengths > 0, lengths, 1)
