"""Both policy gradients of a finite MDP, exactly (equations 1 to 7 of Pan et al.)."""

from collections.abc import Callable
from typing import get_args

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rlbias_core._checks import Array, as_array, one_of
from rlbias_core._torch import (
    Float64,
    call_with,
    copies_of,
    evaluating,
    flat_gradient,
    flatten,
    rehearse,
    scripts_in_float64,
    trainable,
    unflatten,
    with_float64,
    with_gradients,
)
from rlbias_core.mdp import FiniteMDP
from rlbias_core.policy.estimator import Visits
from rlbias_core.policy.network import Spaces, distribution
from rlbias_core.policy.probe import check_policy, likeliest_choices, precisely

TablePolicy = Callable[[Tensor], Tensor]


@with_gradients
def exact_gradient(mdp: FiniteMDP, policy: TablePolicy, theta: ArrayLike, weighting: Visits = "discounted") -> Array:
    """Return Σₛ d(s) Σₐ ∇π(a | s) q(s, a), in the shape of θ.

    This is the mean of the sampled update: d is the state weight, q the advantage, and both are held still.

    Args:
        mdp: The process. Its discount defines q under either weighting.
        policy: Maps θ, as a float64 tensor, to probabilities of shape ``(S, A)``.
        theta: The parameters.
        weighting: ``"discounted"`` takes d(s) = Σ γᵗ Pr(sₜ = s), which gives the gradient of the discounted return.
            ``"uniform"`` counts every visit as 1, which gives the biased update; episodes must then end.

    Example:
        The two updates point opposite ways:

        >>> from rlbias_core.problems import alias
        >>> example = alias.corridor(gamma=0.5)
        >>> [exact_gradient(example.mdp, example.policy, 0.4, w).round(3).item() for w in ("discounted", "uniform")]
        [0.1, -0.1]
    """
    one_of("weighting", weighting, get_args(Visits))
    parameters, probabilities = evaluate(mdp, policy, theta)
    table = as_array("policy", probabilities)
    visits = mdp.visits(table, mdp.gamma if weighting == "discounted" else 1)
    action_values = mdp.rewards + mdp.gamma * mdp.transitions @ mdp.values(table)
    pull = probabilities.new_tensor(visits[:, None] * action_values)
    return flat_gradient(probabilities, [parameters], pull).view(parameters.shape).cpu().numpy()


def exact_return(mdp: FiniteMDP, policy: TablePolicy, theta: ArrayLike, gamma: float | None = None) -> float:
    """Return the expected return from the start.

    Args:
        mdp: The process.
        policy: Maps θ, as a float64 tensor, to probabilities of shape ``(S, A)``.
        theta: The parameters.
        gamma: The discount; by default the MDP's own.
    """
    table = _table(mdp, policy, theta)
    return float(mdp.start @ mdp.values(table, gamma))


def as_table(mdp: FiniteMDP, policy: nn.Module) -> tuple[TablePolicy, Array]:
    """Return a module as a function from θ to probabilities, in float64, and the θ that it has now.

    Args:
        mdp: The process, whose states the module sees one-hot.
        policy: A torch module, as in ``train_policy``. θ is its flat trainable parameters, and it is left untouched.
    """
    check_policy(policy, Spaces(mdp.start.shape, mdp.rewards.shape[1], discrete=True))
    codes = np.eye(len(mdp.start))
    precisely(policy, codes, likeliest_choices(policy, codes), lambda: None, "cpu")
    parameters = trainable(policy)
    precise = copies_of(policy, torch.float64, "cpu")
    on_cpu = [precise[parameter] for parameter in parameters]

    def table() -> Tensor:
        with Float64(), scripts_in_float64(policy):
            return distribution(policy, torch.tensor(codes, device="cpu")).probs  # type: ignore[attr-defined]

    def probabilities(theta: Tensor) -> Tensor:
        substitutes = precise | dict(zip(parameters, unflatten(theta, on_cpu), strict=True))
        with evaluating(policy):
            return call_with(policy, substitutes, lambda: rehearse(policy, table))

    return probabilities, as_array("policy's parameters", flatten(parameters))


@with_gradients
def evaluate(mdp: FiniteMDP, policy: TablePolicy, theta: ArrayLike) -> tuple[Tensor, Tensor]:
    """Return θ as a tensor, and the probabilities that are computed from it."""
    if not isinstance(mdp, FiniteMDP):
        raise ValueError(f"mdp must be a FiniteMDP(...), but is a {type(mdp).__name__}.")
    if isinstance(policy, nn.Module):
        raise ValueError("policy must be a function from theta to probabilities. For a module, use as_table.")
    device = with_float64(theta.device) if isinstance(theta, Tensor) else "cpu"
    parameters = torch.tensor(as_array("theta", theta), device=device, requires_grad=True)
    try:
        with Float64():
            probabilities = policy(parameters)
    except RuntimeError as error:
        if "dtype" not in str(error) and "scalar type" not in str(error):
            raise
        probabilities = policy(parameters.float())  # it holds float32 tensors that cannot be widened
    if not isinstance(probabilities, Tensor) or not probabilities.requires_grad:
        raise ValueError("policy must compute a tensor of probabilities from theta, with torch operations.")
    return parameters, probabilities


def _table(mdp: FiniteMDP, policy: TablePolicy, theta: ArrayLike) -> Array:
    return as_array("policy", evaluate(mdp, policy, theta)[1])
