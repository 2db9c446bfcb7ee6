"""Both policy gradients of a finite MDP, exactly (equations 1 to 7 of Pan et al.)."""

from collections.abc import Callable
from typing import get_args

import numpy as np
import scipy
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rlbias_core._checks import Array, as_array, one_of
from rlbias_core._torch.calling import call_with, copies_of, evaluating, rehearse
from rlbias_core._torch.devices import Device, with_float64
from rlbias_core._torch.modes import Float64, scripts_in_float64, with_gradients
from rlbias_core._torch.parameters import flat_gradient, flatten, trainable, unflatten
from rlbias_core.mdp.finite import FiniteMDP, distributions
from rlbias_core.policy.estimator import ExactWeighting
from rlbias_core.policy.network import Spaces, distribution
from rlbias_core.policy.probe import check_policy, likeliest_choices, precisely

TablePolicy = Callable[[Tensor], Tensor]
LEAK = 1e-14  # a probability of ending at each step, which keeps the equations of unvisited loops solvable
ENDLESS = 1e12  # an episode's mean length, beyond which rounding cannot tell that it ends


@with_gradients
def exact_gradient(
    mdp: FiniteMDP, policy: TablePolicy, theta: ArrayLike, weighting: ExactWeighting = "discounted"
) -> Array:
    """Return the exact policy update Σₛ d(s) Σₐ ∇π(a | s) q(s, a), in the shape of θ.

    This is the mean of the sampled update. The unnormalised state distribution d and the policy's action values q are
    treated as constants.

    Args:
        mdp: The MDP. Its discount defines q under either weighting.
        policy: Maps θ, as a float64 tensor, to probabilities of shape ``(S, A)``.
        theta: The parameters.
        weighting: ``"discounted"`` takes the discounted state distribution d(s) = Σ γᵗ Pr(sₜ = s), which gives the
            gradient of the discounted return. ``"uniform"`` takes the undiscounted one, without the γᵗ, which gives the
            biased update; episodes must then end.

    Example:
        The two updates point opposite ways:

        >>> from rlbias_core.problems import alias
        >>> example = alias.corridor(gamma=0.5)
        >>> [exact_gradient(example.mdp, example.policy, 0.4, w).round(3).item() for w in ("discounted", "uniform")]
        [0.1, -0.1]
    """
    one_of("weighting", weighting, get_args(ExactWeighting))
    table = _table(mdp, policy, theta)
    # Without a discount, these say where an episode never ends.
    if weighting == "uniform" or mdp.gamma == 1:
        mdp.visits(table, 1)
    if mdp.gamma == 1:
        mdp.values(table)
    parameters = as_array("theta", theta)
    field = Field(mdp, policy, parameters.shape, weighting, _device_of(theta))
    return Point(field, parameters).update.reshape(parameters.shape)


def exact_return(mdp: FiniteMDP, policy: TablePolicy, theta: ArrayLike, gamma: float | None = None) -> float:
    """Return the expected return from the MDP's start distribution.

    Args:
        mdp: The MDP.
        policy: Maps θ, as a float64 tensor, to probabilities of shape ``(S, A)``.
        theta: The parameters.
        gamma: The discount; by default the MDP's own.
    """
    table = _table(mdp, policy, theta)
    return float(mdp.start @ mdp.values(table, gamma))


def as_table(mdp: FiniteMDP, policy: nn.Module) -> tuple[TablePolicy, Array]:
    """Return a module as the float64 function of θ that ``exact_gradient`` takes, and its present θ.

    Args:
        mdp: The MDP, whose states the module sees one-hot.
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
def _evaluate(mdp: FiniteMDP, policy: TablePolicy, theta: ArrayLike, device: Device) -> tuple[Tensor, Tensor]:
    """Return θ as a tensor, and the probabilities that are computed from it."""
    if not isinstance(mdp, FiniteMDP):
        raise ValueError(f"mdp must be a FiniteMDP(...), but is a {type(mdp).__name__}.")
    if isinstance(policy, nn.Module):
        raise ValueError("policy must be a function from theta to probabilities. For a module, use as_table.")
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
    return as_array("policy", _evaluate(mdp, policy, theta, _device_of(theta))[1])


def _device_of(theta: ArrayLike) -> Device:
    return with_float64(theta.device) if isinstance(theta, Tensor) else "cpu"


class Field:
    """The exact update as a function of θ, with its sparse equations prepared for thousands of calls.

    The biased update's episodes are cut short at random, after ``mean_limit`` steps on average.
    """

    def __init__(
        self,
        mdp: FiniteMDP,
        policy: TablePolicy,
        shape: tuple[int, ...],
        weighting: ExactWeighting,
        device: Device = "cpu",
        mean_limit: float = np.inf,
    ) -> None:
        self.device = device
        self.mdp = mdp
        self.policy = policy
        self.shape = shape
        self.gamma = min(mdp.gamma, 1 - LEAK)
        self.state_discount = self.gamma if weighting == "discounted" else min(1 - LEAK, 1 - 1 / mean_limit)
        self.scrambler = np.random.default_rng(0).normal(size=mdp.rewards.shape)
        self.start = mdp.start * ~mdp.terminal
        states = len(mdp.start)
        transitions = mdp.transitions * ~mdp.terminal
        self.transitions = scipy.sparse.csr_array(transitions.reshape(-1, states))
        # A link is a pair of states at which I − γP may be nonzero, under any policy.
        sources, targets = np.nonzero(transitions.any(1) | np.eye(states, dtype=bool))
        self._identity = sources == targets
        self._matrix = scipy.sparse.csc_array((np.ones(len(sources)), (targets, sources)))
        links, actions = np.nonzero(transitions[sources, :, targets])
        pairs = np.ravel_multi_index((sources[links], actions), mdp.rewards.shape)
        self._to_links = scipy.sparse.csr_array(
            (transitions[sources[links], actions, targets[links]], (links, pairs)), (len(sources), mdp.rewards.size)
        )

    def factorise(self, probabilities: Array, discount: float) -> "scipy.sparse.linalg.SuperLU":
        """Return the factors of (I − discount × P)ᵀ, where P is the chain of states under a policy."""
        self._matrix.data = self._identity - discount * (self._to_links @ probabilities.ravel())
        return scipy.sparse.linalg.splu(self._matrix)


class Point:
    """A field at one θ. It raises ``ValueError`` where the policy is not valid, or episodes never end.

    Attributes:
        theta: The flat parameters.
        probabilities: The policy, shape ``(S, A)``.
        occupancy: d(s) π(a | s), likewise.
        value: The expected discounted return.
        update: The flat update.
        size: Its largest entry, in magnitude.
    """

    def __init__(self, field: Field, theta: Array) -> None:
        self.field = field
        self.theta = theta.copy()
        self._parameters, self._output = _evaluate(field.mdp, field.policy, theta.reshape(field.shape), field.device)
        self.probabilities = distributions("policy", self._output, field.mdp.rewards.shape)

        self._state_factors = field.factorise(self.probabilities, field.state_discount)
        self._distribution = self._state_factors.solve(field.start)
        if np.abs(self._distribution).sum() > ENDLESS:
            raise ValueError("Episodes all but never end under this policy.")
        self.occupancy = np.abs(self._distribution[:, None]) * self.probabilities

        if field.gamma == field.state_discount:
            self._value_factors = self._state_factors
        else:
            self._value_factors = field.factorise(self.probabilities, field.gamma)
        values = self._value_factors.solve((self.probabilities * field.mdp.rewards).sum(1), trans="T")
        self.value = float(field.start @ values)
        self._action_values = field.mdp.rewards + field.gamma * (field.transitions @ values).reshape(len(values), -1)
        self._advantages = self._action_values - values[:, None]  # unlike q, they keep a saturated update's digits

        self.update = as_array("update", self._weighted_slopes(self._advantages))
        self.size = float(np.abs(self.update).max())

    def size_of_terms(self) -> float:
        """Return about the size that the update would have, if its terms did not cancel."""
        return float(np.abs(self._weighted_slopes(self.field.scrambler * self._action_values)).max())

    @with_gradients
    def jacobian(self) -> Array:
        """Return ∂updateᵢ/∂θⱼ, by the product rule on Σₛ d(s) Σₐ ∇π(a | s) A(s, a)."""
        count = self.theta.size
        coefficients = self._output.new_tensor(self._distribution[:, None] * self._advantages, requires_grad=True)
        update = flat_gradient(self._output, [self._parameters], coefficients, create_graph=True)
        update = update + 0 * self._parameters.flatten()  # so that a policy linear in θ has a curvature, of zero
        rows = torch.eye(count, dtype=update.dtype, device=update.device)
        parts = torch.autograd.grad(
            update, [self._parameters, coefficients], rows, retain_graph=True, is_grads_batched=True
        )
        curvature = parts[0].numpy().reshape(count, count)
        policy_slopes = parts[1].cpu().numpy()  # ∂π(a | s)/∂θᵢ, shape (count, S, A)

        gains = (policy_slopes * self._advantages).sum(2)
        arrivals = (policy_slopes * self._distribution[:, None]).reshape(count, -1) @ self.field.transitions
        value_slopes = self._value_factors.solve(gains.T, trans="T")
        distribution_slopes = self._state_factors.solve(self.field.state_discount * arrivals.T)
        return curvature + self.field.gamma * arrivals @ value_slopes + gains @ distribution_slopes

    @with_gradients
    def _weighted_slopes(self, weights: Array) -> Array:
        """Return Σₛ d(s) Σₐ ∇π(a | s) weights(s, a)."""
        coefficients = self._output.new_tensor(self._distribution[:, None] * weights)
        return flat_gradient(self._output, [self._parameters], coefficients).cpu().numpy()
