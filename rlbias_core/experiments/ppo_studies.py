"""Stable-Baselines3's PPO with and without γᵗ. That package is imported only when a run starts."""

from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from rlbias_core import views
from rlbias_core._checks import Array
from rlbias_core._torch.devices import Device, pick_device
from rlbias_core.diagnose import diagnose_policy
from rlbias_core.experiments.protocol import Protocol, Settings
from rlbias_core.policy import collect
from rlbias_core.problems import forager

WEIGHTINGS = {"plain": None, "γᵗ-weighted": "discounted", "step-matched": "shuffled"}


def _agent(env: Callable[[], gymnasium.Env], settings: Settings, seed: int, device: Device) -> Any:
    from rlbias_core.sb3 import DiscountedRolloutBuffer  # isort: skip  # first, for its message if the extra is missing
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecEnv, VecNormalize

    envs: VecEnv = make_vec_env(env, settings["n_envs"])
    if settings["normalize"]:
        envs = VecNormalize(envs, gamma=settings["ppo"]["gamma"])
    options = dict(settings["ppo"])
    if settings["weighting"] is not None:
        options["rollout_buffer_class"] = DiscountedRolloutBuffer
        options["rollout_buffer_kwargs"] = {"weighting": settings["weighting"]}
    # Environment k gets the model's seed plus k, so seeds that are next to each other would share their starts.
    return PPO("MlpPolicy", envs, seed=seed * settings["n_envs"], device=pick_device(device), **options)


def _on_a_task(settings: Settings, seed: int, device: Device) -> dict[str, Array]:
    from rlbias_core.sb3 import policy_of

    model = _agent(partial(gymnasium.make, settings["task"]), settings, seed, device)
    discounted = []
    undiscounted = []
    for _ in range(settings["looks"]):
        model.learn(settings["every"], reset_num_timesteps=False)
        played = collect(settings["task"], policy_of(model), settings["episodes"], seed=seed)
        discounted.append(played.totals(model.gamma).mean())
        undiscounted.append(played.totals().mean())
    return {"discounted": np.array(discounted), "undiscounted": np.array(undiscounted)}


def _on_the_dial(settings: Settings, seed: int, device: Device) -> dict[str, Array]:
    from rlbias_core.sb3 import policy_of

    make = partial(forager.Forager, settings["blur"])
    model = _agent(make, settings, seed, device)
    policy = policy_of(model)
    gains_lost = []
    obstacles = []
    for steps in settings["looks"]:
        model.learn(steps - model.num_timesteps, reset_num_timesteps=False)
        if settings["weighting"] is None:
            report = diagnose_policy(make, policy, seed=seed)
            gains_lost.append(astuple(report.gain_lost))
            obstacles.append(report.obstacle)
    results = {
        "discounted": np.array(make().policy_return(policy)),
        "undiscounted": np.array(make().policy_return(policy, gamma=1)),
        "meadow": forager.meadow_chances(policy, np.linspace(*settings["readings"])).astype(np.float32),
    }
    if settings["weighting"] is None:
        results |= {"gain_lost": np.array(gains_lost), "obstacle": np.array(obstacles, dtype="U10")}
    return results


_ON_THE_DIAL = {
    "ppo": {"gamma": forager.GAMMA, "n_steps": 40, "batch_size": 320, "learning_rate": 1e-3},
    "n_envs": 16,
    "normalize": False,
    "looks": [0, 3200, 16_000],
    "readings": [-3, 3, 61],
}
PPO_DIAL = Protocol(
    name="ppo-dial",
    run=_on_the_dial,
    arms={
        f"blur {blur:g} {name}": {"blur": blur, "weighting": weighting} | _ON_THE_DIAL
        for blur in (0, 0.25, 0.5, 0.75, 1)
        for name, weighting in WEIGHTINGS.items()
    },
    seeds=range(10),
    draw=lambda study: {"returns": views.ppo_dial(study)},
    summary="PPO as it is, with γᵗ and with a matched control, as state aliasing goes from harmless to costly",
    cost="4 minutes",
)

_ON_TASKS = {
    "ppo": {"gamma": 0.99, "n_steps": 128, "batch_size": 256, "learning_rate": 1e-3},
    "n_envs": 16,
    "normalize": True,
    "looks": 4,
    "episodes": 16,
}
_STEPS_BETWEEN_CHECKS = {"CartPole-v1": 8192, "Acrobot-v1": 10_240, "Hopper-v5": 18_432}
PPO_TASKS = Protocol(
    name="ppo-tasks",
    run=_on_a_task,
    arms={
        f"{task} {name}": {"task": task, "weighting": weighting, "every": every} | _ON_TASKS
        for task, every in _STEPS_BETWEEN_CHECKS.items()
        for name, weighting in WEIGHTINGS.items()
    },
    seeds=range(20),
    draw=lambda study: {"returns": views.ppo_tasks(study)},
    summary="PPO as it is, with γᵗ and with a matched control, on three standard tasks",
    cost="20 minutes",
)
