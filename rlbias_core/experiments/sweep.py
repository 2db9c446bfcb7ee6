"""Run every arm at every seed, in parallel, saving each run as it ends."""

import hashlib
import json
import shutil
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from rlbias_core import __version__
from rlbias_core._checks import Array, count
from rlbias_core._progress import progress_bar
from rlbias_core._torch import Device, pick_device
from rlbias_core.results import ResultError, Study, load, save

Settings = dict[str, Any]
Run = tuple[str, int]  # an arm and a seed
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


def settings_of(config: Any, always: Collection[str]) -> Settings:
    """Return a dataclass as an arm's settings: the fields in ``always``, and any other that is not at its default.

    So a field that the class gains later changes no arm that leaves it alone, and stored studies stay current.
    """
    return {
        field.name: getattr(config, field.name)
        for field in fields(config)
        if field.name in always or getattr(config, field.name) != field.default
    }


def run_sweep(
    protocol: Protocol, out: str | Path, *, jobs: int = -1, device: Device = None, progress: bool | None = None
) -> Study:
    """Run a protocol, or what is left of it, and store it as ``out/NAME.npz``.

    Until then, finished runs wait in ``out/NAME.runs``. Inside ``joblib.parallel_config(backend="dask")`` the runs go
    to the cluster.

    Args:
        protocol: The arms, their seeds and how to run one.
        out: The folder to write.
        jobs: How many runs to make at once; −1 uses every core. Each has one thread, so the result is the same.
        device: Passed to each run.
        progress: Whether to show a progress bar; by default, only in a terminal.

    Raises:
        ResultError: If a file there is damaged, has a newer format or was made with another configuration.

    Example:
        >>> import tempfile
        >>> def run(settings, seed, device):
        ...     return {"x": seed * settings["k"]}
        >>> protocol = Protocol(name="demo", run=run, arms={"a": {"k": 2}}, seeds=[1, 2])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     run_sweep(protocol, folder, jobs=1)["a"]["x"].tolist()
        [2, 4]
    """
    if jobs != -1:
        jobs = count("jobs", jobs)
    if device is not None:
        pick_device(device)
    config, seeds = protocol.plan()
    final = Path(out) / f"{protocol.name}.npz"
    if final.exists():
        return _load_matching(final, protocol.name, config, seeds)
    folder = Path(out) / f"{protocol.name}.runs"
    folder.mkdir(parents=True, exist_ok=True)
    paths = _run_paths(folder, seeds)
    runs = {
        (arm, seed): _load_matching(path, protocol.name, {arm: config[arm]}, {arm: [seed]})
        for (arm, seed), path in paths.items()
        if path.exists()
    }
    if strays := sorted(set(folder.glob("*.npz")) - set(paths.values())):
        raise ResultError(f"{strays[0]} is a run of another configuration. Move it away, or choose another folder.")
    tasks = [delayed(_run)(protocol, arm, config[arm], seed, device) for arm, seed in paths if (arm, seed) not in runs]
    with progress_bar(len(paths), "run", progress, len(runs)) as bar:
        for run in Parallel(jobs, return_as="generator_unordered", batch_size=1)(tasks):
            ((arm, (seed,)),) = run.seeds.items()
            save(paths[arm, seed], run)
            runs[arm, seed] = run
            bar.update()
    arms = {arm: _joined([runs[arm, seed][arm] for seed in listed]) for arm, listed in seeds.items()}
    study = Study(name=protocol.name, config=config, seeds=seeds, versions=_all_versions(runs.values()), arms=arms)
    save(final, study)
    shutil.rmtree(folder)
    return study


def _run_paths(folder: Path, seeds: dict[str, list[int]]) -> dict[Run, Path]:
    """Return each run's file, seed by seed, so that a sweep that is part-way has something of every arm."""
    paths = {}
    for rank in range(max(map(len, seeds.values()))):
        for arm, listed in seeds.items():
            if rank < len(listed):
                label = hashlib.sha256(arm.encode()).hexdigest()[:12]
                paths[arm, listed[rank]] = folder / f"{label}-{listed[rank]}.npz"
    return paths


def _joined(measures: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([run[name] for run in measures]) for name in measures[0]}


def _all_versions(runs: Collection[Study]) -> dict[str, str]:
    """A sweep that was resumed may have run on several versions of a package."""
    names = sorted({name for run in runs for name in run.versions})
    return {name: ", ".join(sorted({run.versions[name] for run in runs if name in run.versions})) for name in names}


def _run(protocol: Protocol, arm: str, settings: Settings, seed: int, device: Device) -> Study:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            measures = {name: np.asarray(a)[None] for name, a in protocol.run(settings, seed, device).items()}
    finally:
        torch.set_num_threads(threads)
    versions = {"rlbias-core": __version__, "device": "default" if device is None else str(device)}
    versions |= {name: version(name) for name in PACKAGES if name in sys.modules}
    return Study(
        name=protocol.name, config={arm: settings}, seeds={arm: [seed]}, versions=versions, arms={arm: measures}
    )


def _load_matching(path: Path, name: str, config: dict[str, Settings], seeds: dict[str, list[int]]) -> Study:
    study = load(path)
    pairs: list[tuple[str, Any, Any]] = [("protocol", study.name, name), ("arms", set(study.config), set(config))]
    for arm in config.keys() & study.config.keys():
        theirs = study.config[arm]
        ours = config[arm]
        pairs += [(f"{key} of {arm!r}", theirs.get(key), ours.get(key)) for key in sorted({*theirs, *ours})]
        pairs += [(f"seeds of {arm!r}", study.seeds[arm], seeds[arm])]
    for what, stored, wanted in pairs:
        if stored != wanted:
            raise ResultError(
                f"{path} was made with another configuration: it has {stored} for the {what}, not {wanted}. "
                "Move it away, or choose another folder."
            )
    return study
