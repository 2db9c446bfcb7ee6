"""Every mode of the Jacobian, each to its own relative accuracy.

A feature of size 10⁻⁸ has a mode 10¹⁶ times slower than the rest, which rounding erases from GGᵀ. So here we keep G
itself. We count its independent rows with every row and column scaled to one size, and take a basis of the directions
in which the update can move, from the fastest to the slowest. In that basis the Jacobian's entries fall steadily, and
the QR algorithm finds its small eigenvalues as well as its large ones.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg import qr

from rlbias_core._checks import Array
from rlbias_core._torch import flat_gradient, interruptibly, trainable
from rlbias_core.value.eigenvalues import leading_first
from rlbias_core.value.stability.derivatives import jacobian_of, loss_curvatures, single_row
from rlbias_core.value.stability.scales import Scales
from rlbias_core.value.update import TDUpdate

MODES = 2
MAX_NUMBERS = 2**24  # distinct rows × parameters
MAX_PARAMETERS = 2000  # where δ is not zero, and the whole Jacobian is needed
DEPENDENT = 10  # a row is in the others' span if it misses that by so many times its rounding
INDEPENDENT = 10_000  # and is not if it misses by this many. Between the two, we cannot tell
RESOLVED = 1e-3  # the share of a mode's own rate that its error may reach


@dataclass(frozen=True)
class Spectrum:
    """Some eigenvalues of the Jacobian.

    Attributes:
        eigenvalues: Largest real part first.
        modes: The unit eigenvectors of the first few, as rows.
        scale: The fastest rate.
        error: The length of Jv − λv for the first mode.
        complete: Whether every direction in which the update can move has its eigenvalue here.
    """

    eigenvalues: Array
    modes: Array
    scale: float
    error: float = 0.0
    complete: bool = False

    @property
    def top(self) -> float:
        """The largest real part; −∞ if there is no eigenvalue."""
        return float(self.eigenvalues.real.max(initial=-np.inf))


def every_mode(update: TDUpdate, scales: Scales, solved: bool, tolerance: float = 0.0) -> tuple[Spectrum, Array] | None:
    """Return the whole spectrum and, for each eigenvalue, the real part that counts as zero. None if we cannot.

    Args:
        update: In float64.
        scales: Its typical sizes.
        solved: Whether to leave out the Jacobian's term in δ.
        tolerance: The share of a mode's own rate, with the targets held still, that counts as zero.
    """
    rows = _distinct_rows(update, scales) if solved or len(scales.parameter) <= MAX_PARAMETERS else None
    if rows is None:
        return None
    gradients, stiffness, error_gradients = rows
    # Write J = −AᵀB. The update can move along the rows of A, and the predictions change along those of G.
    if solved:
        left, right, accuracy = gradients, error_gradients, 1e-14
        basis = _graded_basis(gradients, accuracy)
    else:
        jacobian = jacobian_of(update, scales)
        units = torch.eye(len(scales.parameter)).to(scales.parameter)
        left = torch.stack([jacobian.times(unit) for unit in units]).cpu().numpy()
        right, accuracy = -np.eye(len(left)), jacobian.accuracy
        basis = _graded_basis(np.vstack([gradients, left]), accuracy)
    if basis is None:
        return None
    reduced = -_product(_product(left, basis).T, _product(right, basis))
    eigenvalues, vectors = interruptibly(np.linalg.eig, reduced)
    order = leading_first(eigenvalues)
    eigenvalues = eigenvalues[order].astype(complex)
    modes = _product(basis, vectors[:, order]).astype(complex)

    # Check each eigenvalue against v*Jv, and bound the rounding in that.
    left_moves, right_moves = _product(left, modes), _product(right, modes)
    mismatch = np.abs(eigenvalues + (left_moves.conj() * right_moves).sum(0))
    rounding = _product(abs(left), abs(modes)) * abs(right_moves) + abs(left_moves) * _product(abs(right), abs(modes))
    errors = mismatch + accuracy * rounding.sum(0)
    own_rates = np.maximum(np.abs(stiffness) @ np.abs(_product(gradients, modes)) ** 2, np.abs(eigenvalues))
    if (errors >= RESOLVED * own_rates).any():
        return None
    found = Spectrum(eigenvalues, modes.T[:MODES], scale=float(own_rates.max(initial=0)), complete=True)
    return found, tolerance * own_rates + errors


def _product(left: Array, right: Array) -> Array:
    return interruptibly(np.matmul, left, right)


def _distinct_rows(update: TDUpdate, scales: Scales) -> tuple[Array, Array, Array] | None:
    """Return G's distinct rows and, summed over the rows that share each, W and W(G − G′). None if too many."""
    parameters = trainable(update.model)
    matters = scales.gradient > 0
    stiffness = (update.weights * loss_curvatures(update)).tolist()
    totals: dict[bytes, tuple[float, Array]] = {}
    for row in np.flatnonzero(update.data.shares).tolist():
        prediction, target = (side[0] for side in single_row(update, row).sides("residual"))
        own, ahead = ((flat_gradient(side, parameters) * matters).cpu().numpy() for side in (prediction, target))
        weight, weighted = totals.get(own.tobytes(), (0.0, 0.0 * own))
        totals[own.tobytes()] = (weight + stiffness[row], weighted + stiffness[row] * (own - ahead))
        if len(totals) * len(own) > MAX_NUMBERS:
            return None
    weights, error_gradients = map(np.array, zip(*totals.values(), strict=True))
    return np.array([np.frombuffer(own) for own in totals]), weights, error_gradients


def _graded_basis(rows: Array, accuracy: float) -> Array | None:
    """Return orthonormal columns that span some rows, the strongest first. None if their rank is in doubt."""
    balanced = _unit_columns(_unit_columns(rows).T)
    triangle, pivots = interruptibly(qr, balanced, mode="r", pivoting=True)
    distances = np.abs(triangle.diagonal()) / accuracy
    if ((distances > DEPENDENT) & (distances < INDEPENDENT)).any():
        return None
    independent = rows[pivots[: (distances >= INDEPENDENT).sum()]]
    largest_first = np.argsort(-np.linalg.norm(rows, axis=0))  # which keeps each parameter's own accuracy
    basis, triangle, _ = interruptibly(qr, independent.T[largest_first], mode="economic", pivoting=True)
    # A zero in the Jacobian would make the QR algorithm mix scales. So turn each direction towards each weaker one.
    mixtures = np.abs(triangle.diagonal())[:, None] * np.random.default_rng(0).standard_normal(triangle.shape)
    return _product(basis[np.argsort(largest_first)], interruptibly(qr, mixtures)[0])


def _unit_columns(matrix: Array) -> Array:
    lengths = np.linalg.norm(matrix, axis=0)
    return matrix / np.where(lengths > 0, lengths, 1)
