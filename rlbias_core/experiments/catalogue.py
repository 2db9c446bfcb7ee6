"""The book's protocols, by name."""

from functools import partial
from pathlib import Path

from rlbias_core._checks import one_of
from rlbias_core._files import write_whole
from rlbias_core._torch.devices import Device, as_setting, asked_for
from rlbias_core.experiments.cure_studies import ADVICE, CURES
from rlbias_core.experiments.policy_studies import CORRECTIONS, FEATURES, OFF_POLICY, TASKS
from rlbias_core.experiments.ppo_studies import PPO_DIAL, PPO_TASKS
from rlbias_core.experiments.sb3_zoo_study import ZOO_SB3
from rlbias_core.experiments.sweep import run_sweep
from rlbias_core.experiments.value_studies import ESCAPES, SADDLES, STRETCHED, SURVEY, SURVEY_NETWORKS
from rlbias_core.experiments.zoo_study import ZOO
from rlbias_core.results import Study

OF_THE_PAPERS = (SADDLES, ESCAPES, FEATURES, CORRECTIONS, OFF_POLICY, TASKS)
BEYOND_THEM = (SURVEY, SURVEY_NETWORKS, STRETCHED, ZOO, ZOO_SB3, CURES, ADVICE, PPO_DIAL, PPO_TASKS)
PROTOCOLS = {protocol.name: protocol for protocol in OF_THE_PAPERS + BEYOND_THEM}


def reproduce(
    name: str, out: str | Path = "results", *, jobs: int = -1, device: Device = None, progress: bool | None = None
) -> Study:
    """Run one of ``PROTOCOLS`` with ``run_sweep``, and draw its figures as ``out/NAME-*.png``.

    Args:
        name: The protocol's name, as ``rlbias list`` shows it.
        out: The folder to write.
        jobs: How many runs to make at once; −1 uses every core.
        device: By default ``RLBIAS_DEVICE``, or else whichever suits the protocol.
        progress: Whether to show a progress bar; by default, only in a terminal.
    """
    one_of("name", name, PROTOCOLS)
    protocol = PROTOCOLS[name]
    out = Path(out).expanduser()
    with as_setting(asked_for(device)):
        study = run_sweep(protocol, out, jobs=jobs, device=device, progress=progress)
    for label, figure in (protocol.draw(study) if protocol.draw else {}).items():
        write_whole(out / f"{name}-{label}.png", partial(figure.savefig, format="png", dpi=130))
    return study
