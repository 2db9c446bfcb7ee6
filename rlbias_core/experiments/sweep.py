"""Run every arm at every seed, in parallel, saving each run as it ends."""

import hashlib
import json
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from rlbias_core import __version__
from rlbias_core._checks import count
from rlbias_core._progress import progress_bar
from rlbias_core._torch import Device, pick_device
from rlbias_core.results import ResultError, Study, load, save

Settings = dict[str, Any]
PACKAGES = ("numpy", "scipy", "torch", "numba", "mujoco", "gymnasium")


@dataclass(frozen=True)
class Protocol:
    """A study that can be run.

    Attributes:
        name: Names the result file.
        run: Takes an arm's settings, a seed and a device, and returns named arrays. Their shapes may depend on
            the arm, but not on the seed.
        arms: Each arm's settings, as JSON could hold them.
        seeds: One list for all arms, or a list for each.
        draw: Turns the finished study into named figures.
        summary: What it shows.
        cost: Roughly how long it takes on one core.
    """

    name: str
    run: Callable[[Settings, int, Device], Mapping[str, Any]]
    arms: Mapping[str, Settings]
    seeds: Sequence[int] | Mapping[str, Sequence[int]] = (0,)
    draw: Callable[[Study], Mapping[str, Figure]] | None = None
    summary: str = ""
    cost: str = ""

    def plan(self) -> tuple[dict[str, Settings], dict[str, list[int]]]:
        """Return each arm's settings and seeds, as a result file holds them."""
        each = self.seeds if isinstance(self.seeds, Mapping) else dict.fromkeys(self.arms, self.seeds)
        seeds = {arm: [count("seeds", seed, 0) for seed in each.get(arm, ())] for arm in self.arms}
        if not seeds or any(not listed or len(set(listed)) < len(listed) for listed in seeds.values()):
            raise ValueError(f"A protocol needs an arm, and each arm some seeds with no repeat, but has {seeds}.")
        return json.loads(json.dumps(dict(self.arms), default=lambda value: value.tolist())), seeds


def run_sweep(
    protocol: Protocol, out: str | Path, *, jobs: int = -1, device: Device = None, progress: bool | None = None
) -> Study:
    """Run a protocol, or what is left of it, and store it as ``out/NAME.npz``.

    Until then, finished runs wait in ``out/NAME.runs``. Each run has one thread, so the result does not depend on
    ``jobs`` (−1 uses every core). Inside ``joblib.parallel_config(backend="dask")`` the runs go to the cluster.

    Raises:
        ResultError: If a file there is damaged, has a newer format or was made with another configuration.
    """
    if jobs != -1:
        jobs = count("jobs", jobs)
    if device is not None:
        pick_device(device)
    config, seeds = protocol.plan()
    final, folder = Path(out) / f"{protocol.name}.npz", Path(out) / f"{protocol.name}.runs"
    if final.exists():
        return _load_matching(final, protocol.name, config, seeds)
    folder.mkdir(parents=True, exist_ok=True)
    # Seed by seed, so that a sweep that is part-way has something of every arm.
    order = sorted((rank, k, arm, seed) for k, arm in enumerate(seeds) for rank, seed in enumerate(seeds[arm]))
    paths = {(arm, s): folder / f"{hashlib.sha256(arm.encode()).hexdigest()[:12]}-{s}.npz" for *_, arm, s in order}
    runs = {
        (arm, seed): _load_matching(path, protocol.name, {arm: config[arm]}, {arm: [seed]})
        for (arm, seed), path in paths.items()
        if path.exists()
    }
    if strays := sorted(set(folder.glob("*.npz")) - set(paths.values())):
        raise ResultError(f"{strays[0]} is a run of another configuration. Move it away, or choose another folder.")
    tasks = [delayed(_run)(protocol, a, config[a], s, device) for a, s in paths if (a, s) not in runs]
    with progress_bar(len(paths), "run", progress, len(runs)) as bar:
        for run in Parallel(jobs, return_as="generator_unordered", batch_size=1)(tasks):
            ((arm, (seed,)),) = run.seeds.items()
            save(paths[arm, seed], run)
            runs[arm, seed] = run
            bar.update()
    arms = {
        arm: {name: np.concatenate([runs[arm, s][arm][name] for s in listed]) for name in runs[arm, listed[0]][arm]}
        for arm, listed in seeds.items()
    }
    names = sorted({name for run in runs.values() for name in run.versions})
    versions = {n: ", ".join(sorted({r.versions[n] for r in runs.values() if n in r.versions})) for n in names}
    study = Study(protocol.name, config, seeds, versions, arms)
    save(final, study)
    shutil.rmtree(folder)
    return study


def _run(protocol: Protocol, arm: str, settings: Settings, seed: int, device: Device) -> Study:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            measures = {name: np.asarray(a)[None] for name, a in protocol.run(settings, seed, device).items()}
    finally:
        torch.set_num_threads(threads)
    versions = {"rlbias-core": __version__, "device": str(device or "default")}
    versions |= {name: version(name) for name in PACKAGES if name in sys.modules}
    return Study(protocol.name, {arm: settings}, {arm: [seed]}, versions, {arm: measures})


def _load_matching(path: Path, name: str, config: dict[str, Settings], seeds: dict[str, list[int]]) -> Study:
    study = load(path)
    pairs: list[tuple[str, Any, Any]] = [("protocol", study.name, name), ("arms", set(study.config), set(config))]
    for arm in config.keys() & study.config.keys():
        theirs, ours = study.config[arm], config[arm]
        pairs += [(f"{key} of {arm!r}", theirs.get(key), ours.get(key)) for key in sorted({*theirs, *ours})]
        pairs += [(f"seeds of {arm!r}", study.seeds[arm], seeds[arm])]
    for what, stored, wanted in pairs:
        if stored != wanted:
            raise ResultError(
                f"{path} was made with another configuration: it has {stored} for the {what}, not {wanted}. "
                "Move it away, or choose another folder."
            )
    return study
