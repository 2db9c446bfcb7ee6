import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn.utils import parameters_to_vector

from rlbias_core.policy import (
    Episodes,
    PolicyConfig,
    PolicyNetwork,
    bias_spread,
    collect,
    final_return,
    relative_spread,
    train_policy,
)
from rlbias_core.policy import _kernel as kernel
from rlbias_core.policy.learner import Learner, learner_for
from rlbias_core.policy.training import Log
from rlbias_core.problems import alias, control


def theta(policy):
    return parameters_to_vector(policy.parameters()).detach().numpy()


def episodes_of(lengths, rewards=1.0):
    time = np.concatenate([np.arange(n) for n in lengths])
    return Episodes(
        time[:, None] / 50,
        np.zeros((len(time), 1)),
        np.full(len(time), rewards),
        time,
        np.zeros(len(lengths), bool),
    )


@pytest.mark.parametrize("penalty", [{}, {"kl": 0.3}, {"reverse_kl": 0.3}])
@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "rmsprop", "adam"])
@pytest.mark.parametrize("env", ["Hopper-v5", "CartPole-v1"])
def test_the_kernel_matches_torch(env, optimizer, penalty, spy):
    compiled, plain = spy(kernel, "_take_steps"), spy(Learner, "take")
    config = PolicyConfig(3, 2, 8, 2e-5, 0.5, 2, 0.8, "discounted", optimizer, **penalty)
    fast, slow = (train_policy(env, config, 1, engine=engine, checkpoints=[0]) for engine in ("numba", "torch"))
    assert len(compiled) == len(plain) == 3
    assert np.abs(theta(fast.policy) - theta(fast.checkpoints[0])).max() > 1e-3
    assert_allclose(theta(fast.policy), theta(slow.policy), atol=1e-10, rtol=0)
    assert_allclose(fast.step_sizes, slow.step_sizes, rtol=1e-6)


def test_the_rate_follows_table_1():
    assert [control.config().rate(epoch, 500) for epoch in (0, 29, 30, 60)] == pytest.approx(
        [6e-4, 6e-4, 4.8e-4, 3.84e-4]
    )


@pytest.mark.parametrize(("weighting", "expected"), [("uniform", 1 / 3), ("discounted", 1 / 2), ("matched", 1 / 3)])
def test_training_finds_each_fixed_point_of_the_alias_example(weighting, expected):
    blind = PolicyNetwork(2, 2, discrete=True)
    blind.layers[0].weight.data.zero_()
    blind.layers[0].bias.data.fill_(-1)  # no unit ever fires, so the states are one
    config = PolicyConfig(250, 500, None, 4e-4, 0.7, 50, 0.5, weighting, standardize=False)
    policy = train_policy(alias.corridor(0.5).mdp, config, policy=blind).policy
    assert policy(torch.eye(2)).probs[0, 0].item() == pytest.approx(expected, abs=0.03)


def test_the_same_seed_gives_the_same_run_and_leaves_global_state_alone():
    config, before = control.config(epochs=12, optimizer="rmsprop", kl=0.3), torch.get_rng_state()
    first, again, other = (train_policy(control.PENDULUM, config, seed, checkpoints=[12]) for seed in (3, 3, 4))
    assert_array_equal(theta(first.checkpoints[12]), theta(again.policy))
    assert not np.array_equal(first.returns, other.returns) and torch.equal(before, torch.get_rng_state())
    assert first.returns[-1] > 3 * first.returns[0] and first.status == "finished"
    assert_allclose(first.steps[0], 10 * (first.returns[0] + 1))  # v5 does not pay the last step


@pytest.mark.parametrize("engine", ["numba", "torch"])
def test_an_overflow_is_recorded_and_scored(engine):
    run = train_policy(control.PENDULUM, control.config(epochs=20, lr=1e6, kl=0.3), engine=engine)
    assert run.status == "non-finite" and np.isnan(run.returns[-1]) and run.steps[-1] == 0
    assert np.isfinite(theta(run.policy)).all() and final_return(run.returns) == np.nanmin(run.returns)


@pytest.mark.parametrize(("last", "status"), [(100, "finished"), (30, "finished"), (12, "collapsed"), (2, "collapsed")])
def test_a_collapse_is_recorded(last, status):
    log = Log(PolicyConfig(epochs=21))
    for length in [10] + [100] * 10 + [last] * 10:
        log.add(episodes_of([length - 1, length + 1]), 0.1)
    assert log.finish(None, {}).status == status


def test_the_spread_is_the_eard_between_probes_that_share_their_samples():
    policy, config = PolicyNetwork(4, 1), control.config(gamma=0.8)
    episodes, start = collect(control.PENDULUM, policy, 10), theta(policy)
    logs = []
    for weighting in ("discounted", "uniform"):
        student = learner_for(copy.deepcopy(policy), replace(config, weighting=weighting))
        student.update(episodes, 0, np.random.default_rng([0, 0, 2]))
        logs.append(student.log_probabilities(episodes))
    assert bias_spread(policy, episodes, config).plain == pytest.approx(np.abs(np.exp(logs[0] - logs[1]) - 1).mean())
    unbiased = bias_spread(policy, episodes, replace(config, gamma=1))
    assert unbiased.plain == unbiased.corrected == 0 < unbiased.noise
    assert_array_equal(start, theta(policy))
    assert_allclose(relative_spread([1, np.inf, 0], [3, 1, 0]), [-0.5, 1, 0])


@pytest.mark.parametrize(
    "change",
    [
        {"epochs": 0},
        {"lr": -1},
        {"gamma": 1.1},
        {"weighting": "biased"},
        {"optimizer": "SGD"},
        {"kl": -1},
        {"max_steps": 2.5},
    ],
)
def test_bad_settings_are_named(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        PolicyConfig(**change)
