import gymnasium
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from rlbias_core.mdp import FiniteMDP
from rlbias_core.policy import ascend, collect, exact_gradient, exact_return, sampled_gradients
from rlbias_core.problems import alias


def softmax(theta):
    return theta.softmax(-1)


def random_mdp(seed, gamma=0.6):
    rng = np.random.default_rng(seed)
    return FiniteMDP(rng.dirichlet(np.ones(4), (3, 2))[..., :3], rng.normal(size=(3, 2)), [0.7, 0.3, 0], gamma)


@pytest.mark.parametrize("seed", range(5))
def test_the_discounted_gradient_is_the_gradient_of_the_return(seed):
    mdp, theta = random_mdp(seed), np.random.default_rng(seed).normal(size=(3, 2))
    steps = 1e-6 * np.eye(6).reshape(6, 3, 2)
    slopes = [(exact_return(mdp, softmax, theta + h) - exact_return(mdp, softmax, theta - h)) / 2e-6 for h in steps]
    assert_allclose(exact_gradient(mdp, softmax, theta).ravel(), slopes, atol=1e-8)
    whole = random_mdp(seed, gamma=1)
    assert_allclose(exact_gradient(whole, softmax, theta, "uniform"), exact_gradient(whole, softmax, theta))


@pytest.mark.parametrize("weighting", ["discounted", "uniform"])
def test_the_sampled_mean_is_the_exact_gradient(weighting):
    torch.manual_seed(0)
    mdp, policy = random_mdp(1), nn.Linear(3, 2, bias=False).double()
    rows = sampled_gradients(policy, collect(mdp, policy, 100_000), mdp.gamma, weighting, groups=100)
    exact = {
        w: exact_gradient(mdp, lambda t: softmax(t.T), policy.weight, w).ravel() for w in ("discounted", "uniform")
    }
    errors = {w: np.abs(rows.mean(0) - g) / (rows.std(0) / 10) for w, g in exact.items()}
    assert errors.pop(weighting).max() < 4 and errors.popitem()[1].max() > 15


@pytest.mark.parametrize(("gamma", "epsilon"), [(0.9, 0.0), (0.5, 0.2), (0.3, 0.1)])
def test_the_alias_gradients_are_equations_15_and_16(gamma, epsilon):
    problem, p = alias.corridor(gamma, epsilon=epsilon), 0.4
    for weighting, late in (("discounted", gamma), ("uniform", 1)):
        assert exact_gradient(problem.mdp, problem.policy, p, weighting) == pytest.approx(
            (1 - p + epsilon) * gamma - late * p
        )
        end = ascend(problem.mdp, problem.policy, p, weighting, max_move=0.02)
        assert end.settled and end.theta == pytest.approx(gamma * (1 + epsilon) / (gamma + late), abs=1e-6)


def test_an_absorbing_state_with_no_reward_is_terminal():
    leaky = random_mdp(2)
    table = np.zeros((4, 2, 4))
    table[:3, :, :3] = leaky.transitions
    table[..., 3] = 1 - table.sum(-1)
    closed = FiniteMDP(table.astype(np.float32), np.vstack([leaky.rewards, [0, 0]]), [0.7, 0.3, 0, 0], 0.6)
    found = exact_gradient(closed, softmax, np.zeros((4, 2)), "uniform")
    assert_allclose(found, np.vstack([exact_gradient(leaky, softmax, np.zeros((3, 2)), "uniform"), [0, 0]]), atol=1e-6)


def test_endless_episodes_are_refused_only_if_they_can_happen():
    table, rewards, theta = np.zeros((2, 2, 2)), [[1, 0], [1, 0]], np.zeros((2, 2))
    table[1, :, 1] = 1
    assert_allclose(
        exact_gradient(FiniteMDP(table, rewards, [1, 0], 0.9), softmax, theta, "uniform"),
        [[0.25, -0.25], [0, 0]],
    )
    trapped = FiniteMDP(table, rewards, [0.5, 0.5], 0.9)
    assert exact_gradient(trapped, softmax, theta)[1, 0] == pytest.approx(1.25)
    with pytest.raises(ValueError, match="never end from state 1"):
        exact_gradient(trapped, softmax, theta, "uniform")


def test_a_policy_with_float32_features_works():
    features, theta = torch.eye(3), np.ones((3, 2))
    found = exact_gradient(random_mdp(0), lambda t: softmax(features @ t), theta)
    assert_allclose(found, exact_gradient(random_mdp(0), softmax, theta), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: exact_gradient(random_mdp(0), lambda t: t + 1, np.ones((3, 2))),
            "policy must hold probabilities",
        ),
        (lambda: exact_gradient(random_mdp(0), softmax, np.ones(2)), r"shape \(3, 2\)"),
        (
            lambda: exact_gradient(random_mdp(0), lambda t: softmax(t).detach(), np.ones((3, 2))),
            "torch operations",
        ),
        (lambda: exact_gradient(random_mdp(0), softmax, np.ones((3, 2)), "biased"), "weighting must"),
        (lambda: FiniteMDP(np.ones((2, 1, 2)), np.ones((2, 1)), [1, 0], 0.9), r"row \[0, 0\] has sum 2"),
        (lambda: FiniteMDP(np.zeros((2, 1, 2)), np.ones(2), [1, 0], 0.9), "rewards must have shape"),
        (lambda: FiniteMDP(np.zeros((2, 1, 2)), np.ones((2, 1)), [1, 1], 0.9), "start must"),
        (lambda: FiniteMDP(np.zeros((1, 2, 2)), np.ones((1, 2)), [1], 0.9), r"\(S, A, S\)"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_ascent_settles_at_a_non_differentiable_point():
    example = alias.corridor(0.5, 3, 0.4)
    end = ascend(example.mdp, example.policy, 0.9, "uniform")
    assert end.settled and end.theta == pytest.approx(0.4)


def test_ascent_settles_where_some_states_randomise_and_others_saturate():
    lake = FiniteMDP.from_gymnasium(lambda: gymnasium.make("FrozenLake-v1", is_slippery=False))
    end = ascend(lake, lambda logits: logits[np.arange(16) % 4].softmax(-1), np.zeros((4, 4)))
    assert end.settled and end.value == pytest.approx(0.2637, abs=1e-4)
