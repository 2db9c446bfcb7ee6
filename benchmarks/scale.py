"""The time and memory of the larger calls, at a usual size and at ten times that."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from harness import footprint, publish
from torch import nn

from rlbias_core.diagnose import diagnose_policy, diagnose_q, diagnose_update, forecast
from rlbias_core.mdp import Transitions
from rlbias_core.problems import switching
from rlbias_core.value import Phase, TDUpdate, stability, train_update

STEPS = 100


@dataclass(frozen=True)
class Case:
    """Some ``work`` on a size, which counts ``units``. If ``warm``, a first call makes its inputs, and is not timed."""

    name: str
    work: Callable[[int], object]
    usual: int
    units: str
    warm: bool = True


@cache
def random_play(rows: int) -> Transitions:
    return Transitions.from_gymnasium("CartPole-v1", rows)


def network() -> nn.Module:
    return switching.relu_network((4, 64, 64, 2), 0)


@cache
def dqn_update(rows: int) -> TDUpdate:
    """Return Q-learning as a DQN does it: with a target network, the Huber loss and Adam, which has taken a step."""
    q = network()
    optimizer = torch.optim.Adam(q.parameters(), 1e-3)
    huber = nn.HuberLoss(reduction="none")
    update = TDUpdate.q_learning(q, random_play(rows), 0.99, lagged=network(), loss=huber, optimizer=optimizer)
    update.take(slice(64)).objective().backward()
    optimizer.step()
    return update


@cache
def sb3_model() -> Any:
    from stable_baselines3 import DQN  # here, so that the other cases' memory does not count it

    return DQN("MlpPolicy", "CartPole-v1", learning_starts=20_000, seed=0, device="cpu").learn(20_000)


def replay(rows: int, solved: bool) -> tuple[nn.Module, Transitions]:
    """Return a smooth 8–256–256–4 network and random transitions, with rewards that it solves or not."""
    rng = np.random.default_rng(0)
    q = switching.relu_network((8, 256, 256, 4), 0).double()
    q[1] = q[3] = nn.Tanh()
    states = rng.normal(size=(2, rows, 8))
    actions = rng.integers(4, size=rows)
    now, then = q(torch.tensor(states)).detach().numpy()
    rewards = now[np.arange(rows), actions] - 0.9 * then.max(1) if solved else rng.normal(size=rows)
    return q, Transitions(states[0], actions, rewards, states[1], np.zeros(rows))


def judge_replay(rows: int, solved: bool) -> None:
    stability(*replay(rows, solved), 0.9)


def judge_whole_update(rows: int) -> None:
    q, batch = replay(rows, solved=True)
    sgd = torch.optim.SGD(q.parameters(), 1e-3, momentum=0.9)
    stability(TDUpdate.q_learning(q, batch, 0.9, deepcopy(q), optimizer=sgd, refresh_every=100))


def forecast_dqn(rows: int) -> None:
    forecast(dqn_update(rows))


def diagnose_buffer(rows: int) -> None:
    diagnose_q(network(), random_play(rows), 0.99)


def diagnose_dqn(rows: int) -> None:
    diagnose_update(dqn_update(rows), max_rows=rows)


def read_sb3(rows: int) -> None:
    from rlbias_core.sb3 import update_of

    update_of(sb3_model(), rows)


def train_dqn(rows: int) -> None:
    train_update(dqn_update(rows), [Phase("semi", STEPS)], progress=False)


def diagnose_episodes(episodes: int) -> None:
    diagnose_policy("CartPole-v1", network(), gamma=0.99, episodes=episodes)


CASES = [
    Case("`stability`, by the NTK", partial(judge_replay, solved=True), 300, "transitions", warm=False),
    Case("The same, with momentum and a target network", judge_whole_update, 100, "transitions", warm=False),
    Case("`stability`, matrix-free", partial(judge_replay, solved=False), 300, "transitions", warm=False),
    Case("`forecast`", forecast_dqn, 10_000, "transitions"),
    Case("`diagnose_q`", diagnose_buffer, 10_000, "transitions, of which it samples 2,000"),
    Case("`diagnose_update`", diagnose_dqn, 500, "transitions, all used"),
    Case("`update_of`", read_sb3, 2000, "transitions"),
    Case(f"`train_update`, {STEPS} steps", train_dqn, 2000, "transitions"),
    Case("`diagnose_policy`", diagnose_episodes, 200, "episodes"),
]


def main() -> None:
    rows = []
    for case in CASES:
        row = [case.name, f"{case.usual:,} {case.units}"]
        for size in (case.usual, 10 * case.usual):
            seconds, memory = footprint(partial(case.work, size), case.warm)
            row += [f"{seconds:.2g} s", f"{memory:.2f} GB"]
        rows.append(row)
    publish("scale", ["Call", "Usual size", "Time", "Peak memory", "Time at 10×", "Peak memory at 10×"], rows)


if __name__ == "__main__":
    main()
