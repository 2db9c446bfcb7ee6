"""Small problems with known optimal values, to ask if the semi-gradient's implicit bias favours the right solution."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from rlbias_core._checks import Array, as_array, count, one_of
from rlbias_core.mdp import FiniteMDP, Transitions
from rlbias_core.value import FixedPoint, fixed_points
from rlbias_core.value.eigenvalues import GROWS as UNSTABLE
from rlbias_core.value.linear import LinearProblem

__all__ = ["UNSTABLE", "Problem", "census", "random_problem", "toll_gate"]

GAMMA = 0.9
ACTIONS = 2
MAX_SIZE = 1000
REWARD_RANGES = {"negative": (-1, 0), "mixed": (-1, 1), "positive": (0, 1)}
Rewards = Literal["negative", "mixed", "positive", "fitted"]
COMPARED = ("level", "error", "earned", "possible")


@dataclass(frozen=True)
class Problem:
    """A deterministic MDP, the features of its states, and the state–action pairs that are in a batch.

    Attributes:
        mdp: The MDP, of which the learner sees only the batch.
        features: φ(s), shape ``(S, F)``.
        held: Whether each pair is in the batch, shape ``(S, A)``.
    """

    mdp: FiniteMDP
    features: Array
    held: Array

    def __post_init__(self) -> None:
        features = as_array("features", self.features)
        held = as_array("held", self.held).astype(bool)
        states, actions = self.mdp.rewards.shape
        if features.ndim != 2 or len(features) != states or held.shape != (states, actions):
            raise ValueError(
                f"features and held must have shapes ({states}, F) and ({states}, {actions}), but have "
                f"{features.shape} and {held.shape}."
            )
        if not np.isin(self.mdp.transitions, (0, 1)).all():
            raise ValueError("mdp must be deterministic, since the batch has one transition for each pair.")
        object.__setattr__(self, "features", features)
        object.__setattr__(self, "held", held)

    @cached_property
    def batch(self) -> Transitions:
        """One transition for each pair that is marked in ``held``."""
        states, actions = np.nonzero(self.held)
        reached = self.mdp.transitions[states, actions]
        return Transitions(
            states=self.features[states],
            actions=actions,
            rewards=self.mdp.rewards[states, actions],
            next_states=reached @ self.features,
            terminated=~reached.any(1),
            n_actions=self.held.shape[1],
        )

    @cached_property
    def optimal(self) -> Array:
        """The optimal action values Q*, shape ``(S, A)``."""
        return self.mdp.rewards + self.mdp.gamma * self.mdp.transitions @ self.mdp.optimal_values()

    def values(self, theta: ArrayLike) -> Array:
        """Return the linear model's action values, shape ``(S, A)``.

        Args:
            theta: Flat parameters, as ``fixed_points`` gives them.
        """
        return self.features @ LinearProblem.of(self.batch, self.mdp.gamma).table(theta).swapaxes(-1, -2)

    def earned(self, theta: ArrayLike) -> float:
        """Return the true discounted return of the linear model's greedy policy, from the MDP's start.

        Args:
            theta: As in ``values``.
        """
        greedy = np.eye(self.held.shape[1])[self.values(theta).argmax(1)]
        return float(self.mdp.start @ self.mdp.values(greedy))


def random_problem(
    seed: int,
    *,
    states: int = 8,
    features: int = 2,
    both: int = 2,
    single: int = 0,
    rewards: Rewards = "mixed",
    signed: bool = False,
) -> Problem:
    """Draw a problem with two actions and γ = 0.9. Each action leads to a random state, and any state may start.

    Args:
        seed: For the transitions, the features and the rewards.
        states: The number of states, up to 1,000.
        features: The number of features of each state, up to 1,000.
        both: The number of states that have both actions in the batch.
        single: The number of further states that have one action in it. They take the two actions in turn.
        rewards: Uniform on (−1, 0) if ``"negative"``, on (−1, 1) if ``"mixed"`` and on (0, 1) if ``"positive"``.
            If ``"fitted"``, they are those that make a random linear model exactly optimal.
        signed: Whether features are uniform on (−1, 1), and not on (0, 1).

    Example:
        >>> problem = random_problem(0, both=1, single=4)
        >>> len(problem.batch), problem.optimal.shape
        (6, (8, 2))
    """
    one_of("rewards", rewards, (*REWARD_RANGES, "fitted"))
    states = count("states", states, limit=MAX_SIZE)
    features = count("features", features, limit=MAX_SIZE)
    both = count("both", both, 0)
    single = count("single", single, 0)
    if not 0 < both + single <= states:
        raise ValueError(f"both + single must be between 1 and states={states}, but is {both + single}.")

    rng = np.random.default_rng(count("seed", seed, 0))
    transitions = np.eye(states)[rng.integers(states, size=(states, ACTIONS))]
    phi = rng.uniform(-1 if signed else 0, 1, size=(states, features))
    if rewards == "fitted":
        optimal = phi @ rng.normal(size=(features, ACTIONS))
        table = optimal - GAMMA * transitions @ optimal.max(1)
    else:
        table = rng.uniform(*REWARD_RANGES[rewards], size=(states, ACTIONS))
    held = np.zeros((states, ACTIONS), dtype=bool)
    held[:both] = True
    held[both + np.arange(single), np.arange(single) % ACTIONS] = True
    return Problem(FiniteMDP(transitions, table, np.full(states, 1 / states), GAMMA), phi, held)


def toll_gate() -> Problem:
    """Return the smallest problem in which Q* is unstable, and a solution with a worse policy is stable.

    In s₁, whose feature is 1, a₁ ends the episode with reward 0, and a₂ reaches s₂ with reward −0.8, the toll. There
    the feature is 2, and the two actions end the episode with rewards 0 and 2. The batch holds the two actions of s₁.
    """
    transitions = np.zeros((2, ACTIONS, 2))
    transitions[0, 1, 1] = 1
    mdp = FiniteMDP(transitions, rewards=[[0.0, -0.8], [0.0, 2.0]], start=[1, 0], gamma=GAMMA)
    return Problem(mdp, features=np.array([[1.0], [2.0]]), held=np.array([[True, True], [False, False]]))


def census(problems: Problem | Iterable[Problem]) -> dict[str, Array]:
    """Find every fixed point of each problem's linear model, and return measures with a row for each problem.

    * ``solutions`` counts the fixed points, and ``unstable`` those with a growing eigenmode. An affine set of them
      counts as one.
    * ``neighbours`` counts the pairs of isolated fixed points that one policy boundary separates, and
      ``calm_neighbours`` those pairs in which neither is unstable.
    * ``best`` and ``aimless`` are the returns of the optimal policy, and of the uniformly random one.

    The rest have two columns: a stable fixed point and an unstable one, each drawn at random if there are several.
    They are NaN unless the problem has both.

    * ``level`` is the mean action value over the batch, and ``error`` the root-mean-square distance from Q*.
    * ``earned`` is the greedy policy's true return.
    * ``possible`` is 1 if every value in the batch is between r_min / (1 − γ) and r_max / (1 − γ), and otherwise 0.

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
    of_stable, of_unstable = (_judge(problem, kind[rng.integers(len(kind))].theta) for kind in (stable, unstable))
    return counts | {name: [of_stable[name], of_unstable[name]] for name in COMPARED}


def _share_a_boundary(one: FixedPoint, other: FixedPoint, batch: Transitions) -> bool:
    """Say whether two policies dispute one pair of actions, at one next state or at several with parallel features."""
    differ = one.policy != other.policy
    actions = np.union1d(one.policy[differ], other.policy[differ])
    return len(actions) == 2 and np.linalg.matrix_rank(batch.next_states[differ]) == 1


def _judge(problem: Problem, theta: Array) -> dict[str, float]:
    mdp = problem.mdp
    values = problem.values(theta)
    learned = values[problem.held]
    rewards = mdp.rewards if mdp.transitions.any(2).all() else np.append(mdp.rewards, 0)  # terminal states give 0
    per_step = (1 - mdp.gamma) * learned
    return {
        "level": learned.mean(),
        "error": np.sqrt(np.mean((values - problem.optimal) ** 2)),
        "earned": problem.earned(theta),
        "possible": float(rewards.min() <= per_step.min() and per_step.max() <= rewards.max()),
    }
