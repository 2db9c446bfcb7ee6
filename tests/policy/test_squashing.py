"""Policies whose actions no longer tell what was drawn, and distributions that cannot be drawn from."""

from unittest.mock import patch

import gymnasium
import numpy as np
import pytest
import torch
from torch import distributions as d
from torch import nn
from torch.nn.utils import parameters_to_vector

from rlbias_core.policy import PolicyConfig, bias_spread, collect, train_policy, train_policy_ensemble

CONFIG = PolicyConfig(epochs=2, episodes=2, max_steps=30, kl=0.1, reverse_kl=0.1)
FORMS = {
    "plain": lambda mean: d.Normal(mean, 8.0),
    "tanh": lambda mean: d.TransformedDistribution(d.Normal(mean, 8.0), [d.TanhTransform()]),
    "shifted first": lambda mean: d.TransformedDistribution(
        d.Normal(torch.zeros_like(mean), 8.0), [d.AffineTransform(mean, 1.0), d.TanhTransform()]
    ),
}


class Policy(nn.Linear):
    def __init__(self, form):
        torch.manual_seed(0)
        super().__init__(3, 1)
        self.form = form

    def forward(self, x):
        return FORMS[self.form](super().forward(x))


def squashing_pendulum():
    wide = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    return gymnasium.wrappers.TransformAction(gymnasium.make("Pendulum-v1"), np.tanh, wide)


@pytest.mark.parametrize("form", ["tanh", "shifted first"])
def test_a_saturated_policy_trains_as_a_plain_one_does_when_the_environment_squashes(form):
    played = collect("Pendulum-v1", Policy(form), 1)
    assert (np.abs(played.actions) == 1).any() and np.isfinite(bias_spread(Policy(form), played, CONFIG).plain)
    plain = train_policy(squashing_pendulum, CONFIG, policy=Policy("plain"))
    alone = train_policy("Pendulum-v1", CONFIG, policy=Policy(form))
    together, _ = train_policy_ensemble("Pendulum-v1", CONFIG, [0, 1], policy=lambda: Policy(form))
    for run in (alone, together):
        assert run.status == "finished" and run.step_sizes == pytest.approx(plain.step_sizes, rel=1e-2)
        assert torch.allclose(*(parameters_to_vector(each.policy.parameters()) for each in (run, plain)), atol=1e-4)


@pytest.mark.parametrize("logits", [[np.nan, 0], [np.inf, 0], [-np.inf, -np.inf]])
def test_logits_with_no_distribution_never_reach_the_sampler(logits):
    policy = nn.Linear(4, 2)
    policy.bias.data[:] = torch.tensor(logits)
    with patch("torch.multinomial", side_effect=AssertionError), pytest.raises(ValueError, match="cannot be sampled"):
        collect("CartPole-v1", policy, 1)
