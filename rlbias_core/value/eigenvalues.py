"""Eigenvalues of a force's Jacobian J: what they say about a fixed point, and two ways to find hard ones.

``resolve`` finds every eigenvalue of J = −AᵀB, each to its own relative accuracy. A feature of size 10⁻⁸ has an
eigenmode 10¹⁶ times slower than the rest, which rounding erases from a product such as GGᵀ. So we keep the factors. We
count independent rows with every row and column scaled to one size, and take a basis of their span that runs from the
strongest direction to the weakest. In that basis the entries of J fall steadily, and the QR algorithm finds its small
eigenvalues as well as its large ones.

``rightmost`` finds a few from products Jv alone, by Arnoldi's method with Stewart's Krylov–Schur restarts. A wide
network's eigenvalues crowd around zero, where ARPACK may take thousands of products and then return nothing. Here a
budget ends with estimates and their errors.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy

from rlbias_core._checks import Array
from rlbias_core._waiting import interruptibly

Verdict = Literal["stable", "saddle", "unstable", "marginal", "undecided", "not a fixed point"]
GROWS = ("saddle", "unstable")  # the verdicts with a growing eigenmode
ROUNDING = 1e-14
DEPENDENT = 10  # a row is in the others' span if it misses that by so many times its rounding
INDEPENDENT = 10_000  # and is not if it misses by this many. Between the two, we cannot tell
RESOLVED = 1e-3  # the share of an eigenmode's own rate that its error may reach
KRYLOV = 40  # the fewest vectors held
STRIDE = 10  # products between two checks of the eigenvalues
CONVERGED = 1e-9  # as a share of the largest eigenvalue's size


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


@dataclass(frozen=True)
class Resolved:
    """The eigenmodes of J along which the update can move, the largest real part first.

    Attributes:
        eigenvalues: One for each such direction.
        modes: The unit eigenvectors, as rows.
        own_rates: How fast each mode would decay if the targets were constant, or else its eigenvalue's size.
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
    """Return the eigenmodes of J = −leftᵀ · right, or None if rounding leaves any of them in doubt.

    Args:
        gradients: G, whose rows are the gradients of the predictions.
        stiffness: Each transition's w · loss″(δ).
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
    triangle, pivots = interruptibly(scipy.linalg.qr, balanced, mode="r", pivoting=True)
    distances = np.abs(triangle.diagonal()) / accuracy
    if ((distances > DEPENDENT) & (distances < INDEPENDENT)).any():
        return
    independent = rows[pivots[: (distances >= INDEPENDENT).sum()]]
    largest_first = np.argsort(-np.linalg.norm(rows, axis=0))  # which keeps each parameter's own accuracy
    basis, triangle, _ = interruptibly(scipy.linalg.qr, independent.T[largest_first], mode="economic", pivoting=True)
    basis = basis[np.argsort(largest_first)]
    yield basis
    # A zero in J can make the QR algorithm mix scales. So next, turn each direction a little towards each weaker one.
    mixtures = np.abs(triangle.diagonal())[:, None] * np.random.default_rng(0).standard_normal(triangle.shape)
    yield _product(basis, interruptibly(scipy.linalg.qr, mixtures)[0])


def _unit_columns(matrix: Array) -> Array:
    lengths = np.linalg.norm(matrix, axis=0)
    return matrix / np.where(lengths > 0, lengths, 1)


def orthogonalise(vector: Array, basis: Array) -> tuple[Array, Array]:
    """Return the part of a vector outside the span of some orthonormal rows, and its coordinates within it."""
    coordinates = np.zeros(len(basis))
    for _ in range(2):  # Gram–Schmidt, and again for what rounding left
        overlaps = basis @ vector
        vector = vector - overlaps @ basis
        coordinates += overlaps
    return vector, coordinates


def rightmost(
    product: Callable[[Array], Array], start: Array, wanted: int, restarts: int, width: int = KRYLOV
) -> tuple[Array, Array, Array, float]:
    """Return eigenvalues λ, unit vectors v as rows, each |Jv − λv|, and the size of the largest eigenvalue seen.

    It holds up to ``width`` vectors. A restart forgets half of them, so a wider basis needs fewer products.
    """
    basis = np.zeros((width + 1, len(start)))  # orthonormal rows that span v, Jv, J²v, …
    basis[0] = start / np.linalg.norm(start)
    projected = np.zeros((width + 1, width))  # J in that basis. Row ``size`` is its part along the next vector
    size = 0
    scale = 0.0
    while True:
        for size in range(size + 1, min(max(size + STRIDE, KRYLOV), width) + 1):  # noqa: B020
            new, projected[:size, size - 1] = orthogonalise(product(basis[size - 1]), basis[:size])
            length = projected[size, size - 1] = np.linalg.norm(new)
            if length <= 1e-13 * np.abs(projected).max():  # the basis spans all that J can reach
                break
            basis[size] = new / length
        values, vectors = np.linalg.eig(projected[:size, :size])
        order = leading_first(values)
        leading = vectors[:, order[:wanted]]
        errors = np.abs(projected[size, :size] @ leading)
        scale = max(scale, float(np.abs(values).max()))
        if errors.max() <= CONVERGED * scale or (size == width and not restarts):
            modes = leading.real.T @ basis[:size] + 1j * (leading.imag.T @ basis[:size])
            return values[order[:wanted]].astype(complex), modes, errors, scale
        if size == width:
            size = _restart(basis, projected, values[order])
            restarts -= 1


def _restart(basis: Array, projected: Array, values: Array) -> int:
    """Shrink a full basis to about its rightmost half, and return its new size. ``values`` go rightmost first."""
    width = len(values)
    # Divide the eigenvalues at the widest interval near the middle, so that no pair is split.
    middle = values.real[width // 2 - 4 : width // 2 + 4]
    threshold = middle[np.diff(middle).argmin() :][:2].mean()
    form, rotation, kept = scipy.linalg.schur(projected[:width], sort=lambda real, _: real > threshold)
    basis[:kept] = rotation[:, :kept].T @ basis[:width]
    basis[kept] = basis[width]
    last_row = projected[width] @ rotation[:, :kept]
    projected[:] = 0
    projected[:kept, :kept] = form[:kept, :kept]
    projected[kept, :kept] = last_row
    return kept
