"""Every chapter under nbval on two cores, against the released commit's. Each run starts with no compiled kernels."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import Ratio, best_times, publish
from released import PRESENT, RELEASED, released_tree

NBVAL = [sys.executable, "-m", "pytest", "-q", "--nbval-lax", "--nbval-current-env"]
IN_ORDER = ["--dist", "loadfile", "--no-loadscope-reorder"]


def run(tree: Path, at_once: int) -> None:
    """Run one or two chapters at a time, with two threads in all."""
    command = [*NBVAL, *IN_ORDER, f"--numprocesses={at_once}", *map(str, sorted(tree.glob("book/*.ipynb")))]
    settings = {"PYTHONPATH": str(tree), "OMP_NUM_THREADS": str(2 // at_once), "CUDA_VISIBLE_DEVICES": ""}
    with tempfile.TemporaryDirectory() as cache:
        subprocess.run(command, cwd=tree, env=os.environ | settings | {"NUMBA_CACHE_DIR": cache}, check=True)


def main() -> None:
    with released_tree() as released:
        works = [partial(run, PRESENT, 2), partial(run, released, 1), partial(run, released, 2)]
        now, in_turn, in_pairs = best_times(works, 1)
    rows = [
        ["One at a time, as its `make test` runs them", f"{now:.0f} s", f"{in_turn:.0f} s", Ratio(now / in_turn, 1)],
        ["Two at a time, as ours are", f"{now:.0f} s", f"{in_pairs:.0f} s", f"{now / in_pairs:.2g}×"],
    ]
    publish(
        "chapters",
        ["With its chapters run", "Our seventeen", f"The twelve of {RELEASED}", "Ratio"],
        rows,
        "two threads",
    )


if __name__ == "__main__":
    main()
