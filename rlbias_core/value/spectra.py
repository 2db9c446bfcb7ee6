"""Eigenvalues of the semi-gradient's Jacobian, without a parameters × parameters matrix.

Let G's rows be the gradients of the predictions, G′'s those of the targets, and W hold w · loss″(δ). The Jacobian is

    J = −GᵀW(G − G′) − Σ w loss′(δ) ∇²prediction.

At zero residual the second term vanishes, and J has the non-zero eigenvalues of the N × N matrix −W^½ (G − G′) Gᵀ W^½.
That matrix is due to Achiam et al. (arXiv 1903.08894) and Yue et al. (arXiv 2310.04411). Elsewhere we find J's leading
eigenvalues from products Jv.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from rlbias_core._checks import Array
from rlbias_core._torch.devices import Device
from rlbias_core._torch.parameters import count_trainable, flat_gradient, trainable
from rlbias_core._waiting import interruptibly
from rlbias_core.mdp import Transitions
from rlbias_core.value._factorised import factorised_ntks
from rlbias_core.value.eigenvalues import CONVERGED, KRYLOV, Resolved, leading_first, resolve, rightmost
from rlbias_core.value.jacobian import (
    Scales,
    as_update,
    gradient_is_derivative,
    jacobian_of,
    loss_curvatures,
    loss_slopes,
    precisely,
    single_row,
)
from rlbias_core.value.update import TDUpdate, altered

MAX_ROWS = 5000
BLOCK = 2**25  # numbers in one block of gradients
WORK = 5 * 10**8  # the matrix-free solver's budget: restarts × parameters × rows
BASIS = 2**20  # numbers in its basis, unless its fewest vectors take more
WIDEST = 160  # vectors in it
LEADING = 4
MODES = 2
MAX_NUMBERS = 2**24  # distinct rows × parameters
MAX_PARAMETERS = 2000  # where the whole Jacobian is needed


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


def spectrum(
    q: nn.Module | TDUpdate, batch: Transitions | None = None, gamma: float | None = None, *, device: Device = None
) -> Array:
    """Return the eigenvalues of −W^½ (G − G′) Gᵀ W^½, largest real part first, with no verdict.

    G's rows are the gradients of the predictions, G′'s those of the targets, and W holds w · loss″(δ), which is 2w for
    δ². These are the semi-gradient's rates of growth where the residual is zero; elsewhere they leave out a term in δ.
    Zeros that come only from dependent rows of G are dropped. Modes 10¹³ times slower than the fastest are resolved as
    in ``stability``; but they are dropped too if they cannot be, or if a faster mode grows and the parameters
    outnumber the rows. The limit is 5000 rows.

    Args:
        q: A ``TDUpdate``, or a network, as in ``stability``.
        batch: The transitions, for a network.
        gamma: The discount, for a network.
        device: By default ``RLBIAS_DEVICE``, or else where the network is.

    Example:
        >>> from rlbias_core.problems import counterexamples
        >>> star = counterexamples.baird()
        >>> spectrum(star.q, star.batch, star.gamma)[:2].real.round(4).tolist()
        [0.4785, 0.0444]
    """
    update = as_update(q, batch, gamma)
    check_size(update)
    return precisely(update, _rates, device)


def _rates(update: TDUpdate) -> Array:
    if not gradient_is_derivative(update):
        raise ValueError(
            "The network's gradient is not the derivative of its values, so the N × N matrix does not give its rates. "
            "Look for a detach() or a backward hook inside it, or use stability."
        )
    quick = row_spectrum(update, modes=0)
    is_wide = count_trainable(update.model) > len(update)
    if quick.complete or (is_wide and quick.top > CONVERGED * quick.scale):
        return quick.eigenvalues
    thorough = every_mode(update, Scales.of(update), solved=True)
    return (quick if thorough is None else thorough).eigenvalues


def check_size(update: TDUpdate) -> None:
    """Refuse an update whose N × N matrix would be too large."""
    if len(update) > MAX_ROWS:
        raise ValueError(f"batch has {len(update):,} rows, past the limit of {MAX_ROWS:,}. Pass a sample.")


def row_spectrum(update: TDUpdate, modes: int = MODES) -> Spectrum:
    """Solve the N × N problem."""
    stiffness = update.weights * loss_curvatures(update)
    if (stiffness < 0).any():
        raise ValueError("loss must not curve downwards at any row's δ, for the N × N matrix to give the rates.")
    root = (stiffness / 2).sqrt()
    fast = factorised_ntks(update)
    own, ahead = kernels_of(update) if fast is None else fast
    # Scale rows and columns by W^½. That is done in place, since at 5000 rows each matrix takes 200 MB.
    matrix = ahead.sub_(own).mul_(2 * root).mul_(root[:, None])
    own.mul_(2 * root).mul_(root[:, None])
    eigenvalues, vectors, scale = _solve(matrix, own, modes)
    complete = len(eigenvalues) == np.count_nonzero(update.data.shares)
    return Spectrum(eigenvalues, _lift(update, root[:, None] * vectors), scale, complete=complete)


def _solve(matrix: Tensor, own: Tensor, modes: int) -> tuple[Array, Tensor, float]:
    """Return the eigenvalues, the first few eigenvectors as columns, and the fastest rate.

    It works on the span of G's rows, which is that of ``own``: the update never leaves it.
    """
    rates, basis = interruptibly(torch.linalg.eigh, own)
    basis = basis[:, rates > rates[-1] * 1e-15 * max(len(rates), 100)]
    reduced = interruptibly(torch.matmul, interruptibly(torch.matmul, basis.T, matrix), basis)
    if not modes:
        eigenvalues = interruptibly(torch.linalg.eigvals, reduced).cpu().numpy()
        return eigenvalues[leading_first(eigenvalues)], basis[:, :0], float(rates[-1])
    values, vectors = interruptibly(torch.linalg.eig, reduced)
    eigenvalues = values.cpu().numpy()
    order = leading_first(eigenvalues)
    return eigenvalues[order], basis.to(vectors) @ vectors[:, order[:modes]], float(rates[-1])


def kernels_of(update: TDUpdate) -> tuple[Tensor, Tensor]:
    """Return GGᵀ and G′Gᵀ, from each row's own gradients, with no more than two blocks of those in memory."""
    parameters = trainable(update.model)
    size = count_trainable(update.model)
    n = len(update)
    height = max(BLOCK // size, 1)
    blocks = [slice(start, start + height) for start in range(0, n, height)]
    single_rows = [single_row(update, row) for row in range(n)]

    def gradients(side: Callable[[TDUpdate], Tensor], block: slice) -> Tensor:
        result = update.weights.new_empty(len(single_rows[block]), size)
        for place, single in enumerate(single_rows[block]):
            result[place] = flat_gradient(side(single)[0], parameters)
        return result

    own = update.weights.new_empty(n, n)
    ahead = update.weights.new_empty(n, n)
    for columns in blocks:
        right = gradients(TDUpdate.predictions, columns)
        for rows in blocks:
            left = right if rows == columns else gradients(TDUpdate.predictions, rows)
            own[rows, columns] = interruptibly(torch.matmul, left, right.T)
            ahead[rows, columns] = interruptibly(torch.matmul, gradients(TDUpdate.targets, rows), right.T)
    return own, ahead


def _lift(update: TDUpdate, columns: Tensor) -> Array:
    """Return Gᵀc for each complex column c, as rows of unit length."""
    if not columns.shape[1]:
        return np.empty(0)
    parameters = trainable(update.model)
    predictions = update.predictions()
    modes = []
    for column in columns.T:
        real = flat_gradient(predictions, parameters, column.real).cpu().numpy()
        imaginary = flat_gradient(predictions, parameters, column.imag).cpu().numpy()
        modes.append((real + 1j * imaginary) / np.hypot(np.linalg.norm(real), np.linalg.norm(imaginary)))
    return np.array(modes)


def leading_spectrum(update: TDUpdate, scales: Scales, rng: np.random.Generator) -> Spectrum:
    """Find the Jacobian's four rightmost eigenvalues by Arnoldi's method; all, if it is tiny."""
    jacobian = jacobian_of(update, scales)

    def product(vector: Array) -> Array:
        return jacobian.times(update.weights.new_tensor(vector)).cpu().numpy()

    size = len(scales.parameter)
    if size <= KRYLOV:
        values, vectors = np.linalg.eig(np.array([product(unit) for unit in np.eye(size)]).T)
        order = leading_first(values)
        values, vectors = values[order].astype(complex), vectors.T[order].astype(complex)
        scale = float(np.abs(values).max())
        error = 0.0
    else:
        with torch.no_grad():
            states = len(update.values())
        restarts = int(np.clip(WORK // (size * (states + 2 * KRYLOV)), 3, 100))
        width = int(np.clip(BASIS // size, KRYLOV, WIDEST))
        start = rng.standard_normal(size)
        values, vectors, errors, scale = rightmost(product, start, LEADING, restarts * KRYLOV // width, width)
        error = float(errors[0])
    rounding = 10 * jacobian.accuracy * scale
    return Spectrum(eigenvalues=values, modes=vectors[:MODES], scale=scale, error=max(error, rounding))


def every_mode(update: TDUpdate, scales: Scales, solved: bool) -> Resolved | None:
    """Return them all, or None if we cannot. If ``solved``, the Jacobian's term in δ is left out."""
    factorises = solved or _is_linear(update, scales)
    rows = _distinct_rows(update, scales) if factorises or len(scales.parameter) <= MAX_PARAMETERS else None
    if rows is None:
        return None
    gradients, stiffness, error_gradients = rows
    if factorises:
        return resolve(gradients, stiffness, right=error_gradients)
    jacobian = jacobian_of(update, scales)
    units = torch.eye(len(scales.parameter)).to(scales.parameter)
    transposed = torch.stack([jacobian.times(unit) for unit in units]).cpu().numpy()
    return resolve(gradients, stiffness, right=-np.eye(len(units)), left=transposed, accuracy=jacobian.accuracy)


def _is_linear(update: TDUpdate, scales: Scales) -> bool:
    """Whether the Jacobian's term in δ, Σ w loss′(δ) ∇²prediction, is exactly zero."""
    slopes = loss_slopes(update, update.errors().detach()).detach()
    held_pulls = altered(update, weights=update.weights * slopes, loss=Tensor.clone)
    curvature = jacobian_of(held_pulls, scales).times(scales.nudge(1.0, np.random.default_rng(0)))
    return not curvature.any() and gradient_is_derivative(update)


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
