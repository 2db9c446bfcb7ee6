"""``stability`` and ``diagnose_q`` against the released commit, which runs the same work in a process of its own."""

import copy
import io
import json
import math
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import nn

from rlbias_core.diagnose import diagnose_q
from rlbias_core.mdp import Transitions
from rlbias_core.problems import switching
from rlbias_core.value import stability

RELEASED = "742a186"
PRESENT = Path(__file__).resolve().parent.parent
TURNS = 4
Problem = tuple[nn.Module, Transitions, float]


@contextmanager
def released_tree() -> Iterator[Path]:
    """Unpack the released commit into a temporary folder, and yield that folder."""
    archive = subprocess.run(["git", "archive", RELEASED], cwd=PRESENT, capture_output=True)
    if archive.returncode:
        raise SystemExit(f"This needs a git clone that has commit {RELEASED}: {archive.stderr.decode().strip()}")
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)  # Python 3.11 has it from 3.11.4
            files.extractall(folder)
        yield Path(folder)


def replay(rows: int, solved: bool) -> Problem:
    """Return a smooth 8–256–256–4 network and random transitions, with rewards that it solves or not."""
    rng = np.random.default_rng(0)
    q = switching.relu_network((8, 256, 256, 4), 0).double()
    q[1] = q[3] = nn.Tanh()
    states = rng.normal(size=(2, rows, 8))
    actions = rng.integers(4, size=rows)
    now, then = q(torch.tensor(states)).detach().numpy()
    rewards = now[np.arange(rows), actions] - 0.9 * then.max(1) if solved else rng.normal(size=rows)
    return q, Transitions(states[0], actions, rewards, states[1], np.zeros(rows)), 0.9


def train_dqn(steps: int = 15_000, gamma: float = 0.99) -> tuple[nn.Module, list[torch.Tensor], float]:
    """Train the DQN of the released chapter 12 on CartPole. Return it, the columns of its buffer, and γ."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    q = nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))
    lagged = copy.deepcopy(q)
    optimizer = torch.optim.Adam(q.parameters(), 1e-3)
    states, next_states = torch.zeros(2, steps, 4)
    rewards, terminated = torch.zeros(2, steps)
    actions = torch.zeros(steps, 1, dtype=torch.long)
    env = gymnasium.make("CartPole-v1")
    state, _ = env.reset(seed=0)
    for t in range(steps):
        states[t] = torch.tensor(state)
        actions[t] = rng.integers(2) if rng.random() < max(0.05, 1 - t / 5000) else q(states[t]).argmax()
        state, rewards[t], terminated[t], truncated, _ = env.step(int(actions[t]))
        next_states[t] = torch.tensor(state)
        if terminated[t] or truncated:
            state, _ = env.reset()
        if t >= 500:
            rows = torch.randint(t, (64,))
            targets = rewards[rows] + gamma * (1 - terminated[rows]) * lagged(next_states[rows]).amax(1).detach()
            optimizer.zero_grad()
            nn.functional.smooth_l1_loss(q(states[rows]).gather(1, actions[rows])[:, 0], targets).backward()
            optimizer.step()
        if t % 100 == 0:
            lagged.load_state_dict(q.state_dict())
    return q, [states, actions, rewards, next_states, terminated], gamma


def timed(work: Callable[..., Any], *arguments: object) -> tuple[Any, float]:
    start = time.perf_counter()
    result = work(*arguments)
    return result, time.perf_counter() - start


def measure(dqn_file: str) -> dict[str, Any]:
    """Do all the work once, with whichever package Python finds. A small report first loads what is loaded late."""
    q, columns, gamma = torch.load(dqn_file, weights_only=False)
    buffer = Transitions(*columns)
    diagnose_q(q, buffer, gamma, max_rows=50, probes=3)._repr_html_()
    report, reporting = timed(diagnose_q, q, buffer, gamma)
    _, showing = timed(lambda: (str(report), report._repr_html_()))
    solved, judging = timed(stability, *replay(3000, solved=True))
    top = getattr(solved, "leading", None)  # the released commit has only the eigenvalues
    eigenvalues, reading = timed(lambda: solved.eigenvalues)
    top = eigenvalues if top is None else top
    return {
        "seconds": [judging, judging + reading, reporting, reporting + showing],
        "verdicts": [solved.verdict, report.stability.verdict],
        "figures": [top[0].real, eigenvalues[0].real, report.stability.eigenvalues[0].real, report.leak, report.angle],
    }


def measure_in(tree: Path, dqn_file: Path) -> dict[str, Any]:
    """Run ``measure`` on one thread of the CPU, in a process that imports the package from a tree."""
    threads = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    environment = os.environ | threads | {"PYTHONPATH": str(tree), "CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output([sys.executable, __file__, str(dqn_file)], env=environment, encoding="utf-8")
    return json.loads(output)


def main() -> None:
    from harness import Ratio, one_thread, publish  # it imports names that the released package lacks

    one_thread()
    with released_tree() as released:
        dqn_file = released / "dqn.pt"
        torch.save(train_dqn(), dqn_file)
        turns = [[measure_in(tree, dqn_file) for tree in (PRESENT, released)] for _ in range(TURNS)]
    for now, then in turns:
        figures = zip(now["figures"], then["figures"], strict=True)
        if now["verdicts"] != then["verdicts"] or not all(math.isclose(*pair, rel_tol=1e-6) for pair in figures):
            raise SystemExit(f"The two commits disagree: {now} against {then}.")
    present, baseline = np.min([[each["seconds"] for each in turn] for turn in turns], axis=0)
    targets = {
        "`stability`, on 3,000 solved rows": 0.2,
        "The same, and reading all its `eigenvalues`": 1,
        "`diagnose_q`, on a CartPole DQN": 0.2,
        "The same, and printing and drawing the report": 1,
    }
    rows = [
        [name, f"{now:.3g} s", f"{then:.3g} s", Ratio(now / then, target)]
        for (name, target), now, then in zip(targets.items(), present, baseline, strict=True)
    ]
    publish("released", ["Work", "Time", f"Commit {RELEASED}", "Ratio"], rows)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(sys.argv[1])))
    else:
        main()
