"""Each fast path against the code that would run without it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from unittest.mock import patch

import numpy as np
from harness import Ratio, best_times, one_thread, publish
from torch import nn

from rlbias_core.landscape import solve_landscape
from rlbias_core.mdp import Transitions
from rlbias_core.policy import train_policy
from rlbias_core.problems import control, four_states, switching
from rlbias_core.value import Phase, linear_force, spectrum, train_q, train_q_ensemble, trajectories

GRID = switching.grid_world().batch
STEPS = "value._fast_steps"


@dataclass(frozen=True)
class Case:
    """Some ``work``. ``off`` has a module, its attribute, and the value of it that turns one fast path off."""

    path: str
    description: str
    work: Callable[[], object]
    off: tuple[str, str, object]

    def work_without(self) -> None:
        module, attribute, value = self.off
        with patch.object(import_module(f"rlbias_core.{module}"), attribute, value):
            self.work()


def network(*widths: int, seed: int = 0) -> nn.Module:
    return switching.relu_network(widths, seed)


def training(*widths: int, steps: int) -> Callable[[], object]:
    phases = [Phase("semi", steps, 0.01)]
    return lambda: train_q(network(15, *widths, 4), GRID, 0.9, phases, progress=False)


def grid_world() -> None:
    world = switching.grid_world()
    train_q(world.q, world.batch, world.gamma, [replace(world.phases[0], steps=300)], progress=False)


def declined(*_: object) -> None:
    """Stands in for a probe that allows nothing."""


def cases() -> list[Case]:
    cart = Transitions.from_gymnasium("CartPole-v1", 500)
    qs = [network(15, 16, 16, 4, seed=seed) for seed in range(32)]
    pair = four_states.batch()
    quiet = {"device": "cpu", "progress": False}
    # Its episodes have one length, so the work does not depend on the random draws.
    reacher = partial(train_policy, "Reacher-v5", control.config("Reacher-v5", epochs=10), **quiet)
    return [
        Case(
            path="Compiled elimination",
            description="A landscape at 316²",
            work=partial(
                solve_landscape, linear_force(pair, 0.9), four_states.box(pair, cells=316), 2**-8, device="cpu"
            ),
            off=("landscape.chains", "COMPILE_AFTER", np.inf),
        ),
        Case(
            path="Backpropagation by hand",
            description="The grid world's first 300 steps",
            work=grid_world,
            off=(STEPS, "_layers_by_hand", declined),
        ),
        Case(
            path="Compiled linear steps",
            description="One dense layer, 2,000 steps",
            work=training(steps=2000),
            off=(STEPS, "COMPILED_UP_TO", 0),
        ),
        Case(
            path="Compiled trajectories",
            description="100 starts, 5,000 steps",
            work=partial(trajectories, pair, 0.9, np.zeros((100, 2)), steps=5000, lr=0.1, every=100),
            off=("value.paths", "COMPILED_UP_TO", 0),
        ),
        Case(
            path="Stacked Q-networks",
            description="32 small ones, 100 steps",
            work=partial(train_q_ensemble, qs, GRID, 0.9, [Phase("semi", 100, 0.01)], **quiet),
            off=("value.ensemble", "_stacked_stepper", declined),
        ),
        Case(
            path="Factorised NTK",
            description="`spectrum` on 500 transitions",
            work=partial(spectrum, network(4, 64, 64, 2), cart, 0.99),
            off=("value.spectra", "factorised_ntks", declined),
        ),
        Case(
            path="Compiled actions",
            description="10 epochs of Reacher",
            work=reacher,
            off=("policy.rollouts", "is_compiled", declined),
        ),
        Case(path="Batched MuJoCo", description="The same", work=reacher, off=("policy.rollouts", "TASKS", {})),
        Case(
            path="Compiled policy steps",
            description="The same",
            work=reacher,
            off=("policy.learner", "is_compiled", declined),
        ),
    ]


def main() -> None:
    one_thread()
    rows = []
    for case in cases():
        fast, slow = best_times([case.work, case.work_without], 3)
        rows.append([case.path, case.description, f"{fast:.2g} s", Ratio(fast / slow, 0.5)])
    publish("fast_paths", ["Fast path", "Work", "Time", "Against doing without it"], rows)


if __name__ == "__main__":
    main()
