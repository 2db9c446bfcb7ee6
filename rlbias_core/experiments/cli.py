"""The ``rlbias`` command."""

import argparse
import sys
from collections.abc import Sequence

from rlbias_core._drawing.notebook import for_console
from rlbias_core.experiments.catalogue import PROTOCOLS, reproduce


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = argparse.ArgumentParser(prog="rlbias", description="Rerun the book's studies.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list", help="show each protocol and its cost")
    command = commands.add_parser("reproduce", help="run a protocol, or resume it, and draw its figures")
    command.add_argument("name", choices=PROTOCOLS)
    command.add_argument("--out", default="results", metavar="DIR", help="the folder to write (default: results)")
    command.add_argument("--jobs", type=int, default=-1, metavar="N", help="runs at once (default: one a core)")
    command.add_argument(
        "--device", metavar="D", type=str.lower, help="cpu, cuda or cuda:N (default: RLBIAS_DEVICE, if set)"
    )
    options = parser.parse_args(arguments)
    if options.command == "list":
        width = max(map(len, PROTOCOLS)) + 2
        print(f"{'protocol':{width}}{'on one core':13}what it makes")
        for name, protocol in PROTOCOLS.items():
            print(for_console(f"{name:{width}}{protocol.cost:13}{protocol.summary}"))
        return 0
    try:
        reproduce(options.name, options.out, jobs=options.jobs, device=options.device, progress=True)
    except (ValueError, OSError, ImportError) as error:
        print(for_console(f"rlbias: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("rlbias: stopped. Finished runs are saved, and the same command resumes.", file=sys.stderr)
        return 130
    print(for_console(f"{options.name}.npz is in {options.out}, with any figures"))
    return 0
