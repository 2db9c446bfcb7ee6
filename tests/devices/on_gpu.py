"""``make test-gpu``: check each CUDA path against the CPU, then time some on both, and write down each result."""

import os
import re
import sys
import time
import traceback
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import paths
import torch

from rlbias_core._torch.devices import cuda_allocations
from rlbias_core.problems import switching
from rlbias_core.value import train_q

TABLES = Path(__file__).parents[2] / "book" / "results" / "benchmarks" / "gpu.md"
LAST_START = 6 * 60  # seconds, after which no timing begins, so that a slow card ends within eight minutes


def wide_network(device, width):
    """The grid world's network has a width of 1024."""
    q = switching.relu_network((15, width // 2, width, width, 4), 75)
    train_q(q, paths.BATCH, 0.98, paths.phases(250), device=device, progress=False)


def wide_q(seed):
    return switching.relu_network((15, 256, 256, 4), seed)


# Each kind of work comes at sizes on both sides of where the default device changes.
TIMED = {
    "One landscape at 100²": partial(paths.landscapes, sigmas=2**-8, cells=100),
    "One landscape at 316²": partial(paths.landscapes, sigmas=2**-8, cells=316),
    "One landscape at 1000²": partial(paths.landscapes, sigmas=2**-8, cells=1000),
    "64 landscapes at 100²": partial(paths.landscapes, sigmas=np.geomspace(2**-8, 2**-4, 64), cells=100),
    "500 grid-world steps": partial(wide_network, width=1024),
    "500 grid-world steps, at twice the width": partial(wide_network, width=2048),
    "4 Q-networks of width 256, 200 steps": partial(paths.q_ensemble, steps=100, members=4, make=wide_q),
    "64 Q-networks of width 256, 200 steps": partial(paths.q_ensemble, steps=100, members=64, make=wide_q),
    "`stability` at 3,000 transitions": partial(paths.at_a_solution, rows=3000),
}


def check(device, name):
    """A path must use the device, agree with the CPU, and give the very same numbers a second time."""
    path = paths.PATHS[name]
    expected, cpu_took = where_it_runs(path, "cpu")
    result, device_took = where_it_runs(path, device)
    assert (cpu_took, device_took) == ("cpu", device), f"{name} ran on another device"
    np.testing.assert_allclose(
        result, expected, rtol=1e-4 if name in paths.IN_FLOAT32 else 1e-6, atol=1e-8, err_msg=name
    )
    np.testing.assert_array_equal(path(device), result, err_msg=f"{name}, a second time")


def where_it_runs(work, device):
    before = cuda_allocations()
    result = work(device)
    return result, "cuda" if cuda_allocations() > before else "cpu"


def seconds(work, device):
    """Time the second call. Results return to the host, so the device has finished."""
    work(device)
    start = time.perf_counter()
    work(device)
    return time.perf_counter() - start


def timing(work):
    default = "CUDA" if where_it_runs(work, None)[1] == "cuda" else "CPU"
    return f"{seconds(work, 'cuda'):.3g} s | {seconds(work, 'cpu'):.3g} s | {default}"


def run(device, file, card, timed):
    """Check and time everything, and rewrite the card's table after each result. Return the names of what failed."""
    deadline = time.monotonic() + LAST_START
    agreed = []
    failed = []
    rows = [f"| Work | CUDA | CPU, threads: {torch.get_num_threads()} | The default takes |", "|---|---|---|---|"]

    @contextmanager
    def recorded(name):
        try:
            yield
            print(f"done: {name}", flush=True)
        except Exception:  # one broken path must not hide the others
            traceback.print_exc()
            failed.append(name)
        summary = f"{len(agreed)} of {len(paths.PATHS)} paths agreed with the CPU, on torch {torch.__version__}."
        if failed:
            summary += f" These failed: {'; '.join(failed)}."
        write(file, card, "\n".join([summary, "", *rows]))

    for name in paths.PATHS:
        with recorded(name):
            check(device, name)
            agreed.append(name)
    for label, work in timed.items():
        with recorded(label):
            rows.append(f"| {label} | {timing(work) if time.monotonic() < deadline else 'Not timed | |'} |")
    return failed


def write(file, card, text):
    """Put a table under its card's name. Other cards' tables stay."""
    parts = re.split(r"^### (.+)$", file.read_text(encoding="utf-8"), flags=re.MULTILINE)
    tables = dict(zip(parts[1::2], parts[2::2], strict=True)) | {card: text}
    file.write_text("\n".join(f"### {name}\n\n{each.strip()}\n" for name, each in tables.items()), encoding="utf-8")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("torch sees no CUDA device, so nothing was checked.")
    os.environ.pop("RLBIAS_DEVICE", None)  # the table shows the defaults
    failures = run("cuda", TABLES, torch.cuda.get_device_name(), TIMED)
    print(TABLES.read_text(encoding="utf-8"))
    sys.exit(bool(failures))
