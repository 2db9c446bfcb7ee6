"""Each fast path really runs where it should, and gives what the plain one gives."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from rlbias_core.diagnose import diagnose_policy
from rlbias_core.policy import PolicyConfig, PolicyNetwork, collect, train_policy, train_policy_ensemble
from rlbias_core.policy import _kernel as kernel
from rlbias_core.policy._kernel import compiled_actor, is_compiled
from rlbias_core.policy._mujoco import BatchSimulator
from rlbias_core.policy.learner import Learner
from rlbias_core.policy.network import Spaces
from rlbias_core.policy.rollouts import GymSimulator, plain_actor

SHORT = PolicyConfig(epochs=2, episodes=2, max_steps=6)


def test_pan_et_als_setting_takes_every_fast_path(spy):
    fast = [spy(kernel, "_take_steps"), spy(kernel, "act"), spy(BatchSimulator, "step")]
    plain = [spy(Learner, "take"), spy(GymSimulator, "step")]
    train_policy("InvertedPendulum-v5", SHORT)
    assert all(fast) and not any(plain)


@pytest.mark.parametrize("discrete", [True, False])
def test_the_compiled_actor_draws_from_the_policys_distribution(discrete):
    policy, n = PolicyNetwork(2, 3, discrete=discrete), 40_000
    nn.init.constant_(policy.log_std, -0.7)
    policy.layers[2].bias.data[:] = torch.tensor([1.0, -1.0, 0.0])
    torch.manual_seed(0)
    moments = []
    for make in (compiled_actor, plain_actor):
        actor = make(policy, Spaces((2,), 3, discrete), n, np.random.default_rng(0))
        actions, _ = actor(np.arange(n, dtype=np.int32), np.ones((n, 2)))
        moments.append([actions.mean(0), actions.std(0)])
    assert_allclose(*moments, atol=0.02)


def hooked():
    policy = PolicyNetwork(4, 2, discrete=True)
    policy.layers[2].register_forward_hook(lambda layer, inputs, logits: logits + torch.tensor([0.0, 30.0]))
    return policy


def overridden():
    policy = PolicyNetwork(4, 2, discrete=True)
    policy.output = lambda x: PolicyNetwork.output(policy, x) + torch.tensor([0.0, 30.0])
    return policy


def rebuilt():
    policy = PolicyNetwork(4, 2, discrete=True)
    policy.layers[1:].requires_grad_(False)
    policy.layers[2].bias[1] = 30
    return policy


@pytest.mark.parametrize("make", [hooked, overridden, rebuilt])
def test_an_altered_network_takes_its_own_forward_pass(make):
    assert is_compiled(PolicyNetwork(4, 2, discrete=True)) and not is_compiled(make())
    assert (collect("CartPole-v1", make(), 5).actions == 1).all()
    with pytest.raises(ValueError, match="unaltered"):
        train_policy("CartPole-v1", SHORT, policy=make(), engine="numba")


def halved_gradient():
    policy = nn.Linear(4, 2).double()
    policy.weight.register_hook(lambda gradient: gradient / 2)
    return policy


@pytest.mark.parametrize("make", [lambda: nn.Linear(4, 2).double(), halved_gradient])
def test_an_ensemble_takes_each_members_own_steps(make):
    _, together = train_policy_ensemble("CartPole-v1", SHORT, [0, 1], policy=make, device="cpu")
    torch.manual_seed(1)
    assert_allclose(together.step_sizes, train_policy("CartPole-v1", SHORT, 1, policy=make()).step_sizes, rtol=1e-8)


def test_a_policy_whose_rows_depend_on_each_other_is_refused():
    with pytest.raises(ValueError, match="depends on the others"):
        diagnose_policy("CartPole-v1", nn.Sequential(nn.Linear(4, 2), nn.Softmax(dim=0)), episodes=10)


def test_a_policy_is_not_refused_for_what_it_makes_of_the_probes_observations():
    class Masked(nn.Linear):
        def forward(self, x):  # the probe's observations, from 0 to 1, forbid both actions
            return super().forward(x).masked_fill(x[:, :1] > 0.1, -torch.inf)

    assert len(collect("CartPole-v1", Masked(4, 2), 2, max_steps=2)) == 4
