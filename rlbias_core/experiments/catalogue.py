"""The book's protocols, by name."""

import os
import re
from pathlib import Path

from rlbias_core._checks import one_of
from rlbias_core._torch import Device
from rlbias_core.experiments.policy_studies import CORRECTIONS, OFF_POLICY, TASKS
from rlbias_core.experiments.sweep import run_sweep
from rlbias_core.experiments.value_studies import ESCAPES, SADDLES
from rlbias_core.results import Study

PROTOCOLS = {protocol.name: protocol for protocol in (SADDLES, ESCAPES, CORRECTIONS, OFF_POLICY, TASKS)}
NOT_IN_A_FILE_NAME = re.compile(r"[/\x00]|%(?=2F|00|25)")  # and a % that would read as the code of one


def reproduce(
    name: str, out: str | Path = "results", *, jobs: int = -1, device: Device = None, progress: bool | None = None
) -> Study:
    """Run one of ``PROTOCOLS`` with ``run_sweep``, and draw its figures as ``out/NAME-*.png``.

    A figure's label goes into its file's name as it is, except that ``/`` becomes ``%2F``.

    Args:
        name: The protocol's.
        out: The folder to write.
        jobs: How many runs to make at once; −1 uses every core.
        device: By default, whichever suits the protocol.
        progress: Whether to show a progress bar; by default, only in a terminal.
    """
    one_of("name", name, PROTOCOLS)
    protocol = PROTOCOLS[name]
    out = Path(os.path.expanduser(out))
    study = run_sweep(protocol, out, jobs=jobs, device=device, progress=progress)
    for label, figure in (protocol.draw(study) if protocol.draw else {}).items():
        suffix = NOT_IN_A_FILE_NAME.sub(lambda match: f"%{ord(match[0]):02X}", str(label))
        figure.savefig(out / f"{name}-{suffix}.png", dpi=130)
    return study
