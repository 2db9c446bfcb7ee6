"""Both policy gradients of a finite MDP, exactly (equations 1 to 7 of Pan et al.)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rlbias_core._checks import Array, as_array, count, one_of, positive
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
    with_gradients,
)
from rlbias_core.mdp import FiniteMDP
from rlbias_core.policy.estimator import Visits
from rlbias_core.policy.network import Spaces, distribution
from rlbias_core.policy.probe import check_policy, precisely

TablePolicy = Callable[[Tensor], Tensor]
PATIENCE = 100  # steps in which the update must shrink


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
    parameters, probabilities = _evaluate(mdp, policy, theta)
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
    precisely(policy, codes, np.zeros((len(codes), 1)), lambda: None)
    parameters = trainable(policy)
    precise = copies_of(policy, torch.float64, "cpu")

    def table() -> Tensor:
        with Float64(), scripts_in_float64(policy):
            return distribution(policy, torch.tensor(codes, device="cpu")).probs  # type: ignore[attr-defined]

    def probabilities(theta: Tensor) -> Tensor:
        substitutes = precise | dict(zip(parameters, unflatten(theta, parameters), strict=True))
        with evaluating(policy):
            return call_with(policy, substitutes, lambda: rehearse(policy, table))

    return probabilities, as_array("policy's parameters", flatten(parameters))


@with_gradients
def _evaluate(mdp: FiniteMDP, policy: TablePolicy, theta: ArrayLike) -> tuple[Tensor, Tensor]:
    """Return θ as a tensor, and the probabilities that are computed from it."""
    if not isinstance(mdp, FiniteMDP):
        raise ValueError(f"mdp must be a FiniteMDP(...), but is a {type(mdp).__name__}.")
    if isinstance(policy, nn.Module):
        raise ValueError("policy must be a function from theta to probabilities. For a module, use as_table.")
    device = theta.device if isinstance(theta, Tensor) else "cpu"
    parameters = torch.tensor(as_array("theta", theta), device=device, requires_grad=True)
    try:
        probabilities = policy(parameters)
    except RuntimeError as error:
        if "dtype" not in str(error) and "scalar type" not in str(error):
            raise
        probabilities = policy(parameters.float())  # the policy holds float32 tensors of its own
    if not isinstance(probabilities, Tensor) or not probabilities.requires_grad:
        raise ValueError("policy must compute a tensor of probabilities from theta, with torch operations.")
    return parameters, probabilities


def _table(mdp: FiniteMDP, policy: TablePolicy, theta: ArrayLike) -> Array:
    return as_array("policy", _evaluate(mdp, policy, theta)[1])


@dataclass(frozen=True)
class Ascent:
    """Where an exact update leads.

    Attributes:
        theta: The last parameters.
        probabilities: The policy there, shape ``(S, A)``.
        value: Its expected discounted return.
        settled: Whether the update had all but vanished, beside both its largest size and the return.
        at_edge: Whether it stopped because a step, however small, gave no valid policy or endless episodes.
        start_value: The return at the start.
    """

    theta: Array
    probabilities: Array
    value: float
    settled: bool
    at_edge: bool
    start_value: float


def ascend(
    mdp: FiniteMDP,
    policy: TablePolicy,
    theta: ArrayLike,
    weighting: Visits = "discounted",
    *,
    steps: int = 2000,
    max_move: float = 0.25,
) -> Ascent:
    """Follow ``exact_gradient`` until it settles.

    A step goes along the update. Its length comes from how the update changed over the last step (the rule of Barzilai
    and Borwein). So the path does not depend on the scale of the rewards, or stall where a softmax saturates.

    Args:
        mdp: The process.
        policy: Maps θ, as a float64 tensor, to probabilities of shape ``(S, A)``.
        theta: The parameters to start from.
        weighting: ``"discounted"`` for the gradient, or ``"uniform"`` for the biased update.
        steps: The most steps to take.
        max_move: The most that a step may move any parameter.

    Example:
        >>> from rlbias_core.problems import alias
        >>> example = alias.corridor(gamma=0.5)
        >>> [ascend(example.mdp, example.policy, 0.4, w).theta.round(3).item() for w in ("discounted", "uniform")]
        [0.5, 0.333]
    """
    point = as_array("theta", theta)
    max_move = positive("max_move", max_move)
    update = exact_gradient(mdp, policy, point, weighting)
    start_value = exact_return(mdp, policy, point)
    rate = np.inf  # the step is rate × update, unless that would move a parameter by more than the reach
    reach = max_move / 8
    sizes = []
    stopped = False
    blocked = False
    for _ in range(count("steps", steps)):
        size = np.abs(update).max()
        sizes.append(size)
        faint = size <= 1e-6 * max(sizes) and size <= 1e-7 * abs(exact_return(mdp, policy, point))
        stopped = bool(faint or size <= 1e-13 * max(sizes) or min(reach, rate * size) < 1e-12)
        if stopped:
            break
        move = min(rate, reach / size) * update
        try:
            next_update = exact_gradient(mdp, policy, point + move, weighting)
        except ValueError:  # the first call passed, so it is this point that is out of bounds
            blocked = True
            reach = np.abs(move).max() / 2
            continue
        blocked = False
        if np.vdot(update, next_update) < 0 and _has_stalled(sizes):
            max_move /= 2  # it hops to and fro over a kink, where the update never shrinks
        curvature = np.vdot(move, update - next_update)
        rate = np.vdot(move, move) / curvature if curvature > 0 else np.inf
        reach = min(1.2 * reach, max_move)
        point = point + move
        update = next_update
    return Ascent(
        theta=point,
        probabilities=_table(mdp, policy, point),
        value=exact_return(mdp, policy, point),
        settled=stopped and not blocked,
        at_edge=stopped and blocked,
        start_value=start_value,
    )


def _has_stalled(sizes: list[float]) -> bool:
    """Whether the update's least size of late is no less than it was before."""
    if len(sizes) <= PATIENCE + 1:
        return False
    return min(sizes[-PATIENCE:]) > 0.99 * min(sizes[-2 * PATIENCE : -PATIENCE])
