"""Gradient steps on the linear model, from many starts at once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rlbias_core._checks import Array, count, one_of, positive
from rlbias_core.mdp import Transitions
from rlbias_core.value._descent import COMPILED_UP_TO, follow
from rlbias_core.value.linear import LinearProblem
from rlbias_core.value.steps import Rule, loss_ceiling
from rlbias_core.value.update import METHODS, Method

MAX_RECORDED = 2**28
MAX_STEPS = 10**13  # over all starts; the smallest problem would take days


@dataclass(frozen=True)
class Trajectories:
    """The paths that ``trajectories`` returns. After a path diverges, its records are NaN.

    Attributes:
        steps: The steps that were recorded, from 0 to the last, shape ``(T,)``.
        theta: The parameters after that many steps, shape ``(..., T, A × F)``.
        loss: The loss there, shape ``(..., T)``.
        diverged: Whether the loss rose past 10¹² times the larger of its first value and 1, shape ``(...)``.
    """

    steps: Array
    theta: Array
    loss: Array
    diverged: Array


def trajectories(
    batch: Transitions,
    gamma: float,
    starts: ArrayLike,
    *,
    steps: int,
    lr: float,
    method: Method = "semi",
    every: int = 1,
) -> Trajectories:
    """Repeat θ ← θ + lr · F(θ) from each of many starts, for the linear model of ``linear_force``.

    Args:
        batch: Transitions whose states are vectors of F features.
        gamma: The discount.
        starts: The first parameters, shape ``(..., A × F)``.
        steps: How many steps to take, up to 10¹³ over all the starts.
        lr: The learning rate.
        method: ``"semi"`` or ``"residual"``.
        every: The number of steps between records. The last step is always recorded. The limit is 2²⁸ numbers in all.

    Example:
        >>> from rlbias_core.problems import four_states
        >>> paths = trajectories(four_states.batch(), 0.9, [(-2, 1), (-2, 3)], steps=100_000, lr=0.1, every=1000)
        >>> paths.diverged.tolist()
        [False, True]
    """
    one_of("method", method, METHODS)
    problem = LinearProblem.of(batch, gamma)
    tables = problem.table(starts, "starts")
    steps = count("steps", steps, 0)
    every = count("every", every)
    rule = Rule(method, positive("lr", lr))
    listed = tables.reshape(-1, *problem.shape)
    if not len(listed):
        raise ValueError(f"starts must hold at least one start, but has shape {np.shape(starts)}.")
    if len(listed) * steps > MAX_STEPS:
        raise ValueError(
            f"steps={steps:,} from {len(listed):,} starts would take days: the limit is {MAX_STEPS:,} steps in all. "
            "Use fewer steps or starts."
        )
    if tables.size * (steps // every + 2) > MAX_RECORDED:
        raise ValueError(f"These paths would hold more than {MAX_RECORDED:,} numbers. Raise every or use fewer starts.")
    recorded = np.append(np.arange(0, steps, min(every, MAX_STEPS)), steps)
    run = follow if problem.taken.size <= COMPILED_UP_TO else plain_follow
    with np.errstate(over="ignore", invalid="ignore"):  # a path that overflows is reported as diverged
        theta, loss = run(problem, listed, rule, recorded, loss_ceiling(problem.loss(listed)))
    loss = loss.reshape(*tables.shape[:-2], len(recorded))
    return Trajectories(
        steps=recorded, theta=theta.reshape(*loss.shape, -1), loss=loss, diverged=np.isnan(loss[..., -1])
    )


def plain_follow(
    problem: LinearProblem, tables: Array, rule: Rule, recorded: Array, ceilings: Array
) -> tuple[Array, Array]:
    """Return θ (K, T, A, F) and the loss (K, T) at the recorded steps, from starts (K, A, F)."""
    paths = np.empty((len(tables), len(recorded), *problem.shape))
    losses = np.empty(paths.shape[:2])
    slot = 0
    for step in range(recorded[-1] + 1):
        loss = problem.loss(tables)
        sound = loss < ceilings
        tables = np.where(sound[:, None, None], tables, np.nan)
        if step == recorded[slot]:
            paths[:, slot] = tables
            losses[:, slot] = np.where(sound, loss, np.nan)
            slot += 1
        tables = tables + rule.lr * problem.force(tables, rule.method).reshape(tables.shape)
    return paths, losses
