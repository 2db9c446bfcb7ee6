"""Example 3.1 of Yin et al.: four states, two actions and one feature. States count from 1, as there."""

from collections.abc import Sequence

import numpy as np

from rlbias_core._checks import as_array
from rlbias_core.landscape import Grid
from rlbias_core.mdp import Transitions
from rlbias_core.value import fixed_points

GAMMA = 0.9
REWARD = -0.1
SIGMA = 2.0**-8
FEATURES = (1 / 10, 11 / 180, 29 / 180)  # φ(s₁), φ(s₂), φ(s₃); s₄ is terminal
SUCCESSOR = {1: (2, 3), 2: (1, 4), 3: (1, 4)}  # under a₁ and under a₂
# Each batch's figure in Yin et al.: the state that takes a₁, and the state that takes a₂.
FIGURES = {
    4: (1, 1),
    3: (1, 2),
    10: (1, 3),
    11: (2, 1),
    5: (2, 2),
    12: (2, 3),
    13: (3, 1),
    14: (3, 2),
    15: (3, 3),
}


def batch(first: int = 1, second: int = 1, features: Sequence[float] = FEATURES) -> Transitions:
    """Return two transitions, one for each action.

    Args:
        first: The state that takes a₁: 1, 2 or 3.
        second: The state that takes a₂.
        features: φ(s₁), φ(s₂) and φ(s₃).
    """
    if first not in SUCCESSOR or second not in SUCCESSOR:
        raise ValueError(f"first and second must be states 1, 2 or 3, but are {first!r} and {second!r}.")
    phi = as_array("features", features)
    if phi.shape != (3,):
        raise ValueError(f"features must be three numbers, for s₁, s₂ and s₃, but has shape {phi.shape}.")
    phi = np.append(phi, 0.0)[:, None]
    now = np.array([first, second], dtype=int)
    then = np.array([SUCCESSOR[first][0], SUCCESSOR[second][1]])
    return Transitions(
        states=phi[now - 1], actions=[0, 1], rewards=[REWARD, REWARD], next_states=phi[then - 1], terminated=then == 4
    )


def box(data: Transitions, gamma: float = GAMMA, width: float = 9.5, cells: int = 100) -> Grid:
    """Return the grid of Yin et al.: a square centred on the mean of the fixed points, or on 0 if there are none.

    Args:
        data: A batch with one feature and two actions.
        gamma: The discount.
        width: The length of a side.
        cells: The number of cells along a side.
    """
    solutions = [point.theta for point in fixed_points(data, gamma)]
    centre = np.mean(solutions, axis=0) if solutions else np.zeros(2)
    return Grid(centre[:, None] + [-width / 2, width / 2], cells)


def name(figure: int) -> str:
    """Return the name of the batch in a figure of Yin et al., such as "(s₁, s₂)".

    Args:
        figure: Its number, one of those in ``FIGURES``.
    """
    return "({}, {})".format(*(("s₁", "s₂", "s₃")[state - 1] for state in FIGURES[figure]))
