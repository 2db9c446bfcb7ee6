"""The loss around a policy, on a filter-normalised plane, by a model of the return (Appendix D.2 of Pan et al.)."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.distributions import kl_divergence

from rlbias_core._checks import Array, as_array, count, number
from rlbias_core._torch.calling import on_copies
from rlbias_core._torch.devices import seeded
from rlbias_core._torch.modes import with_gradients
from rlbias_core.policy.episodes import Episodes
from rlbias_core.policy.network import PolicyNetwork
from rlbias_core.policy.probe import check_episodes

STATES = 256  # the sample behind each point of a surface
DRAWS = 4  # actions in each of those states
FIT_STEPS = 1500
FIT_MINIBATCH = 256
MAX_OFFSETS = 2000


@dataclass(frozen=True)
class Surfaces:
    """Two terms of the loss at each pair of offsets, shape ``(n, n)``.

    Attributes:
        loss: −E T(s, a), with a drawn from the shifted policy (equation 31 of Pan et al.). T is the model that predicts
            the standardised return.
        kl: The mean of KL(π_old ‖ π), from the given policy to the shifted one. The regularised loss is
            ``loss + α · kl``.
        explained: The share of the variance of the returns that T explains, on samples held out from its fit.
    """

    loss: Array
    kl: Array
    explained: float


def loss_surfaces(
    policy: PolicyNetwork, episodes: Episodes, gamma: float, offsets: ArrayLike, seed: int = 0
) -> Surfaces:
    """Return the loss surfaces around a Gaussian policy's parameters, as in Figure 3 of Pan et al., on the CPU.

    The loss comes from a model of the return, which they call a score model. The plane is filter-normalised (Li et al.
    2018): each of two random directions has, for every unit, the norm of that unit's own weights, and leaves biases
    alone. Actions are clipped to the range of the data before the model sees them.

    Args:
        policy: A network with continuous actions. It is left untouched.
        episodes: The data to which the model of the return is fitted.
        gamma: The discount of the returns that it predicts.
        offsets: The n coordinates along each direction, at most 2000.
        seed: For the fit, the directions and the sample.
    """
    if not isinstance(policy, PolicyNetwork) or policy.discrete:
        raise ValueError("policy must be a PolicyNetwork with continuous actions.")
    check_episodes(policy, episodes)
    along = as_array("offsets", offsets).ravel()
    count("The number of offsets", len(along), 0, MAX_OFFSETS)
    states = _as_rows(episodes.observations)
    actions = _as_rows(episodes.actions)
    returns = _as_rows(episodes.returns(number("gamma", gamma, 0, 1)))
    with seeded(count("seed", seed, 0)), torch.device("cpu"):
        predictor, explained = _fit(torch.cat([states, actions], 1), (returns - returns.mean()) / returns.std())
        scan = partial(_scan, policy, predictor, states, actions, along)
        loss, kl = on_copies(policy, scan, torch.float32, "cpu")
    return Surfaces(loss, kl, explained)


def _as_rows(array: Array) -> Tensor:
    return torch.tensor(array, dtype=torch.float32, device="cpu").reshape(len(array), -1)


@torch.no_grad()
def _scan(
    policy: nn.Module, predictor: nn.Module, states: Tensor, actions: Tensor, along: Array
) -> tuple[Array, Array]:
    """Move the policy's weights over the plane, and return the loss and the KL divergence at each place."""
    weights = [parameter for parameter in policy.parameters() if parameter.ndim == 2]
    centres = [weight.clone() for weight in weights]
    directions = [_two_directions(weight) for weight in weights]
    sample = states[torch.randint(len(states), (STATES,))]
    noise = torch.randn(DRAWS, STATES, actions.shape[1])
    lowest, highest = actions.aminmax(dim=0)
    start = policy(sample)
    loss = np.empty((len(along), len(along)))
    kl = np.empty_like(loss)
    for i, j in np.ndindex(loss.shape):
        for weight, centre, (first, second) in zip(weights, centres, directions, strict=True):
            weight.copy_(centre + along[i] * first + along[j] * second)
        moved = policy(sample)
        drawn = (moved.mean + moved.stddev * noise).clamp(lowest, highest)
        loss[i, j] = -predictor(torch.cat([sample.expand(DRAWS, -1, -1), drawn], 2)).mean().item()
        kl[i, j] = kl_divergence(start, moved).sum(1).mean().item()
    return loss, kl


def _two_directions(weight: Tensor) -> Tensor:
    draws = torch.randn(2, *weight.shape)
    return draws * weight.norm(dim=1, keepdim=True) / draws.norm(dim=2, keepdim=True)


@with_gradients
def _fit(inputs: Tensor, targets: Tensor) -> tuple[nn.Module, float]:
    """Regress on the first nine tenths of the samples; return the model and its R² on the rest."""
    split = len(inputs) * 9 // 10
    scale = nn.Linear(inputs.shape[1], inputs.shape[1]).requires_grad_(False)
    scale.weight.copy_(torch.diag(1 / inputs.std(0).clamp(min=1e-6)))
    scale.bias.copy_(-scale.weight @ inputs.mean(0))
    model = nn.Sequential(
        scale, nn.Linear(inputs.shape[1], 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1)
    )
    optimizer = torch.optim.Adam(model[1:].parameters(), 3e-3)
    for rows in torch.randint(split, (FIT_STEPS, FIT_MINIBATCH)):
        optimizer.zero_grad()
        (model(inputs[rows]) - targets[rows]).square().mean().backward()
        optimizer.step()
    unexplained = (model(inputs[split:]).detach() - targets[split:]).square().mean()
    return model, float(1 - unexplained / targets[split:].var())
