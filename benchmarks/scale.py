"""The time and memory of the larger calls, at a usual size and at ten times that."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from harness import footprint, publish
from released import replay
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


def judge_replay(rows: int, solved: bool) -> None:
    stability(*replay(rows, solved))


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
    Case("`stability`, by the N × N matrix", partial(judge_replay, solved=True), 300, "rows", warm=False),
    Case("`stability`, matrix-free", partial(judge_replay, solved=False), 300, "rows", warm=False),
    Case("`forecast`", forecast_dqn, 10_000, "rows, of which it samples 512"),
    Case("`diagnose_q`", diagnose_buffer, 10_000, "rows, of which it samples 2,000"),
    Case("`diagnose_update`", diagnose_dqn, 500, "rows, all used"),
    Case("`update_of`", read_sb3, 2000, "rows"),
    Case(f"`train_update`, {STEPS} steps", train_dqn, 2000, "rows"),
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
