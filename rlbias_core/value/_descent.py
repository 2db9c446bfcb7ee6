"""SGD on the linear model in numba, where a step of a tiny problem takes nanoseconds."""

import math
from typing import NamedTuple

import numpy as np

from rlbias_core._checks import Array
from rlbias_core._compiled import compiled
from rlbias_core._waiting import slices
from rlbias_core.value.linear import LinearProblem
from rlbias_core.value.steps import Rule

COMPILED_UP_TO = 20_000  # transitions × parameters; past this, matrix products beat the compiled loop


class CompiledRows(NamedTuple):
    """A linear problem as numba takes it. ``successor`` is γφ(s′), or zero where s′ is terminal."""

    features: Array
    successor: Array
    actions: Array
    rewards: Array
    weights: Array


def follow(problem: LinearProblem, tables: Array, rule: Rule, recorded: Array, ceilings: Array) -> tuple[Array, Array]:
    """Do what ``plain_follow`` does."""
    rows = CompiledRows(
        features=problem.features,
        successor=problem.successor,
        actions=problem.batch.actions,
        rewards=problem.batch.rewards,
        weights=problem.batch.weights,
    )
    return descend(rows, tables, np.zeros(tables.shape), rule, recorded, ceilings)


def descend(
    rows: CompiledRows, tables: Array, velocities: Array, rule: Rule, recorded: Array, ceilings: Array
) -> tuple[Array, Array]:
    """Run SGD from starts (K, A, F), moving their velocities. Return θ (K, T, A, F) and the loss (K, T)."""
    rows = CompiledRows(*(np.array(column, order="C") for column in rows))  # so that one compilation serves all
    settings = (rule.method == "residual", rule.lr, rule.momentum, rule.gain)
    thetas = np.array(tables, order="C")
    paths = np.empty((len(tables), len(recorded), *tables.shape[1:]))
    losses = np.empty(paths.shape[:2])
    steps = int(recorded[-1]) + 1
    step_cost = 4 * len(rows.actions) * math.prod(tables.shape[1:])
    for starts in slices(len(tables), cost=steps * step_cost):
        state = (thetas[starts], velocities[starts], ceilings[starts])
        records = (recorded, paths[starts], losses[starts])
        for span in slices(steps, cost=step_cost):
            if not _descend(rows, settings, state, records, span.start, span.stop):
                break
    return paths, losses


@compiled()
def _descend(
    rows: CompiledRows,
    settings: tuple[bool, float, float, float],
    state: tuple[Array, Array, Array],
    records: tuple[Array, Array, Array],
    first_step: int,
    end_step: int,
) -> bool:
    """Take a span of each path's steps, moving its θ and velocity. Return whether any path has not diverged."""
    residual, lr, momentum, gain = settings
    features, successor, actions, rewards, weights = rows
    thetas, velocities, ceilings = state
    recorded, paths, losses = records
    n_starts, n_actions, n_features = thetas.shape
    diverged = 0
    for k in range(n_starts):
        theta = thetas[k]
        velocity = velocities[k]
        gradient = np.zeros_like(theta)
        slot = np.searchsorted(recorded, first_step)
        for step in range(first_step, end_step):
            loss = 0.0
            for i in range(len(actions)):
                best = -np.inf
                greedy = 0
                for a in range(n_actions):
                    next_value = 0.0
                    for f in range(n_features):
                        next_value += successor[i, f] * theta[a, f]
                    if next_value > best:
                        best = next_value
                        greedy = a
                value = 0.0
                for f in range(n_features):
                    value += features[i, f] * theta[actions[i], f]
                error = value - rewards[i] - best
                loss += weights[i] * error**2
                for f in range(n_features):
                    gradient[actions[i], f] += 2 * weights[i] * error * features[i, f]
                    if residual:
                        gradient[greedy, f] -= 2 * weights[i] * error * successor[i, f]
            if not loss < ceilings[k]:
                paths[k, slot:] = np.nan
                losses[k, slot:] = np.nan
                diverged += 1
                break
            if step == recorded[slot]:
                for a, f in np.ndindex(n_actions, n_features):  # assigning the array would take seconds to compile
                    paths[k, slot, a, f] = theta[a, f]
                losses[k, slot] = loss
                slot += 1
            if slot == len(recorded):
                break
            for a in range(n_actions):
                for f in range(n_features):
                    velocity[a, f] = momentum * velocity[a, f] + gain * gradient[a, f]
                    theta[a, f] -= lr * velocity[a, f]
                    gradient[a, f] = 0.0
    return diverged < n_starts
