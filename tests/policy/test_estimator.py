"""How a sample counts, against literal values and autograd that is written out by hand."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn.utils import parameters_to_vector

from rlbias_core.policy import Episodes, PolicyConfig, collect, sampled_gradients
from rlbias_core.policy.estimator import Estimator
from rlbias_core.policy.learner import Learner


def episodes_of(lengths):
    time = np.concatenate([np.arange(n) for n in lengths])
    return Episodes(
        time[:, None] / 50, np.zeros((len(time), 1)), np.ones(len(time)), time, np.zeros(len(lengths), bool)
    )


def test_the_penalties_are_the_two_kl_divergences():
    old = torch.tensor([0.2, 0.5, 0.3]).log()
    logits = torch.tensor([0.3, -1.0, 0.9], requires_grad=True)
    new = logits.log_softmax(0)
    for name, divergence in (("kl", old.exp() @ (old - new)), ("reverse_kl", new.exp() @ (new - old))):
        gain = Estimator(0.9, **{name: 1}).objective(new, old, torch.zeros(3), old.exp()).sum()
        assert_allclose(torch.autograd.grad(gain + divergence, logits, retain_graph=True)[0], 0, atol=1e-6)


@pytest.mark.parametrize(
    ("weighting", "weights", "chances"),
    [
        ("uniform", [1, 1, 1, 1], [1, 1, 1, 1]),
        ("discounted", [1, 0.5, 0.25, 1], [1, 1, 1, 1]),
        ("rescaled", np.array([16, 8, 4, 16]) / 11, [1, 1, 1, 1]),
        ("sampled", [1, 1, 1, 1], [1, 0.5, 0.25, 1]),
        ("matched", [11 / 16] * 4, [1, 1, 1, 1]),
        ("learned", [1, 0.5, 0.25, 1], [1, 1, 1, 1]),  # the state gives the time away
        ("perturbed", [1, 1, 1, 1], [5, 1, 1, 5]),
    ],
)
def test_weights_and_draws(weighting, weights, chances):
    estimator, episodes = Estimator(0.5, weighting), episodes_of([3, 1])
    assert_array_equal(estimator.advantages(episodes), [1.75, 1.5, 1, 1])
    assert_allclose([estimator.state_weights(episodes), estimator.chances(episodes)], [weights, chances], atol=1e-4)
    order = estimator.draw(episodes_of([3, 1] * 5000), np.random.default_rng(0))
    assert_allclose(np.bincount(order % 4) / len(order), np.divide(chances, sum(chances)), atol=0.01)


@pytest.mark.parametrize(
    ("weighting", "baseline"),
    [
        ("uniform", 21 / 16),
        ("matched", 21 / 16),
        ("discounted", 15 / 11),
        ("rescaled", 15 / 11),
        ("sampled", 15 / 11),
        ("learned", 15 / 11),
        ("perturbed", 65 / 48),
    ],
)
def test_the_baseline_is_the_mean_return_as_the_samples_count(weighting, baseline):
    returns = np.array([1.75, 1.5, 1, 1])
    advantages = Estimator(0.5, weighting, standardize=True).advantages(episodes_of([3, 1]))
    assert_allclose(advantages, (returns - baseline) / returns.std(), atol=1e-4)


def test_learned_weights_average_over_the_times_of_a_state():
    episodes = replace(episodes_of([4] * 5), observations=np.arange(20)[:, None] % 2)
    assert_allclose(Estimator(0.5, "learned").state_weights(episodes)[:2], [0.625, 0.3125], atol=1e-5)


@pytest.fixture
def played():
    torch.manual_seed(0)
    policy = torch.nn.Linear(4, 2).double()
    return policy, collect("CartPole-v1", policy, 2, max_steps=4)


def log_pi(policy, episodes, k):
    return policy(torch.tensor(episodes.observations[k]).double()).log_softmax(0)[int(episodes.actions[k, 0])]


@pytest.mark.parametrize(("weighting", "decay"), [("discounted", 0.5), ("uniform", 1)])
def test_a_sampled_gradient_is_reinforce(played, weighting, decay):
    policy, episodes = played
    total = sum(decay**t * g * log_pi(policy, episodes, 4 + t) for t, g in enumerate([1.875, 1.75, 1.5, 1]))
    expected = parameters_to_vector(torch.autograd.grad(total, [*policy.parameters()]))
    assert_allclose(sampled_gradients(policy, episodes, 0.5, weighting)[1], expected, atol=1e-14)


def test_an_epoch_is_pan_et_als_steps(played):
    policy, episodes = played
    start, by_hand = copy.deepcopy(policy), copy.deepcopy(policy)
    learner = Learner(policy, PolicyConfig(lr=1e-3, gamma=0.5, weighting="discounted", kl=0.3, reverse_kl=0.2))
    learner.update(episodes, 0, np.random.default_rng(0))
    returns = np.array([1.875, 1.75, 1.5, 1] * 2)
    advantages = (returns - (1.875 + 1.75 / 2 + 1.5 / 4 + 1 / 8) / 1.875) / returns.std()
    optimizer = torch.optim.SGD(by_hand.parameters(), 1e-3 * 1000 / 8, maximize=True)
    for k in learner.estimator.draw(episodes, np.random.default_rng(0)):
        new = log_pi(by_hand, episodes, k)
        ratio = (new - log_pi(start, episodes, k).detach()).exp()
        optimizer.zero_grad()
        (0.5 ** (k % 4) * (ratio * advantages[k] + 0.3 * new - 0.2 * ratio * ratio.log())).backward()
        optimizer.step()
    assert (by_hand.bias - start.bias).abs().max() > 0.01
    assert_allclose(learner.theta(), parameters_to_vector(by_hand.parameters()).detach(), atol=1e-7)
