"""Many small problems in one call, against the same problems one by one; and the landscape panel's redraw."""

import warnings
from functools import partial

import numpy as np
from harness import best_times, one_thread, publish

from rlbias_core.landscape import LandscapeWarning, solve_landscape, solve_landscapes
from rlbias_core.policy import train_policy, train_policy_ensemble
from rlbias_core.problems import control, four_states, switching
from rlbias_core.value import Phase, linear_force, train_q, train_q_ensemble
from rlbias_core.views import live


def main() -> None:
    one_thread()
    warnings.simplefilter("ignore", LandscapeWarning)
    pair = four_states.batch()
    batch = switching.grid_world().batch
    plan = [Phase("semi", 100, 0.01)]
    field = (linear_force(pair, 0.9), four_states.box(pair))
    sigmas = np.geomspace(2**-8, 2**-4, 32)
    qs = [switching.relu_network((15, 16, 16, 4), seed) for seed in range(32)]
    task = (control.PENDULUM, control.config(epochs=2))
    quiet = {"device": "cpu", "progress": False}
    cases = {
        "32 landscapes at 100²": (
            partial(solve_landscapes, *field, sigmas, device="cpu"),
            lambda: [solve_landscape(*field, sigma, device="cpu") for sigma in sigmas],
        ),
        "32 small Q-networks, 100 steps": (
            partial(train_q_ensemble, qs, batch, 0.9, plan, **quiet),
            lambda: [train_q(q, batch, 0.9, plan, **quiet) for q in qs],
        ),
        "32 policies in torch, 2 epochs": (
            partial(train_policy_ensemble, *task, range(32), **quiet),
            lambda: [train_policy(*task, seed, engine="torch", **quiet) for seed in range(32)],
        ),
        "The same, against the compiled loop": (
            partial(train_policy_ensemble, *task, range(32), **quiet),
            lambda: [train_policy(*task, seed, **quiet) for seed in range(32)],
        ),
    }
    times = {name: best_times(works, 2) for name, works in cases.items()}
    rows = [[name, f"{one:.2g} s", f"{many:.2g} s", f"{one / many:.2g}×"] for name, (one, many) in times.items()]
    publish("batching", ["Work", "One call", "One by one", "Ratio"], rows)
    redraw, solve = best_times(
        [live.landscape_panel().refresh, partial(solve_landscape, *field, 2**-8, tolerance=None)], 10
    )
    publish("panel", ["Redraw at 100²", "The solve alone"], [[f"{redraw:.2g} s", f"{solve:.2g} s"]])


if __name__ == "__main__":
    main()
