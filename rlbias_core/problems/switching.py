"""The experiments of Yin et al. that train by the residual gradient, then switch to the semi-gradient."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from rlbias_core._checks import count, positive
from rlbias_core._torch.devices import seeded
from rlbias_core.mdp import Transitions
from rlbias_core.problems import four_states
from rlbias_core.value import Phase, linear_q

# Row and column of s₁ … s₁₉: three rows of five, then four cells under s₁₂ … s₁₅.
CELLS = [(row, column) for row in range(4) for column in range(5) if (row, column) != (3, 0)]
MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
PAYS = {12: -1.0, 13: -1.0, 14: -1.0, 15: 1.0}  # on entering these states
STEP_REWARD = -0.01
SAMPLED = 11  # the batch holds every action of s₁ … s₁₁
GRID_PHASES = (Phase("residual", 10_000, 0.3, momentum=0.8, dampening=0.1), Phase("semi", 15_000, 0.1))


@dataclass(frozen=True)
class Switch:
    """The arguments of ``train_q`` for one experiment.

    Attributes:
        q: The untrained network.
        batch: The transitions.
        gamma: The discount.
        phases: The residual-gradient phase, and then the semi-gradient one.
    """

    q: nn.Module
    batch: Transitions
    gamma: float
    phases: tuple[Phase, Phase]


def linear(start: tuple[float, float] = (-2, 1)) -> Switch:
    """Return the experiment of their Figure 6: a linear model with two parameters.

    Args:
        start: The initial θ.
    """
    batch = four_states.batch(1, 1)
    phases = (Phase("residual", 25_000, 0.1), Phase("semi", 25_000, 0.1))
    return Switch(q=linear_q(batch, start), batch=batch, gamma=four_states.GAMMA, phases=phases)


def small_network(dtype: torch.dtype = torch.float32) -> Switch:
    """Return the experiment of their Figure 7: a 1–100–2 ReLU network whose hidden units all start alike.

    Args:
        dtype: The network's precision.
    """
    q = relu_network((1, 100, 2), seed=0).to(dtype)
    for parameter, value in zip(q.parameters(), (1.6, -0.001, 0.01, -0.001), strict=True):
        nn.init.constant_(parameter, value)
    phases = (Phase("residual", 10_000, 0.002), Phase("semi", 10_000, 0.002))
    return Switch(q=q, batch=four_states.batch(1, 1), gamma=four_states.GAMMA, phases=phases)


def grid_world(embedding_seed: int = 4, network_seed: int = 75, stretch: float = 1.0) -> Switch:
    """Return the experiment of their Figure 9: 44 transitions and 1.6 million parameters. The defaults are theirs.

    Args:
        embedding_seed: For the states' random features.
        network_seed: For the network's initial weights.
        stretch: The norm of the embeddings of the states from which the batch has no transition. All others have norm
            1.
    """
    embeddings = np.random.RandomState(embedding_seed).rand(len(CELLS), 15)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    embeddings[SAMPLED:] *= positive("stretch", stretch)
    states, actions = np.divmod(np.arange(SAMPLED * len(MOVES)), len(MOVES))
    targets = [(row + down, column + right) for row, column in CELLS[:SAMPLED] for down, right in MOVES.values()]
    reached = [CELLS.index(cell) if cell in CELLS else state for cell, state in zip(targets, states, strict=True)]
    rewards = [PAYS.get(state + 1, STEP_REWARD) for state in reached]
    batch = Transitions(
        states=embeddings[states],
        actions=actions,
        rewards=rewards,
        next_states=embeddings[reached],
        terminated=np.zeros(len(states)),
    )
    q = relu_network((15, 512, 1024, 1024, 4), network_seed)
    return Switch(q=q, batch=batch, gamma=0.98, phases=GRID_PHASES)


def relu_network(widths: tuple[int, ...], seed: int) -> nn.Sequential:
    """Return dense layers with ReLU between them.

    Args:
        widths: The number of inputs, and then of each layer's units.
        seed: The weights are those that torch gives after ``manual_seed(seed)``.
    """
    with seeded(count("seed", seed, 0)):
        layers = [nn.Linear(*pair, device="cpu") for pair in pairwise(widths)]
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.ReLU())][:-1])
