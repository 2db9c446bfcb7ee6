"""The forecast on agents of Stable-Baselines3 and sb3-contrib, each trained under ``Watch``."""

from importlib import import_module
from typing import Any

import numpy as np
import torch

from rlbias_core._checks import Array
from rlbias_core._torch.devices import Device, pick_device
from rlbias_core.experiments.protocol import Protocol, Settings
from rlbias_core.experiments.zoo_study import CHECK_EVERY, DISCRETE, HELD_OUT, LONGEST, SCHEDULE, of_checks
from rlbias_core.value.update import read

PIXELS = 36  # the least that the Nature CNN takes
WIDE = {"policy_kwargs": {"net_arch": [256, 256]}}
# From RL Baselines3 Zoo 2.9.2. Each of its runs is cut short here, but keeps its schedule of exploration.
CARTPOLE = {"learning_rate": 2.3e-3, "batch_size": 64, "learning_starts": 1000, "target_update_interval": 10}
CARTPOLE |= {"train_freq": 256, "gradient_steps": 128, "exploration_fraction": 0.16, "exploration_final_eps": 0.04}
MOUNTAIN_CAR = {"learning_rate": 4e-3, "batch_size": 128, "buffer_size": 10_000, "learning_starts": 1000, "gamma": 0.98}
MOUNTAIN_CAR |= {"target_update_interval": 600, "train_freq": 16, "gradient_steps": 8}
MOUNTAIN_CAR |= {"exploration_fraction": 0.2, "exploration_final_eps": 0.07}
ACROBOT = {"learning_rate": 6.3e-4, "batch_size": 128, "learning_starts": 0, "target_update_interval": 250}
ACROBOT |= {"train_freq": 4, "gradient_steps": -1, "exploration_fraction": 0.12, "exploration_final_eps": 0.1}
PENDULUM = {"gamma": 0.98, "learning_starts": 10_000, "learning_rate": 1e-3, "action_noise": 0.1}
PUBLISHED: list[tuple[str, str, int, Settings]] = [
    ("DQN", "CartPole-v1", 50_000, CARTPOLE | WIDE),
    ("DQN", "MountainCar-v0", 120_000, MOUNTAIN_CAR | WIDE),
    ("DQN", "Acrobot-v1", 100_000, ACROBOT | WIDE),
    ("QRDQN", "CartPole-v1", 50_000, CARTPOLE | {"policy_kwargs": {"net_arch": [256, 256], "n_quantiles": 10}}),
    ("DDPG", "Pendulum-v1", 20_000, PENDULUM),
    ("TD3", "Pendulum-v1", 20_000, PENDULUM),
    ("SAC", "Pendulum-v1", 20_000, {"learning_rate": 1e-3}),
    ("TQC", "Pendulum-v1", 20_000, {"learning_rate": 1e-3}),
    ("CrossQ", "Pendulum-v1", 20_000, {"policy_delay": 2} | WIDE),
]
# Published settings seldom diverge, so the other agents draw theirs from these.
SHARED = {"learning_rate": (3e-4, 1e-3, 3e-3), "gamma": (0.9, 0.99, 0.99), "n_steps": (1, 1, 1, 3)}
FOR_DQNS = SHARED | {"target_update_interval": (1, 1, 5, 20, 20, 100, 1000, 2500)}
FOR_CRITICS = SHARED | {"tau": (0.005, 0.05, 1.0), "gradient_steps": (1, 8, 32)}


def _picture(state: Array) -> Array:
    """Draw the cart and its pole as they are, and as they were a tenth of a second ago."""
    frames = np.zeros((2, PIXELS, PIXELS), np.uint8)
    heights = np.arange(PIXELS - 6)
    for frame, (place, angle) in zip(frames, (state[::2], state[::2] - 0.1 * state[1::2]), strict=True):
        columns = np.clip(PIXELS * (0.5 + place / 6) + 2 * angle * heights, 2, PIXELS - 3).astype(int)
        frame[PIXELS - 4 - heights, columns] = 255
        frame[-3:, columns[0] - 2 : columns[0] + 3] = 255
    return frames


def _model(settings: Settings, seed: int, device: Device) -> Any:
    import gymnasium
    from stable_baselines3.common.noise import NormalActionNoise

    name = settings["algorithm"]
    rng = np.random.default_rng([seed, *(name + settings["task"]).encode()])
    drawn = {option: each[rng.integers(len(each))] for option, each in settings["drawn"].items()}
    options = {"buffer_size": 50_000} | settings["options"] | drawn
    env = gymnasium.make(settings["task"])
    if settings["kind"] == "images":
        space = gymnasium.spaces.Box(0, 255, (2, PIXELS, PIXELS), np.uint8)
        env = gymnasium.wrappers.TransformObservation(env, _picture, space)
    if "action_noise" in options:
        options["action_noise"] = NormalActionNoise(np.zeros(1), np.full(1, options["action_noise"]))
    library = import_module("sb3_contrib" if name in ("QRDQN", "TQC", "CrossQ") else "stable_baselines3")
    policy = "CnnPolicy" if settings["kind"] == "images" else "MlpPolicy"
    return getattr(library, name)(policy, env, seed=seed, device=pick_device(device), **options)


def _watch_agent(settings: Settings, seed: int, device: Device) -> dict[str, Any]:
    from stable_baselines3.common.callbacks import ConvertCallback

    from rlbias_core.sb3 import Watch, update_of

    model = _model(settings, seed, device)
    sizes = np.full(LONGEST // settings["every"], np.nan, np.float32)
    taken = 0

    def goes_on(*_variables: object) -> bool:
        nonlocal taken
        due = min(model._n_updates, settings["steps"]) // settings["every"]
        if due > taken:  # a burst of gradient steps may pass several
            update = update_of(model, rows=128)
            assert update.known_range is not None
            with torch.no_grad():
                largest = read(update, update.predictions).abs().nan_to_num(np.inf).max()
            sizes[taken:due] = float(largest) / max(map(abs, update.known_range[:2]))
            taken = due
        return model._n_updates < settings["steps"] and not (sizes >= settings["diverged"]).any()

    watch = Watch(every=CHECK_EVERY)
    model.learn(settings["timesteps"], [watch, ConvertCallback(goes_on)])
    facts = {"algorithm": settings["algorithm"], "kind": settings["kind"], "task": settings["task"]}
    return facts | of_checks(watch.forecasts.values()) | {"sizes": sizes}


def _arm(kind: str, algorithm: str, task: str, timesteps: int, options: Settings) -> tuple[str, Settings]:
    is_dqn = algorithm.endswith("DQN")
    drawn = {} if kind == "published" else FOR_DQNS if is_dqn else FOR_CRITICS
    steps = 10_000 if is_dqn and kind != "images" else 5000
    settings = {"kind": kind, "algorithm": algorithm, "task": task, "timesteps": timesteps, "steps": steps}
    return f"{task} {algorithm}, {kind}", SCHEDULE | settings | {"options": options, "drawn": drawn, "held_out": True}


_DQN = {"train_freq": 1, "learning_starts": 500}
_CRITIC = {"batch_size": 64, "learning_starts": 500, "policy_kwargs": {"net_arch": [64, 64]}}
_ARMS = dict(
    [
        *(_arm("published", *each) for each in PUBLISHED),
        *(_arm("varied", "DQN", task, 11_000, _DQN) for task in DISCRETE),
        *(_arm("varied", name, task, 11_000, _CRITIC) for name in ("DDPG", "TD3", "SAC") for task in HELD_OUT[1:]),
        _arm("images", "DQN", "CartPole-v1", 11_000, _DQN),
    ]
)
_SEEDS = {"published": 2, "varied": 8, "images": 16}
ZOO_SB3 = Protocol(
    name="zoo-sb3",
    run=_watch_agent,
    arms=_ARMS,
    seeds={arm: range(64 if arm.endswith(" DQN, varied") else _SEEDS[each["kind"]]) for arm, each in _ARMS.items()},
    summary="The forecast on 322 agents of Stable-Baselines3 and sb3-contrib, watched as they train",
    cost="1 hour",
)
