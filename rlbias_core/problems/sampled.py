"""Q-learning by SGD, on one transition with a noisy reward each step, on a problem with two parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from rlbias_core._checks import Array, as_array, count, number, positive
from rlbias_core._compiled import compiled
from rlbias_core._waiting import WORK_AT_ONCE
from rlbias_core.landscape import Grid
from rlbias_core.landscape.passage import target_masks
from rlbias_core.mdp import Transitions
from rlbias_core.value.linear import LinearProblem

MAX_STEPS = 10**13  # over all runs, which would take days
STEPS_AT_ONCE = WORK_AT_ONCE // 8
NOWHERE = -1


@dataclass(frozen=True)
class Arrivals:
    """How the runs of ``SampledQ.run`` ended.

    Attributes:
        steps: How many steps each took, shape ``(...)``.
        target: The index of the target that it reached, or −1 if it ran out of steps or overflowed first.
    """

    steps: Array
    target: Array


@dataclass(frozen=True)
class SampledQ:
    """Each step draws one of a batch's transitions, adds Gaussian noise to its reward, and takes θ ← θ − 2η δ ∇Q(s, a).

    At a small learning rate this is a diffusion, in the time η × steps. Pass ``force`` and ``diffusion`` to
    ``solve_landscape`` or ``first_passage``, with η as σ.

    Attributes:
        batch: Transitions with one feature and two actions. They are drawn by their weights.
        gamma: The discount.
        lr: The learning rate η.
        reward_noise: The standard deviation κ of the noise in a reward.
    """

    batch: Transitions
    gamma: float
    lr: float
    reward_noise: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "lr", positive("lr", self.lr))
        object.__setattr__(self, "reward_noise", number("reward_noise", self.reward_noise, 0))
        if self._problem.shape != (2, 1):
            raise ValueError(
                "batch must have 2 actions and 1 feature, but has {} and {}. With more features, one step moves "
                "several parameters together, which a landscape's noise cannot do.".format(*self._problem.shape)
            )

    @cached_property
    def _problem(self) -> LinearProblem:
        return LinearProblem.of(self.batch, self.gamma)

    def force(self, theta: ArrayLike) -> Array:
        """Return the mean change in θ, divided by η, which is the semi-gradient's force.

        Args:
            theta: Parameters, shape ``(..., 2)``.
        """
        return self._problem.force(self._problem.table(theta), "semi")

    def diffusion(self, theta: ArrayLike) -> Array:
        """Return each parameter's mean square change, divided by 2η²: 2 Σ w φ² (δ² + κ²), summed for its action.

        Args:
            theta: Parameters, shape ``(..., 2)``.
        """
        errors, _ = self._problem.errors(self._problem.table(theta))
        return 2 * self.batch.weights * (errors**2 + np.square(self.reward_noise)) @ self._problem.taken**2

    def run(
        self, starts: ArrayLike, grid: Grid, targets: ArrayLike, *, max_steps: int = 10**7, seed: int = 0
    ) -> Arrivals:
        """Run from each start until it is in a target. There are no walls: outside the box, the nearest cell counts.

        Args:
            starts: The first parameters, shape ``(..., 2)``.
            grid: The cells of the plane, which serve only to mark the targets.
            targets: As in ``first_passage``.
            max_steps: A run stops after so many. The limit is 10¹³ over all the runs.
            seed: For the transitions and the rewards.

        Example:
            With no noise in the rewards, runs from either side of the saddle reach different targets:

            >>> from rlbias_core.problems import four_states
            >>> grid = Grid([(-8, 8), (-8, 8)], 80)
            >>> height = grid.points[..., 1]
            >>> learner = SampledQ(four_states.batch(), gamma=0.9, lr=1, reward_noise=0)
            >>> learner.run([(0, 2.1), (0, 2.3)], grid, [height < -4, height > 7]).target.tolist()
            [0, 1]
        """
        problem = self._problem
        thetas = problem.table(as_array("starts", starts), "starts")
        if not isinstance(grid, Grid) or grid.periodic != (False, False):
            raise ValueError(f"grid must be a Grid of the plane with no periodic axis, but is {grid!r}.")
        masks = target_masks(targets, grid)
        runs = thetas.size // 2
        max_steps = count("max_steps", max_steps, limit=MAX_STEPS // max(runs, 1))
        rng = np.random.default_rng(count("seed", seed, 0))

        batch = self.batch
        rows = np.column_stack([problem.features, problem.successor, batch.rewards, batch.actions])
        labels = np.where(masks.any(0), masks.argmax(0), NOWHERE)
        plane = (labels, np.array(grid.bounds)[:, 0].copy(), grid.spacing)
        learner = (rows, batch.weights.cumsum(), self.lr, self.reward_noise)
        steps = np.zeros(runs, dtype=np.int64)
        target = np.full(runs, NOWHERE)
        state = (np.ascontiguousarray(thetas.reshape(runs, 2)), steps, target)
        finished = 0
        while finished < runs:
            finished = _advance(learner, plane, state, finished, max_steps, rng)
        return Arrivals(steps=steps.reshape(thetas.shape[:-2]), target=target.reshape(thetas.shape[:-2]))


@compiled()
def _advance(
    learner: tuple[Array, Array, float, float],
    plane: tuple[Array, Array, Array],
    state: tuple[Array, Array, Array],
    run: int,
    max_steps: int,
    rng: np.random.Generator,
) -> int:
    """Work for a moment, from one run on. Return how many runs are then finished."""
    rows, cumulative, lr, reward_noise = learner
    labels, low, spacing = plane
    thetas, steps, target = state
    for _ in range(STEPS_AT_ONCE):
        first, second = thetas[run, 0], thetas[run, 1]
        overflowed = not abs(first) + abs(second) < np.inf
        if not overflowed:
            i = int(min(max((first - low[0]) / spacing[0], 0), labels.shape[0] - 1))
            j = int(min(max((second - low[1]) / spacing[1], 0), labels.shape[1] - 1))
            target[run] = labels[i, j]
        if overflowed or target[run] != NOWHERE or steps[run] == max_steps:
            run += 1
            if run == len(thetas):
                break
            continue
        row = np.searchsorted(cumulative, rng.random() * cumulative[-1], side="right")
        feature, successor, action = rows[row, 0], rows[row, 1], int(rows[row, 3])
        reward = rows[row, 2] + reward_noise * rng.standard_normal()
        error = feature * thetas[run, action] - reward - max(successor * first, successor * second)
        thetas[run, action] -= 2 * lr * error * feature
        steps[run] += 1
    return run
