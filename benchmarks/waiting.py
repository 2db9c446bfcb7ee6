"""What a reader waits for: imports, first calls, small reports and a panel's redraw."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
from harness import Ratio, best_times, one_thread, publish

from rlbias_core.mdp import Transitions
from rlbias_core.views import live

FIRST_LANDSCAPE = """
from rlbias_core.landscape import solve_landscape
from rlbias_core.problems import four_states
from rlbias_core.value import linear_force
batch = four_states.batch()
force, grid = linear_force(batch, 0.9), four_states.box(batch)
work = lambda: solve_landscape(force, grid, 2**-8, device="cpu")
"""
FIRST_REPORT = """
import numpy as np
from rlbias_core.diagnose import diagnose_policy
from rlbias_core.mdp import FiniteMDP
mdp = FiniteMDP.from_gymnasium("{}")
def work():
    assert np.isfinite(diagnose_policy(mdp, lambda x: x.softmax(-1), np.zeros(mdp.rewards.shape)).lost)
"""


def python(code: str) -> str:
    """Run some code in a new process, on one thread, and with no compiled kernel on disk."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"OMP_NUM_THREADS": "1", "NUMBA_CACHE_DIR": cache}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        return subprocess.check_output([sys.executable, "-c", code], env=environment, encoding="utf-8")


def first_call(name: str, code: str, target: float) -> list[str]:
    seconds = min(float(python(f"{code}\nimport timeit; print(timeit.timeit(work, number=1))")) for _ in range(3))
    print(f"{name}: {seconds:.2g} s {'meets' if seconds <= target else 'MISSES'} its target of {target:g} s")
    return [name, f"{seconds:.2g} s", "", ""]


def main() -> None:
    one_thread()
    ours, torch = best_times([partial(python, f"import {name}") for name in ("rlbias_core.diagnose", "torch")], 8)
    rows: list[list[object]] = [
        ["`import rlbias_core.diagnose`", f"{ours:.2g} s", "`import torch`", Ratio(ours / torch, 1.3)]
    ]

    states = np.random.default_rng(0).random((100_000, 8))
    lists = [each.tolist() for each in (states, states.argmax(1), states[:, 0], states, states[:, 0] < 0.1)]
    ours, numpy = best_times([partial(Transitions, *lists), lambda: list(map(np.asarray, lists))], 5)
    rows.append(["100,000 `Transitions` from lists", f"{ours:.2g} s", "`np.asarray` on each", Ratio(ours / numpy, 3)])

    rows.append([*first_call("The first landscape after installing, at 100²", FIRST_LANDSCAPE, 1)])
    for task in ("Taxi-v4", "CliffWalking-v1"):
        rows.append([*first_call(f"A first exact policy report, on {task}", FIRST_REPORT.format(task), 3)])
    (redraw,) = best_times([live.landscape_panel().refresh], 10)
    rows.append(["A redraw of the landscape panel", f"{redraw:.2g} s", "", ""])
    publish("waiting", ["Work", "Time", "Baseline", "Ratio"], rows)


if __name__ == "__main__":
    main()
