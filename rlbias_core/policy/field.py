"""The exact update as an integrator needs it: quick to evaluate, and with its Jacobian."""

import numpy as np
import torch
from scipy.sparse import csc_array, csr_array
from scipy.sparse.linalg import SuperLU, splu

from rlbias_core._checks import Array, as_array
from rlbias_core._torch import flat_gradient, with_gradients
from rlbias_core.mdp import FiniteMDP
from rlbias_core.policy.estimator import Visits
from rlbias_core.policy.exact import TablePolicy, evaluate

LEAK = 1e-14  # a chance of ending at each step, which keeps the equations of unvisited loops solvable
ENDLESS = 1e12  # an episode's mean length, beyond which rounding cannot tell that it ends


class Field:
    """``exact_gradient`` as a function of a flat θ, prepared for thousands of calls.

    It solves sparse equations, and leaves the checking of its arguments to a first call of ``exact_gradient``.
    """

    def __init__(self, mdp: FiniteMDP, policy: TablePolicy, shape: tuple[int, ...], weighting: Visits) -> None:
        self.mdp = mdp
        self.policy = policy
        self.shape = shape
        self.gamma = min(mdp.gamma, 1 - LEAK)
        self.visit_discount = self.gamma if weighting == "discounted" else 1 - LEAK
        self.start = mdp.start * ~mdp.terminal
        states = len(mdp.start)
        transitions = mdp.transitions * ~mdp.terminal
        self.transitions = csr_array(transitions.reshape(-1, states))
        # A link is a pair of states at which I − γP may be nonzero, under any policy.
        self._sources, self._targets = np.nonzero(transitions.any(1) | np.eye(states, dtype=bool))
        self._link_chances = transitions[self._sources, :, self._targets]
        self._matrix = csc_array((np.ones(len(self._sources)), (self._targets, self._sources)))

    def factorise(self, probabilities: Array, discount: float) -> SuperLU:
        """Return the factors of (I − discount × P)ᵀ, where P is the chain of states under a policy."""
        chain = np.einsum("la,la->l", probabilities[self._sources], self._link_chances)
        self._matrix.data = (self._sources == self._targets) - discount * chain
        return splu(self._matrix)


class Point:
    """A field at one θ. It raises ``ValueError`` where the policy is not valid, or episodes never end.

    Attributes:
        theta: The flat parameters.
        probabilities: The policy, shape ``(S, A)``.
        occupancy: The weighted visits to each state and action, likewise.
        value: The expected discounted return.
        update: The flat update.
        size: Its largest entry, in magnitude.
    """

    def __init__(self, field: Field, theta: Array) -> None:
        self.field = field
        self.theta = theta.copy()
        self._parameters, self._output = evaluate(field.mdp, field.policy, theta.reshape(field.shape))
        self.probabilities = as_array("policy", self._output)
        totals = self.probabilities.sum(1, keepdims=True)
        if self.probabilities.min() < 0 or np.abs(totals - 1).max() > 1e-6:
            raise ValueError("policy must hold probabilities, at least 0 and summing to 1.")
        self.probabilities /= totals

        self._visit_factors = field.factorise(self.probabilities, field.visit_discount)
        self._visits = self._visit_factors.solve(field.start)
        if np.abs(self._visits).sum() > ENDLESS:
            raise ValueError("Episodes all but never end under this policy.")
        self.occupancy = np.abs(self._visits[:, None]) * self.probabilities

        if field.gamma == field.visit_discount:
            self._value_factors = self._visit_factors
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
        scrambled = np.random.default_rng(0).normal(size=self._action_values.shape) * self._action_values
        return float(np.abs(self._weighted_slopes(scrambled)).max())

    @with_gradients
    def jacobian(self) -> Array:
        """Return ∂updateᵢ/∂θⱼ, by the product rule on Σₛ d(s) Σₐ ∇π(a | s) A(s, a)."""
        count = self.theta.size
        pull = self._output.new_tensor(self._visits[:, None] * self._advantages, requires_grad=True)
        update = flat_gradient(self._output, [self._parameters], pull, create_graph=True)
        update = update + 0 * self._parameters.flatten()  # so that a policy linear in θ has a curvature, of zero
        rows = torch.eye(count, dtype=update.dtype, device=update.device)
        parts = torch.autograd.grad(update, [self._parameters, pull], rows, retain_graph=True, is_grads_batched=True)
        curvature = parts[0].numpy().reshape(count, count)
        policy_slopes = parts[1].cpu().numpy()  # ∂π(a | s)/∂θᵢ, shape (count, S, A)

        gains = (policy_slopes * self._advantages).sum(2)
        arrivals = (policy_slopes * self._visits[:, None]).reshape(count, -1) @ self.field.transitions
        value_slopes = self._value_factors.solve(gains.T, trans="T")
        visit_slopes = self._visit_factors.solve(self.field.visit_discount * arrivals.T)
        return curvature + self.field.gamma * arrivals @ value_slopes + gains @ visit_slopes

    @with_gradients
    def _weighted_slopes(self, weights: Array) -> Array:
        """Return Σₛ d(s) Σₐ ∇π(a | s) weights(s, a)."""
        pull = self._output.new_tensor(self._visits[:, None] * weights)
        return flat_gradient(self._output, [self._parameters], pull).numpy()
