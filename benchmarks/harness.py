"""Timing on one thread, and the tables that the book's performance page includes."""

import os
import platform
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import scipy.linalg  # noqa: F401  (its BLAS must be loaded for its threads to be limited)
import torch
from threadpoolctl import threadpool_limits

from rlbias_core._drawing.notebook import for_console
from rlbias_core.landscape import chains

TABLES = Path(__file__).parent.parent / "book" / "results" / "benchmarks"


def one_thread() -> None:
    """Also give every landscape the compiled code, as a process that has solved many does."""
    chains.COMPILE_AFTER = 0
    torch.set_num_threads(1)
    threadpool_limits(1)


def best_times(works: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """Return each work's least time in seconds. They take turns, so a slow spell hits all alike."""
    best = [float("inf")] * len(works)
    for _ in range(repeats):
        for index, work in enumerate(works):
            start = time.perf_counter()
            work()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def footprint(work: Callable[[], object], warm: bool = False) -> tuple[float, float]:
    """Return the seconds and peak gigabytes, imports included, of a call in a new process; the second, if warm."""
    # A fork server's children start small; a spawned child would inherit this process's peak.
    with ProcessPoolExecutor(1, mp_context=get_context("forkserver")) as pool:
        return pool.submit(_footprint, work, warm).result()


def _footprint(work: Callable[[], object], warm: bool) -> tuple[float, float]:
    one_thread()
    (seconds,) = best_times([work], 1 + warm)
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


@dataclass(frozen=True)
class Ratio:
    """Our time over a baseline's. The page shows the measure, and only the terminal shows its target."""

    measured: float
    target: float

    def __str__(self) -> str:
        return f"{self.measured:.2g}×"


def publish(name: str, header: Sequence[str], rows: Sequence[Sequence[object]], threads: str = "one thread") -> None:
    """Print a Markdown table and how it stands against its targets, and store it for the performance page."""
    info = Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines() if sys.platform == "linux" else []
    cpu = next((line.split(": ")[1] for line in info if line.startswith("model name")), platform.machine())
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)]
    text = "\n".join(lines) + f"\n\n{cpu} ({os.cpu_count()} cores), {threads}, torch {torch.__version__}.\n"
    print(for_console(text))
    for row in rows:
        for cell in row:
            if isinstance(cell, Ratio):
                outcome = "meets" if cell.measured <= cell.target else "MISSES"
                print(for_console(f"{row[0]}: {cell} {outcome} its target of {cell.target:g}×"))
    TABLES.mkdir(parents=True, exist_ok=True)
    (TABLES / f"{name}.md").write_text(text, encoding="utf-8")
