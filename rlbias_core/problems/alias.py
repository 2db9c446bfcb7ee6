"""Small MDPs with state aliasing: a policy cannot tell two states apart. Action 0 is a₁, and action 1 is a₂."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlbias_core._checks import Array, count, number
from rlbias_core.mdp import FiniteMDP
from rlbias_core.policy.exact import TablePolicy


@dataclass(frozen=True)
class Aliased:
    """An example with one parameter.

    Attributes:
        mdp: The MDP.
        policy: A function of p, the probability of a₁ in the first state.
    """

    mdp: FiniteMDP
    policy: TablePolicy


def choices(first: Tensor) -> Tensor:
    """Return a two-action policy ``(S, 2)``.

    Args:
        first: Each state's probability of a₁.
    """
    return torch.stack([first, 1 - first], dim=-1)


def corridor(gamma: float, length: int = 1, epsilon: float = 0.0) -> Aliased:
    """Return the MDP of Pan et al.'s Figure 1, in which s₁ and s₂ are aliased.

    In s₁, a₁ goes on and a₂ ends the episode. In s₂ both end it, and a₂ has reward 1. The probability of a₁ is p in
    s₁, and max(p − ε, 0) in s₂. No action matters in between.

    Args:
        gamma: The discount.
        length: How many steps s₂ lies after s₁.
        epsilon: ε, the most that the probability of a₁ differs between s₁ and s₂.
    """
    n = count("length", length) + 1
    epsilon = number("epsilon", epsilon, 0, 1)
    transitions = _chain(n)
    transitions[0, 1] = 0
    rewards = np.zeros((n, 2))
    rewards[-1, 1] = 1

    def policy(p: Tensor) -> Tensor:
        return choices(torch.cat([p.reshape(1).expand(n - 1), (p.reshape(1) - epsilon).clamp(min=0)]))

    return Aliased(FiniteMDP(transitions=transitions, rewards=rewards, start=np.eye(n)[0], gamma=gamma), policy)


def worst_case(gamma: float = 0.5) -> Aliased:
    """Return an example in the manner of Nota and Thomas (2019), with one probability p of a₁ in every state.

    In s₁, a₁ has reward 1 and a₂ has 0, and both lead to s₂. There a₂ has reward 2 and ends the episode, while a₁ leads
    to a reward of 100, seven steps later.

    Args:
        gamma: The discount.
    """
    transitions = _chain(9)
    transitions[1, 1] = 0
    rewards = np.zeros((9, 2))
    rewards[0, 0] = 1
    rewards[1, 1] = 2
    rewards[8] = 100
    mdp = FiniteMDP(transitions=transitions, rewards=rewards, start=np.eye(9)[0], gamma=gamma)
    return Aliased(mdp, lambda p: choices(p.reshape(1).expand(9)))


def _chain(n: int) -> Array:
    """Return transitions in which both actions lead to the next of n states, and the last ends the episode."""
    return np.repeat(np.eye(n, k=1)[:, None], 2, axis=1)
