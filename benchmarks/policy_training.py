"""Whole ``train_policy`` runs against bare physics, and against Gymnasium with eager torch."""

import time
from functools import partial

import gymnasium
import mujoco
import numpy as np
import torch
from harness import Ratio, best_times, one_thread, publish

from rlbias_core.policy import Episodes, PolicyConfig, PolicyNetwork, train_policy
from rlbias_core.problems import control

EPOCHS = 20


def bare_physics(task: str, played: list[Episodes]) -> float:
    """Return the seconds a step of ``mj_step`` alone takes, on Gymnasium's model and a run's own actions."""
    env = gymnasium.make(task).unwrapped
    seconds = 0.0
    for episodes in played:
        for actions in np.split(episodes.actions, np.flatnonzero(episodes.time == 0)[1:]):
            env.reset(seed=len(actions))
            model = env.model
            data = env.data
            skip = env.frame_skip
            ctrl = env.data.ctrl
            start = time.perf_counter()
            for action in actions:
                ctrl[:] = action
                mujoco.mj_step(model, data, skip)
            seconds += time.perf_counter() - start
    return seconds / sum(map(len, played))


def eager(task: str, config: PolicyConfig) -> float:
    """Return the seconds a step takes in the usual program: one environment, and torch for everything else."""
    env = gymnasium.make(task, max_episode_steps=config.max_steps)
    policy = PolicyNetwork(env.observation_space.shape[0], env.action_space.shape[0])
    optimizer = torch.optim.RMSprop(policy.parameters(), config.lr)
    samples = []
    start = time.perf_counter()
    while len(samples) < 500:
        observation = env.reset(seed=len(samples))[0]
        done = False
        while not done:
            with torch.no_grad():
                state = torch.from_numpy(observation)[None]
                action = (normal := policy(state)).sample()
                old = normal.log_prob(action).sum()
            observation, reward, ended, cut, _ = env.step(action[0].numpy())
            samples.append((state, action, old, reward))
            done = ended or cut
    for state, action, old, reward in samples:
        log_pi = policy(state).log_prob(action).sum()
        optimizer.zero_grad()
        (-(log_pi - old).exp() * reward - config.kl * log_pi).backward()
        optimizer.step()
    return (time.perf_counter() - start) / len(samples)


def row(task: str) -> list[object]:
    config = control.config(task, epochs=EPOCHS, optimizer="rmsprop", kl=control.KL)
    played = []
    steps = train_policy(task, config, watch=lambda *given: played.append(given[2]), progress=False).steps.sum()
    train = partial(train_policy, task, config, progress=False)
    rounds = [(best_times([train], 1)[0] / steps, bare_physics(task, played), eager(task, config)) for _ in range(8)]
    ours, bare, usual = np.min(rounds, axis=0)
    return [task, f"{ours * 1e6:.0f} µs", Ratio(ours / bare, 1.5), Ratio(ours / usual, 0.1), f"{bare / usual:.2g}×"]


def main() -> None:
    one_thread()
    header = [
        "Task",
        "A step of `train_policy`",
        "Against `mj_step`",
        "Against Gymnasium and torch",
        "`mj_step` against the same",
    ]
    publish("policy_training", header, [row(task) for task in control.TASKS])


if __name__ == "__main__":
    main()
