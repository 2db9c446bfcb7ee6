"""Every fixed point of the linear semi-gradient, and its kind.

Under one greedy policy the force is affine, F(θ) = Jθ + b. So we try each policy, solve, and keep
the solutions at which that policy really is greedy.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linprog

from rlbias_core._checks import Array, as_array
from rlbias_core.mdp import Transitions
from rlbias_core.value.eigenvalues import Verdict, classify, leading_first
from rlbias_core.value.linear.model import LinearProblem, linear_force

MAX_POLICIES = 4096
MAX_PARAMETERS = 256
SINGULAR = 1e-12  # singular values and eigenvalues below this share of the force's scale count as zero
TIED = 1e-9  # action values that differ by less than this share of their size count as tied


@dataclass(frozen=True)
class FixedPoint:
    """A point, or a flat set of points, where the semi-gradient's force vanishes.

    Attributes:
        theta: The parameters; for a set, one of its points.
        eigenvalues: Those of the force's Jacobian, largest real part first. On the boundary, those
            of the least stable policy that meets there.
        kind: ``"stable"``, ``"saddle"``, ``"unstable"``, ``"marginal"`` (a zero eigenvalue and no
            positive one) or, on the boundary only, ``"undecided"``.
        policy: The greedy action at each row's next state; −1 where it plays no part.
        loss: The Bellman loss there. It can be above zero when rows outnumber parameters.
        on_boundary: Whether greedy actions tie there.
        directions: Orthonormal rows along which the force stays zero, while the policy holds.
            There are none unless the batch is singular.
    """

    theta: Array
    eigenvalues: Array
    kind: Verdict
    policy: Array
    loss: float
    on_boundary: bool
    directions: Array


def fixed_points(batch: Transitions, gamma: float) -> list[FixedPoint]:
    """Return the fixed points of the semi-gradient for Q(s, a) = φ(s) · θ(a), in order of policy.

    The list is empty if there is none. Next states whose features point the same way share a greedy
    action; with K such directions there are Aᴷ policies to try. The limits are 4096 policies and
    256 parameters.

    Args:
        batch: Transitions whose states are vectors of features.
        gamma: The discount.

    Example:
        >>> from rlbias_core.problems import four_states
        >>> [(point.kind, point.theta.round(2).tolist()) for point in fixed_points(four_states.batch(), 0.9)]
        [('stable', [-2.22, -4.22]), ('saddle', [0.22, 2.22])]
    """
    problem = LinearProblem.of(batch, gamma)
    n_actions, n_features = problem.shape
    rays, ray_of_row = _rays(problem)
    if n_actions * n_features > MAX_PARAMETERS or n_actions ** len(rays) > MAX_POLICIES:
        raise ValueError(
            f"batch has {n_actions}^{len(rays)} greedy policies and {n_actions * n_features} parameters, past "
            f"the limits of {MAX_POLICIES} and {MAX_PARAMETERS}. Use fewer distinct next states or features."
        )
    groups: list[list[_Piece]] = []
    for choice in itertools.product(range(n_actions), repeat=len(rays)):
        piece = _solve_policy(problem, rays, ray_of_row, np.array(choice, dtype=int))
        if piece is not None:
            _add_to_group(groups, piece)
    # The end of a set of solutions, seen from the next policy, is not a further solution.
    sets = [piece for group in groups for piece in group if len(piece.directions) and not len(piece.ties)]
    return [
        _describe(group, problem)
        for group in groups
        if not (len(group[0].ties) and any(piece.contains(group[0].theta) for piece in sets))
    ]


@dataclass(frozen=True)
class _Piece:
    """A solution under one policy, which is greedy wherever ``lead @ theta >= 0``."""

    theta: Array
    directions: Array
    jacobian: Array
    lead: Array
    policy: Array

    @property
    def ties(self) -> Array:
        return self.lead[self.lead @ self.theta <= TIED * np.linalg.norm(self.theta)]

    def contains(self, theta: Array) -> bool:
        offset = theta - self.theta
        slack = TIED * np.linalg.norm(theta)
        astray = np.linalg.norm(offset - self.directions.T @ (self.directions @ offset))
        return bool(astray <= slack and (self.lead @ theta >= -slack).all())


def _rays(problem: LinearProblem) -> tuple[Array, Array]:
    """Return the distinct directions of the next states, and each row's; −1 for a row that has none."""
    length = np.linalg.norm(problem.successor, axis=1)
    used = (length > 0) & (problem.batch.weights > 0)
    unit = problem.successor[used] / length[used, None]
    _, first, index = np.unique(unit.round(12), axis=0, return_index=True, return_inverse=True)
    ray_of_row = np.full(len(length), -1)
    ray_of_row[used] = index.ravel()
    return unit[first], ray_of_row


def _solve_policy(problem: LinearProblem, rays: Array, ray_of_row: Array, greedy: Array) -> _Piece | None:
    """Return the solution at which each ray has the greedy action given, if there is one."""
    batch = problem.batch
    policy = np.append(greedy, -1)[ray_of_row]
    pull = 2 * batch.weights * problem.taken.T
    jacobian = -pull @ (problem.taken - problem.rows(problem.successor, policy))
    ray, rival = np.nonzero(greedy[:, None] != np.arange(batch.n_actions))
    lead = problem.rows(rays[ray], greedy[ray]) - problem.rows(rays[ray], rival)
    # Solve in units that give every feature the same size, so that "singular" does not depend on them.
    size = np.sqrt(batch.weights @ (problem.features**2 + problem.successor**2))
    unit = np.tile(1 / np.where(size > 0, size, 1), batch.n_actions)
    solution = _solve(unit[:, None] * jacobian * unit, unit * (pull @ batch.rewards), lead * unit)
    if solution is None:
        return None
    theta, free = solution
    directions = np.linalg.qr((free * unit).T)[0].T
    return _Piece(theta=theta * unit, directions=directions, jacobian=jacobian, lead=lead, policy=policy)


def _solve(jacobian: Array, offset: Array, lead: Array) -> tuple[Array, Array] | None:
    """Return a θ with Jθ + b = 0 and lead θ ≥ 0, and the null space of J; or None."""
    left, values, right = np.linalg.svd(jacobian)
    full = values > SINGULAR
    if np.linalg.norm(offset @ left[:, ~full]) > TIED * np.linalg.norm(offset):
        return None
    theta = -(offset @ left[:, full] / values[full]) @ right[full]
    free = right[~full]
    lead = lead / np.linalg.norm(lead, axis=1, keepdims=True)
    if len(free) and len(lead):  # slide along the solutions, to where the policy leads by most
        scale = np.linalg.norm(theta) if theta.any() else 1.0
        constraints = np.column_stack([-lead @ free.T, np.ones(len(lead))])
        bounds = [(None, None)] * len(free) + [(None, 0.1)]
        best = linprog([0] * len(free) + [-1], constraints, lead @ theta / scale, bounds=bounds)
        theta = theta + scale * best.x[:-1] @ free
    return (theta, free) if (lead @ theta >= -TIED * np.linalg.norm(theta)).all() else None


def _add_to_group(groups: list[list[_Piece]], piece: _Piece) -> None:
    """Put a solution with those of other policies at the same point, if there are any."""
    for group in groups:
        if np.linalg.norm(group[0].theta - piece.theta) <= TIED * np.linalg.norm(piece.theta):
            group.append(piece)
            return
    groups.append([piece])


def _describe(group: list[_Piece], problem: LinearProblem) -> FixedPoint:
    spectra = [np.linalg.eigvals(piece.jacobian) for piece in group]
    worst = int(np.argmax([spectrum.real.max() for spectrum in spectra]))
    piece = group[worst]
    eigenvalues = spectra[worst][leading_first(spectra[worst])]
    eigenvalues[np.argsort(np.abs(eigenvalues))[: len(piece.directions)]] = 0
    tolerance = SINGULAR * np.abs(eigenvalues).max()
    on_boundary = len(group) > 1 or len(piece.ties) > 0
    return FixedPoint(
        theta=piece.theta,
        eigenvalues=eigenvalues,
        kind=_kind_on_boundary(group, tolerance) if on_boundary else classify(eigenvalues, tolerance),
        policy=piece.policy,
        loss=float(problem.loss(problem.table(piece.theta))),
        on_boundary=on_boundary,
        directions=piece.directions,
    )


def _kind_on_boundary(group: list[_Piece], tolerance: float) -> Verdict:
    """Where policies meet, no one Jacobian decides. Look for a way out, or a norm that all shrink."""
    signs = set()
    for piece in group:
        values, vectors = np.linalg.eig(piece.jacobian)
        for value, vector in zip(values, vectors.T, strict=True):
            leads = piece.ties @ vector.real
            stays = (leads >= -TIED).all() or (leads <= TIED).all()  # the ray keeps this policy greedy
            if stays and not value.imag and abs(value) > tolerance:
                signs.add(np.sign(value.real))
    if 1 in signs:
        return "saddle" if -1 in signs else "unstable"
    stack = np.array([piece.jacobian for piece in group])
    diagonal = stack.diagonal(0, 1, 2)
    euclidean = np.linalg.eigvalsh(stack + stack.swapaxes(1, 2)).max() / 2
    largest = (np.abs(stack).sum(2) - np.abs(diagonal) + diagonal).max()
    growth = min(euclidean, largest)
    if growth < -tolerance:
        return "stable"
    return "marginal" if growth <= tolerance else "undecided"


def segment_cosine(batch: Transitions, gamma: float, fractions: ArrayLike = 0.5) -> Array:
    """Check Theorem 5.6 of Yin et al.: does the force point along the line between two solutions?

    Returns the cosine between θ_π1 − θ_π2 and the semi-gradient's force at λθ_π1 + (1 − λ)θ_π2. The theorem says +1
    or −1 when both rows share their state.

    Args:
        batch: Transitions with exactly two isolated solutions.
        gamma: The discount.
        fractions: The values of λ, in (0, 1).
    """
    points = fixed_points(batch, gamma)
    fractions = as_array("fractions", fractions)
    continuum = any(len(point.directions) for point in points)
    if len(points) != 2 or continuum:
        solutions = "a continuum" if continuum else len(points)
        raise ValueError(f"batch must have exactly two isolated solutions, but has {solutions}.")
    if not ((fractions > 0) & (fractions < 1)).all():
        raise ValueError("fractions must lie strictly between 0 and 1: the force vanishes at both ends.")
    chord = points[0].theta - points[1].theta
    force = linear_force(batch, gamma)(points[1].theta + fractions[..., None] * chord)
    return force @ chord / (np.linalg.norm(force, axis=-1) * np.linalg.norm(chord))
