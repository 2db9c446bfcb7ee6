"""Every chapter under nbval, two at a time, against the released commit's. Both start with no compiled kernels."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import Ratio, best_times, publish
from released import PRESENT, RELEASED, released_tree

NBVAL = ["-m", "pytest", "-q", "--numprocesses", "2", "--dist", "loadfile", "--nbval-lax", "--nbval-current-env"]


def chapters_of(tree: Path) -> list[Path]:
    return sorted(tree.glob("book/*.ipynb"))


def run(tree: Path) -> None:
    with tempfile.TemporaryDirectory() as cache:
        settings = {
            "PYTHONPATH": str(tree),
            "NUMBA_CACHE_DIR": cache,
            "OMP_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
        }
        subprocess.run([sys.executable, *NBVAL, *chapters_of(tree)], cwd=tree, env=os.environ | settings, check=True)


def main() -> None:
    with released_tree() as released:
        counts = [len(chapters_of(tree)) for tree in (PRESENT, released)]
        now, then = best_times([partial(run, PRESENT), partial(run, released)], 1)
    header = ["Work", f"These {counts[0]} notebooks", f"The {counts[1]} of commit {RELEASED}", "Ratio"]
    publish("chapters", header, [["Two at a time", f"{now:.0f} s", f"{then:.0f} s", Ratio(now / then, 1)]])


if __name__ == "__main__":
    main()
