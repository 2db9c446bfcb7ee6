"""Start the ``rlbias`` command. Its imports take seconds, and an exception inside one can crash the interpreter."""

import signal
import sys


def main() -> int:
    """Import the command, while Ctrl-C simply ends the process, and then run it."""
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    from rlbias_core.experiments import cli

    signal.signal(signal.SIGINT, handler)
    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
