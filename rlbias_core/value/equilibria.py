"""Every fixed point of the linear semi-gradient, and its kind.

Under one greedy policy the force is affine, F(θ) = Jθ + b. So we try each policy, solve, and keep
the roots at which that policy really is greedy.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.typing import ArrayLike

from rlbias_core._checks import Array, as_array
from rlbias_core.mdp import Transitions
from rlbias_core.value.eigenvalues import Verdict, classify, leading_first, resolve
from rlbias_core.value.linear import LinearProblem, linear_force

MAX_POLICIES = 4096
MAX_PARAMETERS = 256
SINGULAR = 1e-12  # singular values and eigenvalues below this share of their own scale count as zero
COLLINEAR = (1e-14, 1e-5)  # features whose singular values span such a ratio are dependent, but for their rounding
TIED = 1e-9  # action values that differ by less than this share of their size count as tied


@dataclass(frozen=True)
class FixedPoint:
    """A point, or an affine set of points, at which the semi-gradient's force is zero.

    Attributes:
        theta: The parameters; for a set, one of its points.
        eigenvalues: Those of the force's Jacobian, largest real part first. On a policy boundary, they are those of
            the least stable policy that meets there.
        kind: ``"stable"``, ``"saddle"``, ``"unstable"``, ``"marginal"`` (a zero eigenvalue and no positive one) or
            ``"undecided"`` (on a policy boundary, or where rounding hides an eigenvalue's sign).
        policy: The greedy action at each transition's next state; −1 where it plays no part.
        loss: The Bellman loss there. At 0 the point is a *solution*: every TD error is zero. It can be above 0 when
            transitions outnumber parameters.
        on_boundary: Whether the point is on a policy boundary, where greedy actions tie.
        directions: Orthonormal rows along which the force stays zero, while the greedy policy stays the same. There
            are none unless the Jacobian is singular.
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
    256 parameters. Features that are linearly dependent to five digits, as rounded ones are, count as exactly so.

    Args:
        batch: Transitions whose states are vectors of features.
        gamma: The discount.

    Example:
        >>> from rlbias_core.problems import four_states
        >>> [(point.kind, point.theta.round(2).tolist()) for point in fixed_points(four_states.batch(), 0.9)]
        [('stable', [-2.22, -4.22]), ('saddle', [0.22, 2.22])]
    """
    problem = _without_rounding(LinearProblem.of(batch, gamma))
    n_actions, n_features = problem.shape
    # Work in units that give every feature one size, so that neither "singular" nor "tied" depends on them.
    size = np.sqrt(batch.weights @ (problem.features**2 + problem.successor**2))
    unit = 1 / np.where(size > 0, size, 1)
    rays, ray_of = _rays(problem, unit)
    if n_actions * n_features > MAX_PARAMETERS or n_actions ** len(rays) > MAX_POLICIES:
        raise ValueError(
            f"batch has {n_actions}^{len(rays)} greedy policies and {n_actions * n_features} parameters, past "
            f"the limits of {MAX_POLICIES} and {MAX_PARAMETERS}. Use fewer distinct next states or features."
        )
    groups: list[list[_Root]] = []
    for choice in itertools.product(range(n_actions), repeat=len(rays)):
        root = _solve_policy(problem, unit, rays, ray_of, np.array(choice, dtype=int))
        if root is not None:
            _add_to_group(groups, root)
    # The end of a set of roots, seen from the next policy, is not a further root.
    sets = [root for group in groups for root in group if len(root.directions) and not len(root.ties)]
    return [
        _describe(group, problem, np.tile(unit, n_actions))
        for group in groups
        if not (len(group[0].ties) and any(root.contains(group[0].theta) for root in sets))
    ]


def _without_rounding(problem: LinearProblem) -> LinearProblem:
    """Restore the linear dependences that rounding has blurred: among all the features, and among each action's."""
    used = problem.batch.weights > 0
    rows = np.vstack([problem.features, problem.next_features])
    features, next_features = np.split(rows, 2)  # two views of it
    counted = np.append(used, used & (problem.discounts > 0))
    rows[counted] = _truncated(rows[counted])
    for action in np.unique(problem.batch.actions[used]):
        taken = used & (problem.batch.actions == action)
        features[taken] = _truncated(features[taken])
    return replace(problem, features=features, next_features=next_features)


def _truncated(rows: Array) -> Array:
    """Drop the singular values that only rounding explains, with every row and column scaled to one size."""
    widths = np.abs(rows).max(0)
    heights = np.abs(rows / np.where(widths > 0, widths, 1)).max(1, keepdims=True)
    scale = heights * widths
    left, values, right = np.linalg.svd(rows / np.where(scale > 0, scale, 1), full_matrices=False)
    blurred = (values > COLLINEAR[0] * values[0]) & (values < COLLINEAR[1] * values[0])
    return rows - scale * (left[:, blurred] * values[blurred] @ right[blurred])


@dataclass(frozen=True)
class _Root:
    """A root of the force under one policy, which is greedy wherever ``lead @ theta >= 0``. Units are balanced."""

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


def _rays(problem: LinearProblem, unit: Array) -> tuple[Array, Array]:
    """Return the distinct directions of the next states, and each transition's; −1 for one that has none."""
    successors = problem.successor * unit
    length = np.linalg.norm(successors, axis=1)
    used = (length > 0) & (problem.batch.weights > 0)
    directions = successors[used] / length[used, None]
    _, first, index = np.unique(directions.round(12), axis=0, return_index=True, return_inverse=True)
    ray_of = np.full(len(length), -1)
    ray_of[used] = index.ravel()
    return directions[first], ray_of


def _solve_policy(problem: LinearProblem, unit: Array, rays: Array, ray_of: Array, greedy: Array) -> _Root | None:
    """Return the root at which each ray has the greedy action given, if there is one."""
    batch = problem.batch
    policy = np.append(greedy, -1)[ray_of]
    units = np.tile(unit, batch.n_actions)
    weighted_gradients = 2 * batch.weights * (problem.taken * units).T
    jacobian = -weighted_gradients @ (_error_gradients(problem, policy) * units)
    ray, rival = np.nonzero(greedy[:, None] != np.arange(batch.n_actions))
    lead = problem.rows(rays[ray], greedy[ray]) - problem.rows(rays[ray], rival)
    found = _solve(jacobian, weighted_gradients @ batch.rewards, lead)
    if found is None:
        return None
    theta, free = found
    return _Root(theta=theta, directions=free, jacobian=jacobian, lead=lead, policy=policy)


def _error_gradients(problem: LinearProblem, policy: Array) -> Array:
    return problem.taken - problem.rows(problem.successor, policy)


def _solve(jacobian: Array, offset: Array, lead: Array) -> tuple[Array, Array] | None:
    """Return a θ with Jθ + b = 0 and lead θ ≥ 0, and the null space of J; or None."""
    left, values, right = np.linalg.svd(jacobian)
    full = values > SINGULAR
    if np.linalg.norm(offset @ left[:, ~full]) > TIED * np.linalg.norm(offset):
        return None
    theta = -(offset @ left[:, full] / values[full]) @ right[full]
    free = right[~full]
    lead = lead / np.linalg.norm(lead, axis=1, keepdims=True)
    if len(free) and len(lead):  # slide along the roots, to where the policy leads by most
        scale = np.linalg.norm(theta) if theta.any() else 1.0
        constraints = np.column_stack([-lead @ free.T, np.ones(len(lead))])
        bounds = [(None, None)] * len(free) + [(None, 0.1)]
        best = scipy.optimize.linprog([0] * len(free) + [-1], constraints, lead @ theta / scale, bounds=bounds)
        theta = theta + scale * best.x[:-1] @ free
    return (theta, free) if (lead @ theta >= -TIED * np.linalg.norm(theta)).all() else None


def _add_to_group(groups: list[list[_Root]], root: _Root) -> None:
    """Put a root with those of other policies at the same point, if there are any."""
    for group in groups:
        if np.linalg.norm(group[0].theta - root.theta) <= TIED * np.linalg.norm(root.theta):
            group.append(root)
            return
    groups.append([root])


@dataclass(frozen=True)
class _Modes:
    """The eigenvalues at a root, the eigenvectors as rows, and the real part of each that counts as zero."""

    eigenvalues: Array
    vectors: Array
    zeros: Array


def _modes(root: _Root, problem: LinearProblem, units: Array) -> _Modes:
    """Where rounding leaves the slow eigenmodes in doubt, their zeros are infinite."""
    stiffness = 2 * problem.batch.weights
    used = stiffness > 0
    right = stiffness[:, None] * _error_gradients(problem, root.policy)
    resolved = resolve(problem.taken[used], stiffness[used], right[used])
    if resolved is None:
        eigenvalues, vectors = np.linalg.eig(root.jacobian / units / units[:, None])
        clear = np.abs(eigenvalues.real) > TIED * np.abs(eigenvalues).max()
        return _Modes(eigenvalues, vectors.T, np.where(clear, 0, np.inf))
    zeros = resolved.zeros(SINGULAR)
    eigenvalues = np.where(np.abs(resolved.eigenvalues) > zeros, resolved.eigenvalues, 0)
    if not eigenvalues.imag.any():
        eigenvalues = eigenvalues.real
    idle = len(units) - len(resolved.eigenvalues)  # directions in which the update never moves
    return _Modes(
        eigenvalues=np.pad(eigenvalues, (0, idle)),
        vectors=np.pad(resolved.modes, [(0, idle), (0, 0)]),
        zeros=np.pad(zeros, (0, idle)),
    )


def _describe(group: list[_Root], problem: LinearProblem, units: Array) -> FixedPoint:
    spectra = [_modes(root, problem, units) for root in group]
    worst = int(np.argmax([modes.eigenvalues.real.max() for modes in spectra]))
    root = group[worst]
    modes = spectra[worst]
    on_boundary = len(group) > 1 or len(root.ties) > 0
    kind = _kind_on_boundary(group, spectra, units) if on_boundary else classify(modes.eigenvalues, modes.zeros)
    if kind == "marginal" and np.isinf(modes.zeros).any():
        kind = "undecided"
    theta = root.theta * units
    return FixedPoint(
        theta=theta,
        eigenvalues=modes.eigenvalues[leading_first(modes.eigenvalues)],
        kind=kind,
        policy=root.policy,
        loss=float(problem.loss(problem.table(theta))),
        on_boundary=on_boundary,
        directions=np.linalg.qr((root.directions * units).T)[0].T,
    )


def _kind_on_boundary(group: list[_Root], spectra: list[_Modes], units: Array) -> Verdict:
    """Where policies meet, no one Jacobian decides. Look for an unstable direction, or a norm that all shrink."""
    signs = set()
    for root, modes in zip(group, spectra, strict=True):
        for value, vector, zero in zip(modes.eigenvalues, modes.vectors.real / units, modes.zeros, strict=True):
            leads = root.ties @ vector
            slack = TIED * np.linalg.norm(vector)
            stays = (leads >= -slack).all() or (leads <= slack).all()  # the ray keeps this policy greedy
            if stays and not value.imag and abs(value) > zero:
                signs.add(np.sign(value.real))
    if 1 in signs:
        return "saddle" if -1 in signs else "unstable"
    balanced = np.array([root.jacobian for root in group])
    euclidean = np.linalg.eigvalsh(balanced + balanced.swapaxes(1, 2)).max() / 2  # its sign is the same in any units
    growth = min(euclidean, _growth_of_largest(balanced), _growth_of_largest(balanced / units))
    if growth < -SINGULAR:
        return "stable"
    return "marginal" if growth <= SINGULAR else "undecided"


def _growth_of_largest(jacobians: Array) -> float:
    """Return the most that the largest parameter can grow, as a share of its row of the Jacobian."""
    diagonal = jacobians.diagonal(0, 1, 2)
    row_sizes = np.abs(jacobians).sum(2)
    return float(((row_sizes - np.abs(diagonal) + diagonal) / np.where(row_sizes > 0, row_sizes, 1)).max())


def segment_cosine(batch: Transitions, gamma: float, fractions: ArrayLike = 0.5) -> Array:
    """Test Theorem 5.6 of Yin et al.: does the force point along the segment between two solutions?

    Returns the cosine between θ_π1 − θ_π2 and the semi-gradient's force at λθ_π1 + (1 − λ)θ_π2, where θ_π1 and θ_π2
    are the two ``fixed_points``. The theorem says +1 or −1 when both transitions share their state.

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
