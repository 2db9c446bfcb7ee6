"""Each call that takes a network, on three kinds that nothing was tuned for, at a usual size and at ten times that."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from harness import best_times, one_thread, publish
from torch import Tensor, nn

from rlbias_core.diagnose import diagnose_policy, diagnose_q, diagnose_update, forecast
from rlbias_core.mdp import Transitions
from rlbias_core.policy import PolicyConfig, train_policy
from rlbias_core.value import Phase, TDUpdate, stability, train_q, train_q_ensemble, train_update

Work = Callable[[], object]
FULL_BATCH = [Phase("semi", 20, 1e-4)]


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def convolutional() -> list[nn.Module]:
    return [nn.Conv2d(4, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 128), nn.ReLU(), nn.Linear(128, 6)]


def residual() -> list[nn.Module]:
    blocks = [Residual(nn.LayerNorm(64), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 64)) for _ in range(2)]
    return [nn.Linear(6, 64), *blocks, nn.Linear(64, 3)]


@dataclass
class Kind(gymnasium.Env):
    """A kind of network, and a task for it: 20 steps of random observations, in which odd actions pay."""

    layers: Callable[[], list[nn.Module]]
    shape: tuple[int, ...]
    actions: int

    def __post_init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 1, self.shape)
        self.action_space = gymnasium.spaces.Discrete(self.actions)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.random(self.shape, "f"), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.time += 1
        return self.np_random.random(self.shape, "f"), float(action % 2), self.time == 20, False, {}

    def network(self, seed: int = 0) -> nn.Module:
        torch.manual_seed(seed)
        return nn.Sequential(*self.layers())

    def batch(self, size: int) -> Transitions:
        return Transitions.from_gymnasium(self, size)

    def dqn(self, size: int) -> TDUpdate:
        q = self.network()
        adam = torch.optim.Adam(q.parameters(), 1e-4)
        return TDUpdate.q_learning(
            q, self.batch(size), 0.99, deepcopy(q), optimizer=adam, refresh_every=100, batch_size=64
        )


KINDS = {
    "Convolutional": Kind(convolutional, (4, 10, 10), 6),
    "Residual": Kind(residual, (6,), 3),
    "2,000 actions": Kind(lambda: [nn.Linear(6, 64), nn.ReLU(), nn.Linear(64, 2000)], (6,), 2000),
}
# Each makes the work for a kind and a size.
CALLS: dict[tuple[str, int, str], Callable[[Kind, int], Work]] = {
    ("`forecast`", 2000, "transitions"): lambda kind, n: partial(forecast, kind.dqn(n)),
    ("`diagnose_update`", 100, "transitions"): lambda kind, n: partial(diagnose_update, kind.dqn(n)),
    ("`diagnose_q`", 100, "transitions"): lambda kind, n: partial(diagnose_q, kind.network(), kind.batch(n), 0.99),
    ("`stability`", 100, "transitions"): lambda kind, n: partial(stability, kind.network(), kind.batch(n), 0.99),
    ("`train_update`, 500 minibatches", 2000, "transitions"): lambda kind, n: partial(
        train_update, kind.dqn(n), Phase("semi", 500), progress=False
    ),
    ("`train_q`, 20 steps", 300, "transitions"): lambda kind, n: partial(
        train_q, kind.network(), kind.batch(n), 0.99, FULL_BATCH, progress=False
    ),
    ("`train_q_ensemble`, the same for 8", 100, "transitions"): lambda kind, n: partial(
        train_q_ensemble, list(map(kind.network, range(8))), kind.batch(n), 0.99, FULL_BATCH, progress=False
    ),
    ("`diagnose_policy`", 50, "episodes"): lambda kind, n: partial(
        diagnose_policy, partial(deepcopy, kind), kind.network(), episodes=n
    ),
    ("`train_policy`, 2 epochs", 5, "episodes"): lambda kind, n: partial(
        train_policy, partial(deepcopy, kind), PolicyConfig(epochs=2, episodes=n), policy=kind.network(), progress=False
    ),
}


def main() -> None:
    one_thread()
    warnings.simplefilter("ignore", UserWarning)
    rows = []
    for (name, usual, units), make in CALLS.items():
        make(KINDS["Residual"], usual)()  # so that no time includes an import
        times = [best_times([make(kind, usual), make(kind, 10 * usual)], 1) for kind in KINDS.values()]
        rows.append([name, f"{usual:,} {units}", *(f"{small:.2g} s, {large:.2g} s" for small, large in times)])
    publish("networks", ["Call", "Usual size", *KINDS], rows)


if __name__ == "__main__":
    main()
