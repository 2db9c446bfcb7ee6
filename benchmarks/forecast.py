"""What a forecast costs, in training steps, and what Watch adds to a run of Stable-Baselines3."""

import time
from collections.abc import Callable
from functools import partial

import gymnasium
import numpy as np
import torch
from harness import Ratio, best_times, one_thread, publish
from stable_baselines3 import DQN, SAC
from torch import nn

from rlbias_core.diagnose import diagnose_update, forecast
from rlbias_core.mdp import Transitions
from rlbias_core.sb3 import Watch, update_of
from rlbias_core.value import TDUpdate

STEPS = 500
BATCH = 64
ROWS = 100_000


def loop_row(width: int) -> list[object]:
    torch.manual_seed(0)
    q = nn.Sequential(nn.Linear(8, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 4))
    states, next_states = torch.randn(2, ROWS, 8)
    actions, rewards = torch.randint(4, (ROWS, 1)), torch.randn(ROWS)
    batch = Transitions(states, actions, rewards, next_states, torch.zeros(ROWS))
    optimizer = torch.optim.Adam(q.parameters(), 1e-4)
    update = TDUpdate.q_learning(q, batch, 0.99, optimizer=optimizer, batch_size=BATCH)

    def train() -> None:
        for rows in torch.randint(ROWS, (STEPS, BATCH)):
            with torch.no_grad():
                targets = rewards[rows] + 0.99 * q(next_states[rows]).amax(1)
            optimizer.zero_grad()
            nn.functional.mse_loss(q(states[rows]).gather(1, actions[rows])[:, 0], targets).backward()
            optimizer.step()

    return row(f"`forecast`, {width} × {width}", partial(forecast, update), train, 3)


def row(
    name: str, ours: Callable[[], object], train: Callable[[], object], repeats: int, target: float = 1
) -> list[object]:
    taken, training = best_times([ours, train], repeats)
    return [name, f"{taken:.2f} s", f"{STEPS} steps: {training:.2f} s", Ratio(taken / training, target)]


def model_row(name: str, model: DQN | SAC, call: Callable[[TDUpdate], object], target: float = 1) -> list[object]:
    model.learn(300)
    return row(name, lambda: call(update_of(model)), partial(model.train, STEPS, model.batch_size), 2, target)


def nature_dqn() -> DQN:
    space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8, seed=0)
    env = gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), lambda _: space.sample(), space)
    return DQN("CnnPolicy", env, buffer_size=1000, seed=0, device="cpu")


class TimedWatch(Watch):
    """Times all of its own calls, since two separate runs differ by more than it costs."""

    seconds = 0.0

    def on_step(self) -> bool:
        start = time.perf_counter()
        result = super().on_step()
        self.seconds += time.perf_counter() - start
        return result


def watch_row(model: DQN | SAC, steps: int) -> list[object]:
    watch = TimedWatch()
    (total,) = best_times([partial(model.learn, steps, watch)], 1)
    training = total - watch.seconds
    name = f"`Watch`, {type(model).__name__} for {steps:,} steps ({len(watch.forecasts)} checks)"
    return [name, f"{watch.seconds:.2f} s", f"the run: {training:.0f} s", Ratio(watch.seconds / training, 0.05)]


if __name__ == "__main__":
    one_thread()
    rows = [
        loop_row(64),
        loop_row(256),
        model_row("`forecast`, DQN", DQN("MlpPolicy", "CartPole-v1", seed=0, device="cpu"), forecast),
        model_row("`forecast`, SAC", SAC("MlpPolicy", "Pendulum-v1", seed=0, device="cpu"), forecast),
        model_row("`forecast`, Nature CNN", nature_dqn(), forecast),
        model_row("`diagnose_update`, Nature CNN", nature_dqn(), diagnose_update, target=5),
        watch_row(DQN("MlpPolicy", "CartPole-v1", seed=0, device="cpu"), 100_000),
    ]
    publish("forecast", ["Work", "Time", "Baseline", "Ratio"], rows)
