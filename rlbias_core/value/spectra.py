"""Eigenvalues of the semi-gradient's Jacobian, without a parameters × parameters matrix.

Let G's rows be the gradients of the predictions, G′'s those of the targets, and W hold w · loss″(δ). The Jacobian is

    J = −GᵀW(G − G′) − Σ w loss′(δ) ∇²prediction − ∇²penalty.

With no TD error and no penalty only the first term is left. J then has the non-zero eigenvalues of the function-space
Jacobian M = −W^½ (GGᵀ − G′Gᵀ) W^½, in which GGᵀ is the empirical neural tangent kernel (NTK). That matrix is due to
Achiam et al. (arXiv 1903.08894) and Yue et al. (arXiv 2310.04411). Elsewhere we find J's leading eigenvalues from
products Jv. Where rounding may hide a slow eigenmode from either method, we take each transition's own gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from rlbias_core._checks import Array
from rlbias_core._torch.devices import Device
from rlbias_core._torch.parameters import count_trainable, flat_gradient, gradient_rows, trainable
from rlbias_core._waiting import interruptibly
from rlbias_core.mdp import Transitions
from rlbias_core.value._factorised import factorised_ntks
from rlbias_core.value.eigenvalues import CONVERGED, KRYLOV, Resolved, leading_first, resolve, rightmost
from rlbias_core.value.jacobian import (
    Scales,
    as_update,
    dense,
    gradient_is_derivative,
    jacobian_of,
    loss_curvatures,
    loss_slopes,
    precisely,
)
from rlbias_core.value.update import TDUpdate, altered

MAX_ROWS = 5000
MAX_NUMBERS = 2**24  # distinct transitions × parameters, where each one's gradient is needed
MAX_PARAMETERS = 2000  # where the whole Jacobian is needed
BLOCK = 2**25  # numbers in one block of gradients
AT_ONCE = 8  # transitions in one batched backward pass, whose cost grows as their square
WORK = 5 * 10**8  # the matrix-free solver's budget: restarts × parameters × states
BASIS = 2**20  # numbers in its basis, unless its fewest vectors take more
WIDEST = 160  # vectors in it
LEADING = 4  # eigenvalues that it finds
MODES = 2  # eigenvectors that are kept


@dataclass(frozen=True)
class Spectrum:
    """Some eigenvalues of the Jacobian.

    Attributes:
        eigenvalues: Largest real part first.
        modes: The unit eigenvectors of the first few, as rows.
        scale: The fastest rate of growth or decay.
        error: The norm of Jv − λv for the top eigenvalue.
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

    def safe_lr(self, zero: float | Array) -> float:
        """Return a learning rate at which no step overshoots a decaying eigenmode, however fast that rotates."""
        decaying = self.eigenvalues[self.eigenvalues.real < -zero]
        return float(np.min(-decaying.real / np.abs(decaying) ** 2, initial=1 / self.scale if self.scale else 1.0))


def spectrum(
    q: nn.Module | TDUpdate, batch: Transitions | None = None, gamma: float | None = None, *, device: Device = None
) -> Array:
    """Return the eigenvalues of the function-space Jacobian, largest real part first, with no verdict.

    That Jacobian is the N × N matrix −W^½ (G − G′) Gᵀ W^½. The rows of G are the gradients of the predictions, so GGᵀ
    is the empirical neural tangent kernel (NTK). The rows of G′ are the gradients of the targets, γ included. The
    diagonal matrix W holds w · loss″(δ), which is 2w for the loss δ².

    Where every TD error is zero, the eigenvalues are the semi-gradient's rates of growth; elsewhere they leave out a
    term in δ. A penalty, an optimiser and a target network's lag play no part: for those, use ``stability``.

    Zeros that come only from dependent rows of G are dropped. Eigenvalues 10¹³ times smaller than the largest are
    resolved as in ``stability``. They are dropped too if they cannot be, or if a larger one is positive and the
    parameters outnumber the transitions. The limit is 5000 transitions.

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
    return precisely(update, _eigenvalues, device)


def _eigenvalues(update: TDUpdate) -> Array:
    update = altered(update, penalty=None)
    if not gradient_is_derivative(update):
        raise ValueError(
            "The network's gradient is not the derivative of its values, so its NTK does not give its eigenvalues. "
            "Look for a detach() or a backward hook inside it, or use stability."
        )
    quick = ntk_spectrum(update, modes=0)
    is_wide = count_trainable(update.model) > len(update)
    if quick.complete or (is_wide and quick.top > CONVERGED * quick.scale):
        return quick.eigenvalues
    thorough = every_mode(update, Scales.of(update), solved=True)
    return (quick if thorough is None else thorough).eigenvalues


def check_size(update: TDUpdate) -> None:
    """Refuse an update whose function-space Jacobian would be too large."""
    if len(update) > MAX_ROWS:
        raise ValueError(f"batch has {len(update):,} transitions, past the limit of {MAX_ROWS:,}. Pass a sample.")


def ntk_spectrum(update: TDUpdate, modes: int = MODES) -> Spectrum:
    """Return the function-space Jacobian's spectrum, on the span of G's rows: the update never leaves it."""
    ntk, matrix = weighted_ntks(update)
    rates, basis = interruptibly(torch.linalg.eigh, ntk)
    basis = basis[:, rates > rates[-1] * 1e-15 * max(len(rates), 100)]
    reduced = interruptibly(torch.matmul, interruptibly(torch.matmul, basis.T, matrix), basis)
    if modes:
        values, vectors = interruptibly(torch.linalg.eig, reduced)
    else:  # which takes half the time
        values = interruptibly(torch.linalg.eigvals, reduced)
    eigenvalues = values.cpu().numpy()
    order = leading_first(eigenvalues)
    lifted = np.empty(0)
    if modes and len(order):
        lifted = _lift(update, _root_weights(update)[:, None] * (basis.to(vectors) @ vectors[:, order[:modes]]))
    complete = len(eigenvalues) == np.count_nonzero(update.data.shares)
    return Spectrum(eigenvalues[order], lifted, scale=float(rates[-1]), complete=complete)


def weighted_ntks(update: TDUpdate) -> tuple[Tensor, Tensor]:
    """Return W^½ GGᵀ W^½, and the function-space Jacobian −W^½ (GGᵀ − G′Gᵀ) W^½."""
    root_weights = _root_weights(update)
    ntk, target_ntk = factorised_ntks(update) or empirical_ntks(update)
    for kernel in (ntk, target_ntk):  # in place, since at 5000 transitions each takes 200 MB
        kernel *= root_weights
        kernel *= root_weights[:, None]
    return ntk, target_ntk.sub_(ntk)


def _root_weights(update: TDUpdate) -> Tensor:
    weights = update.weights * loss_curvatures(update)
    if (weights < 0).any():
        raise ValueError("loss must not curve downwards at any TD error, for the NTK to give the eigenvalues.")
    return weights.sqrt()


def empirical_ntks(update: TDUpdate) -> tuple[Tensor, Tensor]:
    """Return GGᵀ and G′Gᵀ, from each transition's own gradients, with no more than two blocks of those in memory."""
    n = len(update)
    height = max(BLOCK // count_trainable(update.model), 1)
    blocks = [slice(start, start + height) for start in range(0, n, height)]
    numbers = np.arange(n)
    ntk = update.weights.new_empty(n, n)
    target_ntk = update.weights.new_empty(n, n)
    for columns in blocks:
        right = _gradients(update, type(update).predictions, numbers[columns])
        for rows in blocks:
            left = right if rows == columns else _gradients(update, type(update).predictions, numbers[rows])
            ntk[rows, columns] = interruptibly(torch.matmul, left, right.T)
            left = _gradients(update, type(update).targets, numbers[rows])
            target_ntk[rows, columns] = interruptibly(torch.matmul, left, right.T)
    return ntk, target_ntk


def _gradients(update: TDUpdate, side: Callable[[TDUpdate], Tensor], numbers: Array) -> Tensor:
    """Return some rows of G or G′. A batch gets one spare transition, since squeeze() cannot take one alone."""
    parameters = trainable(update.model)
    result = update.weights.new_empty(len(numbers), count_trainable(update.model))
    for start in range(0, len(numbers), AT_ONCE):
        few = numbers[start : start + AT_ONCE]
        result[start : start + AT_ONCE] = gradient_rows(side(update.take(np.append(few, few[0])))[:-1], parameters)
    return result


def _lift(update: TDUpdate, columns: Tensor) -> Array:
    """Return Gᵀc for each complex column c, as rows of unit length."""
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
        values, vectors = np.linalg.eig(dense(jacobian, scales.parameter))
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
    """Return every eigenmode, or None if we cannot. If ``solved``, the Jacobian's term in δ is left out."""
    factorises = update.penalty is None and (solved or _is_linear(update, scales))
    rows = _distinct_rows(update, scales) if factorises or len(scales.parameter) <= MAX_PARAMETERS else None
    if rows is None:
        return None
    gradients, stiffness, error_gradients = rows
    if factorises:
        return resolve(gradients, stiffness, right=error_gradients)
    jacobian = jacobian_of(update, scales)
    matrix = dense(jacobian, scales.parameter)
    return resolve(gradients, stiffness, right=-np.eye(len(matrix)), left=matrix.T, accuracy=jacobian.accuracy)


def _is_linear(update: TDUpdate, scales: Scales) -> bool:
    """Whether the Jacobian's term in δ, Σ w loss′(δ) ∇²prediction, is exactly zero."""
    slopes = loss_slopes(update, update.errors().detach()).detach()
    constant_slopes = altered(update, weights=update.weights * slopes, loss=Tensor.clone)
    curvature = jacobian_of(constant_slopes, scales).times(scales.perturbation(1.0, np.random.default_rng(0)))
    return not curvature.any() and gradient_is_derivative(update)


def _distinct_rows(update: TDUpdate, scales: Scales) -> tuple[Array, Array, Array] | None:
    """Return G's distinct rows and, summed over the transitions that share each, W and W(G − G′). None if too many."""
    matters = scales.gradient > 0
    stiffness = (update.weights * loss_curvatures(update)).cpu().numpy()
    numbers = np.flatnonzero(update.data.shares)
    totals: dict[bytes, tuple[float, Array]] = {}
    for few in np.split(numbers, range(AT_ONCE, len(numbers), AT_ONCE)):
        sides = (type(update).predictions, type(update).targets)
        gradients, target_gradients = ((_gradients(update, side, few) * matters).cpu().numpy() for side in sides)
        for weight, gradient, error_gradient in zip(
            stiffness[few], gradients, gradients - target_gradients, strict=True
        ):
            total_weight, total = totals.get(gradient.tobytes(), (0.0, 0.0 * gradient))
            totals[gradient.tobytes()] = (total_weight + weight, total + weight * error_gradient)
        if len(totals) * len(matters) > MAX_NUMBERS:
            return None
    weights, error_gradients = map(np.array, zip(*totals.values(), strict=True))
    return np.array([np.frombuffer(gradient) for gradient in totals]), weights, error_gradients
