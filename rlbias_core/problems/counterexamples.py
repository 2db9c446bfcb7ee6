"""The counterexamples of Sutton and Barto (2018, chapter 11), as linear problems with one action.

The loss here is δ², not ½ δ², so their α is our learning rate ``lr=α / 2``, and our eigenvalues are twice theirs.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from rlbias_core._checks import number
from rlbias_core.mdp import Transitions
from rlbias_core.value import linear_q


@dataclass(frozen=True)
class Counterexample:
    """A linear problem with one action.

    Attributes:
        q: The model, at the usual initial weights.
        batch: Transitions whose states are feature vectors.
        gamma: The discount.
    """

    q: nn.Linear
    batch: Transitions
    gamma: float


def _example(
    states: ArrayLike,
    reached: ArrayLike,
    gamma: float,
    start: ArrayLike,
    rewards: ArrayLike = 0,
    weights: ArrayLike = 1,
) -> Counterexample:
    """A transition whose next state has no features ends the episode."""
    ended = ~np.any(reached, axis=1)
    batch = Transitions(
        states=states,
        actions=np.zeros(len(ended)),
        rewards=np.broadcast_to(rewards, len(ended)),
        next_states=reached,
        terminated=ended,
        weights=np.broadcast_to(weights, len(ended)),
    )
    return Counterexample(linear_q(batch, start), batch, number("gamma", gamma, 0, 1))


def w_to_2w(gamma: float = 0.9) -> Counterexample:
    """Return one transition, from value w to value 2w, with no reward. A step multiplies w by 1 + α(2γ − 1).

    Args:
        gamma: The discount.
    """
    return _example([[1.0]], [[2.0]], gamma, start=[1])


def baird(gamma: float = 0.99) -> Counterexample:
    """Return Baird's star: seven equally likely states, all leading to the seventh, with no reward.

    The first six have values 2wᵢ + w₈, and the seventh w₇ + 2w₈.

    Args:
        gamma: The discount.
    """
    features = np.column_stack([np.diag([2.0] * 6 + [1]), [1] * 6 + [2]])
    return _example(features, features[[6] * 7], gamma, start=[1, 1, 1, 1, 1, 1, 10, 1])


def tsitsiklis_van_roy(gamma: float = 0.9, epsilon: float = 0.05) -> Counterexample:
    """Return w → 2w, where the second state then stays with probability 1 − ε, and otherwise ends.

    The two states weigh the same. Fitted value iteration multiplies w by γ(6 − 4ε) / 5.

    Args:
        gamma: The discount.
        epsilon: ε, the probability that the second state ends the episode.
    """
    epsilon = number("epsilon", epsilon, 0, 1)
    return _example([[1.0], [2.0], [2.0]], [[2.0], [2.0], [0.0]], gamma, start=[1], weights=[1, 1 - epsilon, epsilon])


def a_split() -> Counterexample:
    """Return three tabular states, with γ = 1. A leads to B or C equally, which end with rewards 1 and 0.

    The true values are (½, 1, 0). The residual gradient finds (½, ¾, ¼).
    """
    a, b, c, end = np.eye(4, 3)
    return _example([a, a, b, c], [b, c, end, end], gamma=1.0, start=[0, 0, 0], rewards=[0, 0, 1, 0])
