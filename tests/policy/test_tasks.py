import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

from rlbias_core.policy import PolicyNetwork, collect
from rlbias_core.policy._mujoco import TASKS, BatchSimulator
from rlbias_core.problems import control


@pytest.mark.parametrize("name", control.TASKS)
def test_starts_are_drawn_as_gymnasium_draws_them(name):
    env, ours = gymnasium.make(name), BatchSimulator(name, 1)
    assert ours.limit == env.spec.max_episode_steps
    for seed in range(20):
        assert_allclose(ours.reset(1, np.random.default_rng(seed))[0], env.reset(seed=seed)[0], atol=1e-15)


@pytest.mark.parametrize("name", control.TASKS)
def test_a_batch_matches_gymnasium_step_for_step(name):
    ours, envs, rng = (
        BatchSimulator(name, 4),
        [gymnasium.make(name) for _ in range(4)],
        np.random.default_rng(0),
    )
    endings = 0
    for _ in range(3):
        ours.reset(4, rng)
        for i, env in enumerate(envs):
            env.reset()
            env.unwrapped.set_state(ours.batch.qpos[i], ours.batch.qvel[i])
        live = np.arange(4, dtype=np.int32)
        for _ in range(120):
            actions = 2 * rng.normal(size=(len(live), ours.spaces.actions))  # often out of bounds
            seen, rewards, outcomes = ours.step(live, actions)
            for k, i in enumerate(live):
                space = envs[i].action_space
                observation, reward, ended, *_ = envs[i].step(actions[k].clip(space.low, space.high))
                assert_allclose([*seen[k], rewards[k]], [*observation, reward], atol=1e-12, rtol=0)
                assert outcomes[k] == ended
            live, endings = live[outcomes == 0], endings + outcomes.sum()
            if not len(live):
                break
    assert endings == (0 if name in ("Reacher-v5", "Swimmer-v5") else 12)


def test_actions_are_kept_unclipped_and_the_own_limit_applies():
    episodes = collect("Reacher-v5", PolicyNetwork(TASKS["Reacher-v5"].observations, 2), 3, max_steps=200)
    assert len(episodes) == 150 and episodes.truncated.all() and np.abs(episodes.actions).max() > 2
    assert episodes.rewards.min() > -2.5  # the cost of effort is that of the clipped action
