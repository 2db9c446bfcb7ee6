"""The sampled report on a single-file agent: its normalisers, its vector environment and its own rollouts."""

import sys
import tracemalloc
from functools import partial

import cloudpickle
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import vector, wrappers
from numpy.testing import assert_allclose, assert_equal
from torch import nn

from rlbias_core import _checks
from rlbias_core.diagnose import angles, diagnose_policy
from rlbias_core.policy import ActorCritic, Episodes, collect

GAMMA = 0.8
cloudpickle.register_pickle_by_value(sys.modules[__name__])  # a process that is not forked cannot import this module


class Savings(gymnasium.Env):
    """Action 0 pays 60 now, and action 1 pays 100 at the next step. The state is whether that is owed."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.owed = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward, self.owed = 100.0 * self.owed + 60.0 * (action == 0), int(action)
        return np.full(1, self.owed, np.float32), reward, False, False, {}


def savings(limit=3):
    return wrappers.TimeLimit(Savings(), limit)


def agent(scale=1.0, shift=0.0):
    """A fair coin with its exact values, in some units."""
    actor = nn.Linear(1, 2)
    nn.init.zeros_(actor.weight), nn.init.zeros_(actor.bias)
    return ActorCritic(actor, lambda owed: scale * (100 * owed + 70 / (1 - GAMMA)) + shift, GAMMA)


def exact(limit, gamma=GAMMA):
    """Saving gains 0.8 × 100 − 60 at each step, and its logit moves its chance by ¼."""
    return 20 / 4 * sum(gamma**t for t in range(limit))


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (0.01, 0), (30, 0), (0.02, -7)])
def test_a_critic_in_any_units_gives_the_gradient(scale, shift):
    report = diagnose_policy(savings, agent(scale, shift), episodes=2000)
    assert report.unbiased[-1] == pytest.approx(exact(3), rel=0.05)
    assert report.biased[-1] == pytest.approx(exact(3, 1), rel=0.05)


VECTORS = {
    "sync": lambda: vector.SyncVectorEnv([savings] * 3),
    "wrapped": lambda: vector.VectorWrapper(vector.SyncVectorEnv([savings] * 3)),
    "same step": lambda: vector.VectorWrapper(vector.SyncVectorEnv([savings] * 3, autoreset_mode="SameStep")),
    "no autoreset": lambda: vector.VectorWrapper(
        vector.SyncVectorEnv([savings, partial(savings, 2)], autoreset_mode="Disabled")
    ),
}


@pytest.mark.parametrize("kind", VECTORS)
def test_a_vector_environment_plays_whole_episodes(kind):
    played = collect(VECTORS[kind](), agent(), 10)
    last = np.append(played.starts[1:], len(played)) - 1
    assert set(played.time[last]) == ({1, 2} if kind == "no autoreset" else {2}) and len(last) == 10
    assert_equal(played.last_observations, played.actions[last])
    assert_equal(played.rewards, 100 * played.observations[:, 0] + 60 * (played.actions[:, 0] == 0))


def test_a_factory_that_gives_one_vector_each_time_plays_it_as_one():
    same_step = VECTORS["same step"]()
    played = collect(lambda: same_step, agent(), 20)
    assert_equal(played.last_observations, played.actions[played.last_steps])


def test_a_natively_vectorised_task():
    assert diagnose_policy(gymnasium.make_vec("CartPole-v1", 4), nn.Linear(4, 2), episodes=10).mean_return > 7


def normalised():
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(savings()))


LIVE = {
    "single": (normalised, lambda env: [env.return_rms, env.env.obs_rms]),
    "inside a vector": (lambda: vector.SyncVectorEnv([normalised] * 2), lambda env: env.get_attr("obs_rms")),
    "in other processes": (lambda: vector.AsyncVectorEnv([normalised] * 2), lambda env: env.get_attr("obs_rms")),
    "around a vector": (lambda: wrappers.vector.NormalizeObservation(VECTORS["sync"]()), lambda env: [env.obs_rms]),
}


@pytest.mark.parametrize("kind", LIVE)
def test_a_live_normaliser_is_frozen_for_the_episodes_and_then_learns_again(kind):
    make, statistics = LIVE[kind]
    env = make()
    env.action_space.seed(0)

    def train():
        for _ in range(100):
            env.reset()
            env.step(env.action_space.sample())
        return [dict(vars(each)) for each in statistics(env)]

    before = train()
    played = collect(env, agent(), 30)
    assert len(np.unique(played.observations.round(5))) <= 4  # two states, by at most two normalisers
    assert_equal([vars(each) for each in statistics(env)], before)
    assert train()[0]["count"] > before[0]["count"] + 99
    env.close()


def rollouts(steps, count=2, n=300):
    """Play as a single-file PPO does, with episodes of 5 steps, and return the arrays of the last rollout."""
    envs = vector.SyncVectorEnv([partial(savings, 5)] * n)
    rng = np.random.default_rng(0)
    observations, t = envs.reset(seed=0)[0], np.zeros(n)
    rows = []
    for _ in range(count * steps):
        actions = rng.integers(2, size=n)
        reached, rewards, terminated, truncated, _ = envs.step(actions)
        rows.append((observations, actions, rewards, terminated, reached, t))
        observations, t = reached, np.where(terminated | truncated, -1, t + 1)
    return [torch.tensor(np.array(column)) for column in zip(*rows[-steps:], strict=True)]


def test_a_rollout_that_cuts_episodes_in_parts_gives_the_gradient_of_whole_ones():
    arrays = rollouts(steps=26)
    played = Episodes.from_rollout(*(array[:24] for array in arrays))  # from t = 2, for four whole cycles
    assert len(played) == 300 * 20 and len(played.starts) == 300 * 5
    report = diagnose_policy(played, agent(scale=0.01))
    assert report.unbiased[-1] == pytest.approx(exact(5), rel=0.05)
    assert report.biased[-1] == pytest.approx(exact(5, 1), rel=0.05)
    assert report.mean_return == pytest.approx(5 * 30 + 4 * 50, rel=0.02)
    with pytest.raises(ValueError, match="cut short before any time limit.*ActorCritic"):
        diagnose_policy(played, agent().actor, gamma=GAMMA)


def test_times_that_a_rollout_holds_twice_count_once():
    report = diagnose_policy(Episodes.from_rollout(*rollouts(steps=8, count=1, n=1000)), agent())  # 0 to 4, then 0, 1
    assert_allclose(report.visits, 1)
    assert report.biased[-1] == pytest.approx(exact(5, 1), rel=0.1)
    assert report.unbiased[-1] == pytest.approx(exact(5), rel=0.1)
    with pytest.raises(ValueError, match="no step at t = 1"):
        diagnose_policy(Episodes.from_rollout(*rollouts(steps=2, count=2)[:5], np.tile([[4], [0]], 300)), agent())


def test_one_environments_time_never_runs_on_into_the_next():
    time = np.array([[0, 2], [1, 3]])
    played = Episodes.from_rollout(time[..., None], 0 * time, time, time == 3, time[..., None] + 1, time)
    assert played.totals().tolist() == [5, 1] and played.truncated.tolist() == [False, True]
    assert played.last_observations.tolist() == [[4], [2]]
    with pytest.raises(ValueError, match="time runs on past a step that terminated"):
        Episodes.from_rollout(time[..., None], 0 * time, time, time == 2, time[..., None], time)
    with pytest.raises(ValueError, match=r"rewards must have shape \(steps, envs"):
        Episodes.from_rollout(time[..., None], 0 * time, time.ravel(), time == 3, time[..., None], time)


def test_episodes_that_were_collected_give_the_report_that_playing_them_does():
    played = collect(savings, agent(), 50)
    assert diagnose_policy(played, agent()).as_dict() == diagnose_policy(savings, agent(), episodes=50).as_dict()
    with pytest.raises(ValueError, match="last_observations"):
        diagnose_policy(
            Episodes(played.observations, played.actions, played.rewards, played.time, played.truncated), agent()
        )
    with pytest.raises(ValueError, match="starts of at least 10 episodes, but hold 0"):
        diagnose_policy(Episodes.from_rollout(*rollouts(steps=2)), agent())


def test_compact_coordinates_give_the_same_comparison():
    rng = np.random.default_rng(0)
    unbiased = rng.normal(1, 1, (30, 500))
    bias = 1e-6 * rng.normal(rng.normal(size=500), 1, (30, 500))
    small_bias, small = angles.compact(bias, unbiased)
    assert small.shape == (30, 60)
    ours, plain = angles.compare(small + small_bias, small), angles.compare(unbiased + bias, unbiased)
    assert_allclose([*vars(ours[0]).values(), ours[2]], [*vars(plain[0]).values(), plain[2]], rtol=1e-6)


def test_the_memory_is_what_the_limit_counts(monkeypatch):
    policy = nn.Sequential(nn.Linear(1, 20_000), nn.Tanh(), nn.Linear(20_000, 2))
    counted = 16 * 100 * sum(each.numel() for each in policy.parameters())
    tracemalloc.start()
    diagnose_policy(savings, policy, episodes=100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * counted
    monkeypatch.setattr(_checks, "MEMORY", counted - 1)
    with pytest.raises(ValueError, match="two updates' samples would take"):
        diagnose_policy(savings, policy, episodes=100)


def test_a_policy_that_is_all_but_certain_is_reported_on():
    certain = agent()
    certain.actor.bias.data[0] = 20
    assert np.isnan(diagnose_policy(savings, certain, episodes=10).angle.mean)
