"""``make book`` against its chapters one after another. This takes a quarter of an hour, so ``make bench`` skips it."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from harness import Ratio, best_times, publish

ROOT = Path(__file__).parents[1]


def main() -> None:
    run = partial(subprocess.run, cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
    chapters = sorted(ROOT.glob("book/*.ipynb"))
    in_series = [sys.executable, "-m", "pytest", "-q", "--nbval-lax", "--nbval-current-env", *chapters]
    series, book = best_times([partial(run, in_series), partial(run, ["make", "book"])], 1)
    row = [f"{book:.0f} s", f"{series:.0f} s", Ratio(book / series, 0.6)]
    publish("book", ["`make book`", "Its chapters one after another", "Ratio"], [row], "one thread a process")


if __name__ == "__main__":
    main()
