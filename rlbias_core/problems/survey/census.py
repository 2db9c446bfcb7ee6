"""Count a problem's solutions, and compare one that the semi-gradient keeps with one that it rejects."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np

from rlbias_core._checks import Array
from rlbias_core.mdp import Transitions
from rlbias_core.problems.survey.drawing import Problem
from rlbias_core.value import FixedPoint, fixed_points

UNSTABLE = ("saddle", "unstable")  # the kinds that have a growing mode
COMPARED = ("level", "error", "earned", "possible")


def census(problems: Problem | Iterable[Problem]) -> dict[str, Array]:
    """Find every solution of each problem's linear model, and return measures with a row for each problem.

    * ``solutions`` and ``unstable`` count the fixed points, and those with a growing mode. A flat set counts as one.
    * ``neighbours`` counts the pairs of isolated solutions that one policy boundary separates, and
      ``calm_neighbours`` those of them in which neither is unstable.
    * ``best`` and ``aimless`` are the returns of the optimal policy, and of one that acts at random.

    The rest have two columns: a stable solution and an unstable one, each drawn at random if there are several. They
    are NaN unless the problem has both.

    * ``level`` is the mean action value over the batch, and ``error`` the root-mean-square distance from Q*.
    * ``earned`` is the greedy policy's true return.
    * ``possible`` is 1 if the rewards' range allows every value in the batch, and otherwise 0.

    Args:
        problems: One or more, as ``random_problem`` makes them.
    """
    problems = problems if isinstance(problems, Iterable) else [problems]
    rows = [_measure(problem, np.random.default_rng(index)) for index, problem in enumerate(problems)]
    if not rows:
        raise ValueError("problems must hold at least one problem, but is empty.")
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _measure(problem: Problem, rng: np.random.Generator) -> dict[str, Any]:
    if not isinstance(problem, Problem):
        raise ValueError(f"problems must hold Problems, but holds a {type(problem).__name__}.")
    mdp = problem.mdp
    batch = problem.batch
    points = fixed_points(batch, mdp.gamma)
    stable = [point for point in points if point.kind == "stable"]
    unstable = [point for point in points if point.kind in UNSTABLE]
    isolated = [point for point in points if not len(point.directions)]
    neighbours = [pair for pair in combinations(isolated, 2) if _share_a_boundary(*pair, batch)]
    counts = {
        "solutions": len(points),
        "unstable": len(unstable),
        "neighbours": len(neighbours),
        "calm_neighbours": sum(one.kind not in UNSTABLE and other.kind not in UNSTABLE for one, other in neighbours),
        "best": mdp.start @ mdp.optimal_values(),
        "aimless": mdp.start @ mdp.values(np.full(mdp.rewards.shape, 1 / batch.n_actions)),
    }
    if not (stable and unstable):
        return counts | {name: [np.nan, np.nan] for name in COMPARED}
    kept, rejected = (_judge(problem, kind[rng.integers(len(kind))].theta) for kind in (stable, unstable))
    return counts | {name: [kept[name], rejected[name]] for name in COMPARED}


def _share_a_boundary(one: FixedPoint, other: FixedPoint, batch: Transitions) -> bool:
    """Say whether two policies dispute one pair of actions, at one next state or at several with parallel features."""
    differ = one.policy != other.policy
    actions = np.union1d(one.policy[differ], other.policy[differ])
    return len(actions) == 2 and np.linalg.matrix_rank(batch.next_states[differ]) == 1


def _judge(problem: Problem, theta: Array) -> dict[str, float]:
    mdp = problem.mdp
    values = problem.values(theta)
    learned = values[problem.held]
    rewards = mdp.rewards if mdp.transitions.any(2).all() else np.append(mdp.rewards, 0)  # an ending pays 0 for ever
    per_step = (1 - mdp.gamma) * learned
    return {
        "level": learned.mean(),
        "error": np.sqrt(np.mean((values - problem.optimal) ** 2)),
        "earned": problem.earned(theta),
        "possible": float(rewards.min() <= per_step.min() and per_step.max() <= rewards.max()),
    }
