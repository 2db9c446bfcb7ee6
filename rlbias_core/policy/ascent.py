"""Where an exact policy update converges: the end of the flow dθ/dt = update(θ).

A *boundary* here is a set of non-differentiable points, across which the update jumps.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

import numpy as np
import scipy
from numpy.typing import ArrayLike

from rlbias_core._checks import Array, as_array, count, positive
from rlbias_core.mdp import FiniteMDP
from rlbias_core.policy.estimator import ExactWeighting
from rlbias_core.policy.exact import Field, Point, TablePolicy, exact_gradient

Obstacle = Literal["kink", "plateau", "endless"]

TOLERANCE = 1e-6  # the error that one step may make in a parameter
COARSE_TOLERANCE = {"kink": 1e-2, "endless": 1e-1}  # the same, for a run past an obstacle; the next has a quarter
LONG = 1000  # episodes count as endless once they are this many times as long as at first, and last its square
NEAR = 10 * TOLERANCE  # a move this short may be held up by a boundary
CANCELLED = 1e-11  # an update has vanished if it is this share of the terms that sum to it,
FADED = 1e-14  # or this share of its largest size,
FAINT = 1e-9  # or this share, if noise allows no more
GROWTH = 1e-3  # it is no end while any action's occupancy grows as fast as this power of t
PATIENCE = 50  # steps without headway, after which a boundary or a plateau has stopped the flow
MOST_FOR_JACOBIAN = 1000  # with more parameters, the integrator estimates only its diagonal


@dataclass(frozen=True)
class Ascent:
    """Where an exact update converges. Unless it is ``decided``, this is only where the integration stopped.

    Attributes:
        theta: The last parameters.
        probabilities: The policy there, shape ``(S, A)``.
        value: Its expected discounted return.
        settled: Whether the update converged.
        at_edge: Whether the integration stopped because any further step gave an invalid policy, or endless episodes.
        start_value: The expected discounted return at the start.
        obstacle: What the flow met, if anything. ``"kink"`` is a non-differentiable boundary that it slides along.
            ``"plateau"`` is a region that it leaves, if at all, more slowly than rounding can follow. ``"endless"`` is
            a policy whose episodes last millions of steps, so that they had to be cut short.
    """

    theta: Array
    probabilities: Array
    value: float
    settled: bool
    at_edge: bool
    start_value: float
    obstacle: Obstacle | None = None

    @property
    def decided(self) -> bool:
        """Whether the path ends here: it ``settled``, is on a plateau, or has one parameter and is ``at_edge``."""
        return self.settled or self.obstacle == "plateau" or (self.at_edge and np.size(self.theta) == 1)


def ascend(
    mdp: FiniteMDP,
    policy: TablePolicy,
    theta: ArrayLike,
    weighting: ExactWeighting = "discounted",
    *,
    steps: int = 2000,
    max_move: float = 0.25,
) -> Ascent:
    """Follow the flow dθ/dt = ``exact_gradient`` until it converges, with SciPy's LSODA.

    It has converged when the update is down to rounding, and no action is still becoming more frequent. So a plateau
    passes for a fixed point only if the update there is under 10⁻¹¹ of its terms, or 10⁻¹⁴ of its largest size (10⁻⁹,
    where rounding shrinks the integrator's steps). The scale of the rewards does not matter.

    No integrator can keep its tolerance while it slides between two linear regions of a ReLU network. Such a flow is
    followed twice more, at two coarse tolerances, and has converged only if both runs converge to the same return.
    So is a biased update whose episodes become a thousand times as long as at first, and last a million steps. Its two
    runs also cut the episodes short at random, after that length and ten times that on average.

    Args:
        mdp: The MDP.
        policy: Maps θ, as a float64 tensor, to probabilities of shape ``(S, A)``.
        theta: The parameters to start from.
        weighting: ``"discounted"`` for the unbiased update, or ``"uniform"`` for the biased one.
        steps: The most steps that the integrator may take in one run.
        max_move: The most that a step may move any parameter; a coarse run's may move four times as far. A longer step
            of the integrator is taken in parts.

    Example:
        >>> from rlbias_core.problems import alias
        >>> example = alias.corridor(gamma=0.5)
        >>> [ascend(example.mdp, example.policy, 0.4, w).theta.round(3).item() for w in ("discounted", "uniform")]
        [0.5, 0.333]
    """
    theta = as_array("theta", theta)
    steps = count("steps", steps)
    max_move = positive("max_move", max_move)
    exact_gradient(mdp, policy, theta, weighting)  # to check the other arguments

    def start(mean_limit: float = np.inf) -> Point:
        return Point(Field(mdp, policy, theta.shape, weighting, mean_limit=mean_limit), theta.ravel())

    first = start()
    longest = LONG * max(LONG, first.occupancy.sum()) if weighting == "uniform" and mdp.gamma < 1 else np.inf
    careful = _run(first, steps, max_move, TOLERANCE, longest)
    if careful.obstacle not in COARSE_TOLERANCE:
        return careful
    limit = longest if careful.obstacle == "endless" else np.inf
    tolerance = COARSE_TOLERANCE[careful.obstacle]
    coarse = _run(start(limit), steps, 4 * max_move, tolerance)
    finer = _run(start(10 * limit), steps, 4 * max_move, tolerance / 4) if coarse.decided else coarse
    if finer.decided and abs(finer.value - coarse.value) <= 1e-6 * abs(finer.value - first.value):
        return replace(finer, obstacle=careful.obstacle, settled=not finer.at_edge)
    return replace(finer, obstacle=careful.obstacle, settled=False, at_edge=False)


class _Edge(Exception):
    """A step went where the policy is not valid, or episodes never end."""


class _Boundary(Exception):
    """The steps have shrunk to the size of the tolerance, and stay there."""


def _run(start: Point, steps: int, max_move: float, tolerance: float, longest: float = np.inf) -> Ascent:
    """Follow the flow once, until it converges, can go no further, or has episodes past the ``longest``."""
    if start.size <= CANCELLED * start.size_of_terms():
        return _ascent(start, start, settled=True)
    largest_reward = np.abs(start.field.mdp.rewards).max()
    largest_size = start.size
    noisy_steps = 0
    plateau_steps = 0
    previous = start
    try:
        for point, duration in islice(_path(start, max_move, tolerance), steps):
            largest_size = max(largest_size, point.size)
            scale = min(largest_size, largest_reward)  # long episodes can make the first updates enormous
            rounding = CANCELLED * point.size_of_terms()
            move = _distance(point.theta, previous.theta)
            growing = (point.occupancy > previous.occupancy * (1 + GROWTH * duration)).any()

            # A probability written as 1 − p runs out of digits before the update has faded, and the steps shrink.
            noisy = point.size <= FAINT * scale and move < min(0.01, max_move / 2)
            noisy_steps = noisy_steps + 1 if noisy and not growing else 0
            plateau_steps = plateau_steps + 1 if point.size <= rounding else 0
            vanished = point.size <= max(rounding, FADED * scale) or noisy_steps > PATIENCE

            if point.size == 0 or (vanished and not growing):
                return _ascent(start, point, settled=True)
            if point.occupancy.sum() > longest:
                return _ascent(start, point, obstacle="endless")
            if plateau_steps > PATIENCE:
                return _ascent(start, point, obstacle="plateau")
            if move < NEAR and not vanished and (balance := _balance_ahead(point, rounding)):
                return _ascent(start, balance, settled=True)
            previous = point
    except _Edge:
        return _ascent(start, previous, at_edge=True)
    except _Boundary:
        return _ascent(start, previous, obstacle="kink")
    return _ascent(start, previous)


def _ascent(
    start: Point, end: Point, settled: bool = False, at_edge: bool = False, obstacle: Obstacle | None = None
) -> Ascent:
    return Ascent(
        theta=end.theta.reshape(start.field.shape),
        probabilities=end.probabilities,
        value=end.value,
        settled=settled,
        at_edge=at_edge,
        start_value=start.value,
        obstacle=obstacle,
    )


def _path(point: Point, max_move: float, tolerance: float) -> Iterator[tuple[Point, float]]:
    """Yield the flow's points, each with its step in log t. Whenever the integrator stops, start another there."""
    first_move = 1e-4
    while True:
        origin = point
        try:
            for point, duration in _integrate(origin, first_move, max_move, tolerance):
                yield point, duration
        except _Edge:
            if first_move < 1e-12:
                raise
        if point is origin:
            if first_move < 1e-12:
                raise _Boundary
            first_move /= 10


def _integrate(origin: Point, first_move: float, max_move: float, tolerance: float) -> Iterator[tuple[Point, float]]:
    """Yield the points of one integrator, until it fails or its clock cannot resolve its steps."""
    flow = _Flow(origin)
    solver = flow.solver(first_move, tolerance)
    point = origin
    time = 0.0
    tiny_steps = 0
    while solver.status == "running":
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # its status tells of a failure
            solver.step()
        flow.raise_at_edge()
        if solver.status == "failed" or solver.step_size <= 1e-10 * solver.t:
            return
        is_tiny = _distance(solver.y, point.theta) < NEAR and solver.step_size < 1e-3
        tiny_steps = tiny_steps + 1 if is_tiny else 0
        if tiny_steps > PATIENCE:
            raise _Boundary

        curve = solver.dense_output()
        while time < solver.t:
            arrival = solver.t
            while _distance(curve(arrival), point.theta) > max_move and arrival - time > 1e-13 * solver.t:
                arrival = time + 0.8 * (arrival - time)
            point = flow.at(solver.y if arrival == solver.t else curve(arrival))
            flow.raise_at_edge()
            yield point, arrival - time
            time = arrival


class _Flow:
    """The flow from a point, in the time τ = log(1 + t × the update's size there).

    A softmax saturates like log t, which in τ is a steady pace, whatever the scale of the rewards.
    """

    def __init__(self, origin: Point) -> None:
        self.origin = origin
        self.latest = origin
        self.crossed_edge = False

    def solver(self, first_move: float, tolerance: float) -> "scipy.integrate.OdeSolver":
        theta = self.origin.theta
        shared = {"t0": 0, "y0": theta, "t_bound": 100, "first_step": first_move, "rtol": 1e-13}
        if tolerance > TOLERANCE:  # an implicit step has no solution on a boundary. RK23's error is a mean
            return scipy.integrate.RK23(self.velocity, atol=tolerance / np.sqrt(theta.size), **shared)
        if theta.size > MOST_FOR_JACOBIAN:
            return scipy.integrate.LSODA(self.velocity, atol=tolerance, lband=0, uband=0, **shared)
        return scipy.integrate.LSODA(self.velocity, atol=tolerance, jac=self.jacobian, **shared)

    def at(self, theta: Array) -> Point:
        """Return the field at θ. Past an edge, only take note: an error must not cross LSODA's compiled code."""
        try:
            if not np.array_equal(theta, self.latest.theta):
                self.latest = Point(self.origin.field, theta)
            return self.latest
        except ValueError:
            self.crossed_edge = True
            return self.origin

    def raise_at_edge(self) -> None:
        if self.crossed_edge:
            raise _Edge

    def velocity(self, time: float, theta: Array) -> Array:
        return np.exp(time) * (self.at(theta).update / self.origin.size)

    def jacobian(self, time: float, theta: Array) -> Array:
        point = self.at(theta)
        try:
            slopes = np.nan_to_num(point.jacobian(), posinf=0, neginf=0)
        except RuntimeError:  # the policy has no second derivative, which costs steps but not accuracy
            slopes = np.zeros((theta.size, theta.size))
        return np.exp(time) * (slopes / self.origin.size)


def _balance_ahead(point: Point, rounding: float) -> Point | None:
    """Return the place just ahead, if there is one, where zero lies between the updates on its two sides."""
    direction = point.update / point.size

    def ahead(distance: float) -> Point:
        return Point(point.field, point.theta + distance * direction)

    try:
        beyond = ahead(NEAR).update
    except ValueError:
        return None
    if beyond @ direction >= 0:
        return None
    jump = (point.update - beyond) / point.size
    sliding = point.update - jump * (point.update @ jump) / (jump @ jump)  # the part that both sides share
    if np.abs(sliding).max() > rounding:
        return None
    return ahead(scipy.optimize.brentq(lambda distance: ahead(distance).update @ direction, 0, NEAR))


def _distance(theta: Array, other: Array) -> float:
    return float(np.abs(theta - other).max())
