"""The rightmost eigenvalues of the N × N matrix M, without computing the others.

They are often a million times smaller than the largest, where products with M cannot see them. So we search with
(M − s)⁻¹, in which the eigenvalues near a pole s are the largest. That may miss one further off, so we then check.

For a line Re λ = c and a pole s to its right, the factor (λ − 2c + s) / (λ − s) is below 1 in size only left of c.
We multiply 16 random vectors by such factors of M, again and again, and remove the modes that were found. Their part
along any other mode on or right of the line can never shrink. The chance that it starts below 1 is under 10⁻⁷. So if
the vectors shrink to below 1, nothing was missed. Otherwise what is left of them shows where to search next.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import orth
from torch import Tensor

from rlbias_core._checks import Array
from rlbias_core._torch import interruptibly
from rlbias_core.value.eigenvalues import leading_first
from rlbias_core.value.stability._fast.memory import square_zeros
from rlbias_core.value.stability.krylov import CONVERGED, Arnoldi, rightmost

PAYS_FROM = 1000  # rows
WANTED = 3  # eigenvalues, which a report shows
CHECKS = 3
WIDTH = 160  # products in a search
NEIGHBOURS = 10  # modes that it tries to find. Any others that lie near the line slow the check
FOUND = 1e-4  # the relative error of an eigenvalue of (M − s)⁻¹ that counts as found
EXACT = 1e-9  # and the one that a search aims at, for those that are wanted
REPORTED = 1e-7  # the largest |Mv − λv| / |λ| that is returned
VECTORS = 16
ROUNDS = 60  # of the check
HOPELESS = 1e6  # the vectors' size at which it gives up
POLE_RATIO = 400  # at most, between neighbouring poles. Each damps the modes of about its own size
# The slowest modes crowd around zero. To damp them, the finest pole must lie this many times |c| right of the line c:
NEAREST, BEST, FURTHEST = 0.25, 3, 6
COARSE = 1e-4  # a pole of this share of the fastest rate, or more, needs only float32
BLOCKS = 32  # in which M is converted, since torch first makes a whole copy in float64


class Leading(NamedTuple):
    """The rightmost ``eigenvalues``, their ``vectors`` as columns, and the ``scale`` of the fastest rate."""

    eigenvalues: Array
    vectors: Tensor
    scale: float


def leading_modes(matrix: Tensor, own: Tensor, tolerance: float) -> Leading | None:
    """Return the leading modes of M if they show it to be stable or a saddle, and otherwise None.

    ``own`` is −M with the targets held still. A real part counts as zero within ``tolerance`` of its fastest rate.
    """
    if len(matrix) < PAYS_FROM:
        return None
    # The slow rates among a quarter of the rows say where to search first.
    rates = interruptibly(torch.linalg.eigvalsh, own[::4, ::4])
    shift = float(rates[len(rates) // 20])
    if not shift > 100 * CONVERGED * float(rates[-1]):
        return None  # many modes are lost among the zeros, and the plain solve drops those first
    rng = np.random.default_rng(0)
    largest, *_ = rightmost(lambda v: (own @ own.new_tensor(v)).cpu().numpy(), rng.standard_normal(len(own)), 1, 5)
    scale = float(largest[0].real)
    zero = tolerance * scale
    if not float(matrix.diagonal().mean()) < -zero:
        return None  # that is the mean eigenvalue, and so shows that some mode decays

    try:
        eigenvalues, vectors = _search_and_check(matrix, shift, scale, zero, rng)
    except (np.linalg.LinAlgError, torch.linalg.LinAlgError):
        return None
    products = torch.complex(matrix @ vectors.real.contiguous(), matrix @ vectors.imag.contiguous())
    errors = (products - vectors * vectors.new_tensor(eigenvalues)).norm(dim=0).cpu().numpy()
    allowed = np.minimum(REPORTED * np.abs(eigenvalues), CONVERGED * scale)
    return Leading(eigenvalues, vectors, scale) if (errors <= allowed).all() else None


def _search_and_check(
    matrix: Tensor, shift: float, scale: float, zero: float, rng: np.random.Generator
) -> tuple[Array, Tensor]:
    """Return the leading eigenvalues, and their vectors as columns. The first search is near ``shift``."""
    pole = _Pole(matrix, shift, torch.float64)
    nothing = matrix.new_zeros(len(matrix), 0)
    found = _search(pole, nothing, rng)
    line = _line(_modes_within(matrix, found)[0], zero)
    if not NEAREST < (shift - line) / abs(line) < FURTHEST:
        pole = _Pole(matrix, line + BEST * abs(line), torch.float64)
        found = _search(pole, nothing, rng)  # afresh, since the first search may have found them only roughly
    poles = [*_coarser_poles(matrix, pole.shift, scale), pole]
    for check in range(CHECKS):
        eigenvalues, vectors = _modes_within(matrix, found)
        line = _line(eigenvalues, zero)
        survivors = _survivors(poles, line, found, rng)
        if survivors is None:
            return eigenvalues[:WANTED], vectors[:, :WANTED]
        if check < CHECKS - 1:
            missed = _modes_within(matrix, survivors)[0][0]
            poles.append(_Pole(matrix, float(max(missed.real, line) + abs(missed - line)), torch.float64))
            found = _search(poles[-1], found, rng)
    raise np.linalg.LinAlgError("A mode may have been missed.")


def _line(eigenvalues: Array, zero: float) -> float:
    """Return the real part of the last eigenvalue that is wanted."""
    if len(eigenvalues) < WANTED or (np.abs(eigenvalues[:WANTED].real) <= zero).any():
        raise np.linalg.LinAlgError("Too few modes stand clear of zero.")
    return float(eigenvalues[WANTED - 1].real)


class _Pole:
    """Multiplies by (M − s)⁻¹, where s is the ``shift``."""

    def __init__(self, matrix: Tensor, shift: float, dtype: torch.dtype) -> None:
        self.shift = shift
        scaled = square_zeros(matrix, dtype)
        for rows, scaled_rows in zip(matrix.chunk(BLOCKS), scaled.chunk(BLOCKS), strict=True):
            torch.div(rows, shift, out=scaled_rows)  # so that float32 has the range for it
        self.factors = scaled.T  # in LAPACK's layout, so that it can be factorised in place
        self.factors.diagonal().sub_(1)
        self.pivots = matrix.new_empty(len(matrix), dtype=torch.int32)
        singular = self.pivots.new_empty(())
        interruptibly(torch.linalg.lu_factor_ex, self.factors, out=(self.factors, self.pivots, singular))
        if singular:
            raise np.linalg.LinAlgError("The pole is an eigenvalue.")

    def __call__(self, columns: Tensor) -> Tensor:
        solved = torch.linalg.lu_solve(self.factors, self.pivots, columns.to(self.factors), adjoint=True)
        return solved.to(columns) / self.shift


def _coarser_poles(matrix: Tensor, shift: float, scale: float) -> list[_Pole]:
    """Return poles from a shift up to the fast rates."""
    fast = scale / 20
    steps = int(np.ceil(np.log(max(fast / shift, 1)) / np.log(POLE_RATIO)))
    shifts = np.geomspace(shift, fast, steps + 1)[1:].tolist()
    return [_Pole(matrix, each, torch.float32 if each >= COARSE * scale else torch.float64) for each in shifts]


def _without(found: Tensor, columns: Tensor) -> Tensor:
    return columns - found @ (found.T @ columns)


def _search(pole: _Pole, found: Tensor, rng: np.random.Generator) -> Tensor:
    """Return the orthonormal columns that were ``found``, and more that span the modes near a pole."""

    def product(vector: Array) -> Array:
        return _without(found, pole(found.new_tensor(vector)[:, None]))[:, 0].cpu().numpy()

    arnoldi = Arnoldi(product, product(rng.standard_normal(len(found))), WIDTH)
    while True:
        arnoldi.extend()
        inverses, vectors, errors = arnoldi.estimates()
        errors = errors / np.abs(inverses)
        leading = leading_first(1 / inverses)[:WANTED]
        is_found = errors <= FOUND
        is_enough = errors[leading].max() <= EXACT and is_found.sum() >= NEIGHBOURS
        if is_enough or arnoldi.exhausted or arnoldi.size == WIDTH:
            break
    if not is_found.any():
        return found
    coordinates = orth(np.hstack([vectors[:, is_found].real, vectors[:, is_found].imag]))
    # One more product removes their errors along the fast modes, which M would magnify.
    new = pole(found.new_tensor(arnoldi.basis[: arnoldi.size].T @ coordinates))
    return torch.linalg.qr(torch.cat([found, new], dim=1)).Q


def _modes_within(matrix: Tensor, basis: Tensor) -> tuple[Array, Tensor]:
    """Return the eigenvalues and eigenvectors of M within the span of orthonormal columns, rightmost first."""
    values, vectors = torch.linalg.eig(basis.T @ (matrix @ basis))
    eigenvalues = values.cpu().numpy()
    order = leading_first(eigenvalues)
    return eigenvalues[order], (basis.to(vectors) @ vectors)[:, order]


def _survivors(poles: list[_Pole], line: float, found: Tensor, rng: np.random.Generator) -> Tensor | None:
    """Run the check. Return None if it passes, and otherwise orthonormal columns that span what did not shrink."""
    columns = _without(found, found.new_tensor(rng.standard_normal((len(found), VECTORS))))
    for _ in range(ROUNDS):
        for pole in poles:
            if pole.shift > line:
                columns = _without(found, columns + 2 * (pole.shift - line) * pole(columns))
        directions, sizes, _ = torch.linalg.svd(columns, full_matrices=False)
        if sizes[0] < 1:
            return None
        if sizes[0] > HOPELESS:
            break
    return directions[:, sizes >= sizes[0] / 100]
