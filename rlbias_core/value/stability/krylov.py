"""The rightmost eigenvalues of a matrix that is known only by its products, at a bounded cost.

This is Arnoldi's method with Stewart's Krylov–Schur restarts. A wide network's eigenvalues crowd around zero, where
ARPACK may take thousands of products and then return nothing. Here the budget ends with estimates and their errors.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import schur

from rlbias_core._checks import Array
from rlbias_core.value.eigenvalues import leading_first

KRYLOV = 40  # the fewest vectors held
STRIDE = 10  # products between two looks at the eigenvalues
CONVERGED = 1e-9  # as a share of the largest eigenvalue's size


def rightmost(
    product: Callable[[Array], Array], start: Array, wanted: int, restarts: int, width: int = KRYLOV
) -> tuple[Array, Array, Array, float]:
    """Return eigenvalues λ, unit vectors v as rows, each |Jv − λv|, and the size of the largest eigenvalue seen.

    It holds up to ``width`` vectors. A restart forgets half of them, so a wider basis needs fewer products.
    """
    arnoldi = Arnoldi(product, start, width)
    scale = 0.0
    while True:
        arnoldi.extend()
        values, vectors, errors = arnoldi.estimates()
        order = leading_first(values)
        leading = order[:wanted]
        scale = max(scale, float(np.abs(values).max()))
        if errors[leading].max() <= CONVERGED * scale or (arnoldi.size == width and not restarts):
            return values[leading], arnoldi.lift(vectors[:, leading]), errors[leading], scale
        if arnoldi.size == width:
            arnoldi.keep_rightmost(values[order])
            restarts -= 1


class Arnoldi:
    """An orthonormal basis of v, Jv, J²v, …, and J in that basis.

    Attributes:
        basis: The vectors, as rows: ``size`` of them, and the next.
        projected: J in that basis. Row ``size`` holds the part of each product that lies along the next vector.
        size: How many products it holds.
        exhausted: Whether the vectors span all that the matrix can reach.
    """

    def __init__(self, product: Callable[[Array], Array], start: Array, width: int) -> None:
        self.product = product
        self.width = width
        self.basis = np.zeros((width + 1, len(start)))
        self.basis[0] = start / np.linalg.norm(start)
        self.projected = np.zeros((width + 1, width))
        self.size = 0
        self.exhausted = False

    def extend(self) -> None:
        """Take Arnoldi's steps, until it is time to look at the eigenvalues again."""
        goal = min(max(self.size + STRIDE, KRYLOV), self.width)
        for size in range(self.size + 1, goal + 1):
            new = self.product(self.basis[size - 1])
            for _ in range(2):  # the second pass removes what rounding left
                overlap = self.basis[:size] @ new
                new = new - overlap @ self.basis[:size]
                self.projected[:size, size - 1] += overlap
            length = np.linalg.norm(new)
            self.projected[size, size - 1] = length
            self.size = size
            self.exhausted = bool(length <= 1e-13 * np.abs(self.projected).max())
            if self.exhausted:
                break
            self.basis[size] = new / length

    def estimates(self) -> tuple[Array, Array, Array]:
        """Return the eigenvalues of J in this basis, its eigenvectors as columns, and each |Jv − λv|."""
        values, vectors = np.linalg.eig(self.projected[: self.size, : self.size])
        return values.astype(complex), vectors, np.abs(self.projected[self.size, : self.size] @ vectors)

    def lift(self, vectors: Array) -> Array:
        """Return, as rows, the complex vectors that have these columns as their coordinates."""
        basis = self.basis[: len(vectors)]
        return vectors.real.T @ basis + 1j * (vectors.imag.T @ basis)

    def keep_rightmost(self, values: Array) -> None:
        """Shrink a full basis to about its rightmost half. ``values`` are its eigenvalues, rightmost first."""
        width = self.width
        # Divide the eigenvalues at the widest gap near the middle, so that no pair is split.
        middle = values.real[width // 2 - 4 : width // 2 + 4]
        threshold = middle[np.diff(middle).argmin() :][:2].mean()
        form, rotation, kept = schur(self.projected[:width], sort=lambda real, _: real > threshold)
        self.basis[:kept] = rotation[:, :kept].T @ self.basis[:width]
        self.basis[kept] = self.basis[width]
        last_row = self.projected[width] @ rotation[:, :kept]
        self.projected[:] = 0
        self.projected[:kept, :kept] = form[:kept, :kept]
        self.projected[kept, :kept] = last_row
        self.size = kept
