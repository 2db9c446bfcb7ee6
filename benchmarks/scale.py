"""The time and memory of the other calls, at a usual size and at ten times that."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from harness import footprint, publish
from torch import nn

from rlbias_core.diagnose import diagnose_policy
from rlbias_core.landscape import Grid, solve_landscapes
from rlbias_core.mdp import FiniteMDP, Transitions
from rlbias_core.policy import PolicyConfig, exact_gradient, train_policy_ensemble
from rlbias_core.problems import switching
from rlbias_core.value import TDUpdate, stability

TASK = "Acrobot-v1"


@dataclass(frozen=True)
class Case:
    """Some ``work`` on a size, which counts ``units``. If ``warm``, a first call makes its inputs, and is not timed."""

    name: str
    work: Callable[[int], object]
    usual: int
    units: str
    warm: bool = True


@cache
def sb3_model() -> Any:
    from stable_baselines3 import DQN  # here, so that the other cases' memory does not count it

    return DQN("MlpPolicy", TASK, learning_starts=20_000, seed=0, device="cpu").learn(20_000)


def replay(rows: int) -> tuple[nn.Module, Transitions]:
    """Return a smooth 8–256–256–4 network and random transitions, with rewards that it solves."""
    rng = np.random.default_rng(0)
    q = switching.relu_network((8, 256, 256, 4), 0).double()
    q[1] = q[3] = nn.Tanh()
    states = rng.normal(size=(2, rows, 8))
    actions = rng.integers(4, size=rows)
    now, then = q(torch.tensor(states)).detach().numpy()
    rewards = now[np.arange(rows), actions] - 0.9 * then.max(1)
    return q, Transitions(states[0], actions, rewards, states[1], np.zeros(rows))


def judge_replay(rows: int) -> None:
    stability(*replay(rows), 0.9)


def judge_whole_update(rows: int) -> None:
    q, batch = replay(rows)
    sgd = torch.optim.SGD(q.parameters(), 1e-3, momentum=0.9)
    stability(TDUpdate.q_learning(q, batch, 0.9, deepcopy(q), optimizer=sgd, refresh_every=100))


def read_sb3(rows: int) -> None:
    from rlbias_core.sb3 import update_of

    update_of(sb3_model(), rows)


def train_ppo(steps: int) -> None:
    from stable_baselines3 import PPO

    from rlbias_core.sb3 import DiscountedRolloutBuffer

    PPO("MlpPolicy", TASK, n_steps=steps, rollout_buffer_class=DiscountedRolloutBuffer, device="cpu").learn(steps)


def diagnose_ppo(episodes: int) -> None:
    from stable_baselines3 import PPO

    from rlbias_core.sb3 import policy_of

    diagnose_policy(TASK, policy_of(PPO("MlpPolicy", TASK, seed=0, device="cpu")), episodes=episodes)


def train_policies(seeds: int) -> None:
    train_policy_ensemble(TASK, PolicyConfig(epochs=2, episodes=5), range(seeds), progress=False)


@cache
def random_mdp(states: int) -> FiniteMDP:
    """Each of four actions leads to one of five random states, or ends the episode."""
    rng = np.random.default_rng(0)
    transitions = np.zeros((states, 4, states))
    np.put_along_axis(transitions, rng.integers(states, size=(states, 4, 5)), 0.19, 2)
    return FiniteMDP(transitions, rng.random((states, 4)), np.full(states, 1 / states), 0.9)


def exact_update(states: int) -> None:
    exact_gradient(random_mdp(states), lambda logits: logits.softmax(-1), np.zeros((states, 4)))


def exact_report(states: int) -> None:
    diagnose_policy(random_mdp(states), lambda logits: logits.softmax(-1), np.zeros((states, 4)))


def landscapes(count: int) -> None:
    solve_landscapes(np.negative, Grid([(-1, 1)] * 2, 100), np.geomspace(0.01, 0.1, count), device="cpu")


CASES = [
    Case("`stability` at a solution", judge_replay, 300, "transitions", warm=False),
    Case("The same, with momentum and a target network", judge_whole_update, 100, "transitions", warm=False),
    Case("`Transitions.from_gymnasium`", partial(Transitions.from_gymnasium, TASK), 2000, "steps"),
    Case("`update_of`", read_sb3, 2000, "transitions"),
    Case("`diagnose_policy` on `policy_of`", diagnose_ppo, 10, "episodes"),
    Case("PPO with `DiscountedRolloutBuffer`", train_ppo, 512, "steps"),
    Case("`train_policy_ensemble`, 2 epochs", train_policies, 2, "seeds"),
    Case("`exact_gradient`", exact_update, 300, "states"),
    Case("`diagnose_policy`, exact", exact_report, 20, "states", warm=False),
    Case("`solve_landscapes`", landscapes, 8, "landscapes at 100²"),
]


def main() -> None:
    rows = []
    for case in CASES:
        (usual, _), (large, memory) = (footprint(partial(case.work, k * case.usual), case.warm) for k in (1, 10))
        rows.append([case.name, f"{case.usual:,} {case.units}", f"{usual:.2g} s, {large:.2g} s", f"{memory:.2f} GB"])
    publish("scale", ["Call", "Usual size", "Times", "Memory at 10×"], rows)


if __name__ == "__main__":
    main()
