import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import softmax

from rlbias_core.mdp import FiniteMDP
from rlbias_core.policy import ascend, exact_gradient
from rlbias_core.policy.exact import Field, Point
from rlbias_core.problems import alias


def random_problem(seed, shared):
    """Return an MDP, its states' features, and the weights that turn those into logits."""
    rng = np.random.default_rng(seed)
    states = rng.integers(4, 9)
    actions = rng.integers(2, 5)
    gamma = rng.choice([0.5, 0.7, 0.9])
    transitions = rng.dirichlet(np.full(states, 0.2), (states, actions)) * rng.uniform(0.8, 0.98, (states, actions, 1))
    mdp = FiniteMDP(transitions, rng.normal(size=(states, actions)), np.eye(states)[0], gamma)
    width = rng.integers(2, 4)
    features = np.eye(width)[rng.integers(width, size=states)] if shared else rng.normal(size=(states, width))
    return mdp, features, rng.normal(size=(width, actions))


def linear(features):
    features = torch.as_tensor(features)
    return lambda theta: (features @ theta).softmax(-1)


def reference_return(mdp, features, theta, visit_discount):
    """Return the value at t = 10⁹ of the flow, written in NumPy and integrated tightly."""
    identity = np.eye(len(features))

    def value_and_update(flat):
        policy = softmax(features @ flat.reshape(theta.shape), axis=1)
        chain = np.einsum("sa,sat->st", policy, mdp.transitions)
        values = np.linalg.solve(identity - mdp.gamma * chain, (policy * mdp.rewards).sum(1))
        visits = np.linalg.solve(identity - visit_discount * chain.T, mdp.start)
        advantages = mdp.rewards + mdp.gamma * mdp.transitions @ values - values[:, None]
        advantages -= (policy * advantages).sum(1, keepdims=True)
        return mdp.start @ values, (features.T @ (visits[:, None] * policy * advantages)).ravel()

    flow = solve_ivp(lambda _, flat: value_and_update(flat)[1], (0, 1e9), theta.ravel(), "LSODA", rtol=1e-9, atol=1e-9)
    assert flow.success
    return value_and_update(flow.y[:, -1])[0]


def bandit(*rewards):
    return FiniteMDP(np.zeros((1, len(rewards), 1)), [rewards], [1], 0.9)


def winning_with(probability):
    """Return a policy for ``bandit(1, 0)``, whose return is ``probability(theta)``."""
    return lambda theta: alias.choices(probability(theta).reshape(1))


@pytest.mark.parametrize(
    ("seed", "shared", "weighting"),
    [(79, False, "uniform"), (66, True, "discounted"), (0, True, "uniform")],
    ids=["a fork in the path", "a plateau until t is millions", "mixed and saturated states"],
)
def test_the_end_is_that_of_a_tight_integration(seed, shared, weighting):
    mdp, features, theta = random_problem(seed, shared)
    end = ascend(mdp, linear(features), theta, weighting)
    expected = reference_return(mdp, features, theta, mdp.gamma if weighting == "discounted" else 1)
    assert end.decided and end.value == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("weighting", ["discounted", "uniform"])
def test_the_prepared_field_is_the_exact_gradient_and_has_its_slopes(weighting):
    mdp, features, theta = random_problem(1, shared=False)

    def gradient(flat):
        return exact_gradient(mdp, linear(features), flat.reshape(theta.shape), weighting).ravel()

    flat = theta.ravel()
    point = Point(Field(mdp, linear(features), theta.shape, weighting), flat)
    columns = [(gradient(flat + nudge) - gradient(flat - nudge)) / 2e-5 for nudge in 1e-5 * np.eye(flat.size)]
    assert_allclose(point.update, gradient(flat), atol=1e-11)
    assert_allclose(point.jacobian(), np.transpose(columns), atol=1e-7)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_a_plateau_is_left_whatever_the_scale_of_the_rewards(scale):
    end = ascend(bandit(scale, 0.9 * scale, 0), lambda logits: logits.softmax(-1), [[-12.0, 0, 0]])
    assert end.settled and end.value / scale == pytest.approx(1, abs=1e-9)


def test_a_start_at_a_fixed_point_stays():
    example = alias.corridor(0.5)
    end = ascend(example.mdp, example.policy, 1 / 3, "uniform", steps=1)
    assert end.settled and end.theta == 1 / 3


def test_a_cycle_is_undecided():
    def probability(theta):
        turn = theta.new_tensor([[0, 1], [-1, 0]])
        turned = theta.detach() + turn @ (theta - theta.detach())  # θ itself, with its gradient at a right angle
        return 1 - turned @ turned

    end = ascend(bandit(1, 0), winning_with(probability), [0.5, 0], steps=100)
    assert not end.decided and np.linalg.norm(end.theta) == pytest.approx(0.5, abs=1e-4)


def test_sliding_along_a_boundary_is_not_convergence():
    policy = winning_with(lambda theta: (theta[1] - 0.3 * theta[0].abs()).sigmoid())
    end = ascend(bandit(1, 0), policy, [0.01, 3])
    assert end.obstacle == "kink" and end.settled and end.value == pytest.approx(1, abs=1e-8)


def test_a_boundary_on_which_no_run_settles_is_undecided():
    policy = winning_with(lambda theta: 0.9 - theta[0].abs() - theta[1] ** 2)
    end = ascend(bandit(1, 0), policy, [0.01, 0.5], steps=150)
    assert end.obstacle == "kink" and not end.decided


def test_an_edge_does_not_end_the_path_of_two_parameters():
    mdp = FiniteMDP(np.zeros((2, 2, 2)), [[1, 0], [1, 0]], [0.5, 0.5], 0.9)
    end = ascend(mdp, alias.choices, [0.9, 0.1])
    assert_allclose(end.theta, [1, 0.2], atol=1e-9)
    assert end.at_edge and not end.decided


def test_float32_features_do_not_stall_the_flow():
    features = torch.ones(1, 1)
    end = ascend(bandit(1, 0), lambda theta: (features @ theta.float()).softmax(-1), np.zeros((1, 2)))
    assert end.settled and end.value == pytest.approx(1, abs=1e-12)


def test_no_step_moves_further_than_max_move():
    end = ascend(bandit(1, 0), lambda logits: logits.softmax(-1), np.zeros((1, 2)), steps=50, max_move=1e-3)
    assert not end.settled and 0.025 < end.theta.max() <= 0.05


def test_an_endless_loop_that_is_never_visited_does_not_matter():
    transitions = np.zeros((2, 2, 2))
    transitions[1, :, 1] = 1
    mdp = FiniteMDP(transitions, [[1, 0], [1, 0]], [1, 0], 0.9)
    end = ascend(mdp, lambda logits: logits.softmax(-1), np.zeros((2, 2)), "uniform")
    assert end.settled
    assert_allclose(end.probabilities, [[1, 0], [0.5, 0.5]], atol=1e-12)
