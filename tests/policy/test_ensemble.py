from dataclasses import replace

import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn.utils import parameters_to_vector

from rlbias_core.policy import PolicyConfig, train_policy, train_policy_ensemble

BASE = PolicyConfig(epochs=3, episodes=3, max_steps=15, lr=1e-4, lr_decay=0.5, decay_every=2)
ARMS = [
    BASE,
    replace(BASE, optimizer="momentum", weighting="discounted", lr=1e-5),
    replace(BASE, optimizer="rmsprop", kl=0.3, weighting="sampled"),
    replace(BASE, optimizer="adam", reverse_kl=0.3),
]


def assert_same(run, alone):
    assert run.status == alone.status
    for name in ("returns", "steps", "step_sizes"):
        assert_allclose(getattr(run, name), getattr(alone, name), rtol=1e-6)
    assert_allclose(*(parameters_to_vector(each.policy.parameters()).detach() for each in (run, alone)), atol=1e-7)


@pytest.mark.parametrize("env", ["InvertedPendulum-v5", "CartPole-v1"])
def test_each_member_is_the_run_that_it_would_be_alone(env):
    for seed, run in zip(range(4), train_policy_ensemble(env, ARMS, range(4), device="cpu"), strict=True):
        assert_same(run, train_policy(env, ARMS[seed], seed))


def test_a_users_policy():
    def make():
        return torch.nn.Linear(4, 2).double()

    runs = train_policy_ensemble("CartPole-v1", ARMS[2], [0, 1], policy=make, device="cpu")
    for seed, run in zip([0, 1], runs, strict=True):
        torch.manual_seed(seed)
        assert_same(run, train_policy("CartPole-v1", ARMS[2], seed, policy=make()))


def test_an_overflow_stays_with_its_member():
    lost, kept = train_policy_ensemble("InvertedPendulum-v5", [replace(BASE, lr=1e200), BASE], 0, device="cpu")
    assert lost.status == "non-finite" and parameters_to_vector(lost.policy.parameters()).isfinite().all()
    assert_same(kept, train_policy("InvertedPendulum-v5", BASE))


def test_members_that_cannot_be_told_apart_are_refused():
    shared = torch.nn.Linear(4, 2)
    with pytest.raises(ValueError, match="share parameters"):
        train_policy_ensemble("CartPole-v1", BASE, [0, 1], policy=lambda: shared)
    with pytest.raises(ValueError, match="one common length"):
        train_policy_ensemble("CartPole-v1", ARMS, [0, 1])
