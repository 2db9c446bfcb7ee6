"""Run every arm at every seed, in parallel, saving each run as it ends."""

import random
import signal
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import scipy.linalg  # noqa: F401  (its BLAS must be loaded for its threads to be limited)
import torch
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from rlbias_core import __version__
from rlbias_core._checks import Array, count
from rlbias_core._storable import as_json, as_measures, stacked
from rlbias_core._torch.devices import Device, all_seeded, as_setting, asked_for, cuda_allocations, pick_device
from rlbias_core._waiting import progress_bar
from rlbias_core.experiments.protocol import Protocol, RunFunction, Settings
from rlbias_core.experiments.store import Run, Store, single_runs
from rlbias_core.landscape import chains
from rlbias_core.results import Study

PACKAGES = ("numpy", "scipy", "torch", "numba", "mujoco", "gymnasium", "stable_baselines3")
_TURN = threading.RLock()
IN_A_RUN = ContextVar("in_a_run", default=False)  # whether this thread has the turn
DASK_DRAWS = ("dask.sizeof", "distributed.comm.core", "distributed.scheduler", "distributed.utils_comm")  # modules


def run_sweep(
    protocol: Protocol, out: str | Path, *, jobs: int = -1, device: Device = None, progress: bool | None = None
) -> Study:
    """Run a protocol, or what is left of it, and store it as ``out/NAME.npz``.

    Until then, finished runs wait in ``out/NAME.runs``. If a run raises, those under way are finished and saved first.
    Inside ``joblib.parallel_config(backend="dask")`` the runs go to the cluster.

    A stored study can grow. If the protocol has more seeds or arms, only the new runs are made, and the file is then
    replaced by the whole. Settings are compared, but code is not: if ``run`` has changed, move the old study away.

    Each run gets its own copy of its settings and one thread, and starts with the global generators of torch, NumPy
    and Python seeded from its seed. So the result is the same on any workers. The runs of one process take turns:
    for speed, use processes and not threads. A run may start a sweep of its own, but only from its own thread.

    Args:
        protocol: The arms, their seeds and how to run one.
        out: The folder to write.
        jobs: How many runs to make at once; −1 uses every core. A sweep inside a run makes one at a time.
        device: Passed to each run; by default ``RLBIAS_DEVICE``, or else None. The study records the one used.
        progress: Whether to show a progress bar; by default, only in a terminal.

    Raises:
        ValueError: Before any run, if JSON would alter a setting. Later, with the finished runs kept, if a measure
            cannot be stored as it is, or an arm's seeds do not agree on its name or shape.
        ResultError: If a file there is damaged, has a newer format, or holds a run that the protocol does not.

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
    asked = asked_for(device)
    if device is None and asked is not None:
        device = str(asked)
    setting = asked_for(None)  # it travels with each task, since a worker may have started under another
    store = Store(out, protocol.name, *protocol.plan())
    stored = store.load_study()
    if stored is not None and stored.seeds == store.seeds:
        return stored
    with suppress(FileExistsError):
        store.folder.mkdir(parents=True)  # so that a folder that cannot be written is found before the work
    runs = store.load_runs()
    if stored is not None:
        runs |= single_runs(stored)
    arms = deepcopy(dict(protocol.arms))
    tasks = [
        partial(_run, store.name, protocol.run, arm, arms[arm], seed, device, setting)
        for arm, seed in store.runs
        if (arm, seed) not in runs
    ]
    with (
        progress_bar(len(store.runs), "run", progress, len(runs)) as bar,
        closing(_in_parallel(tasks, jobs)) as finished,
    ):
        for study in finished:
            ((arm, (seed,)),) = study.seeds.items()
            store.save_run((arm, seed), study)
            runs[arm, seed] = study
            bar.update()
    return store.finish(_joined(store, runs))


def _run(
    name: str, run: RunFunction, arm: str, settings: Settings, seed: int, device: Device, setting: Device
) -> Study:
    # The measures are copied inside, before another run can reuse their memory.
    with as_setting(setting), isolated(seed, device):
        allocations = cuda_allocations()
        measures = as_measures(f"arm {arm!r} at seed {seed}", run(deepcopy(settings), seed, device))
        used_cuda = cuda_allocations() > allocations
    versions = {"rlbias-core": __version__, "device": _device_used(device, used_cuda)}
    versions |= {package: version(package) for package in PACKAGES if package in sys.modules}
    return Study(
        name=name,
        config={arm: as_json("settings", settings)},
        seeds={arm: [seed]},
        versions=versions,
        arms={arm: {measure: array[None] for measure, array in measures.items()}},
    )


def _device_used(device: Device, used_cuda: bool) -> str:
    """A run may ignore the device that it is given, or be given none."""
    if not used_cuda:
        return "cpu"
    return str(device) if str(device).startswith("cuda") else "cuda"


@dataclass(frozen=True)
class _Failure:
    """A task's error, as a value. If it were raised, joblib would drop the other tasks' results."""

    error: Exception

    def __reduce__(self) -> tuple[Any, ...]:
        """Travel to another process with the traceback as a note, and as a plain error if it could not be rebuilt."""
        try:
            error = deepcopy(self.error)
        except Exception:
            error = RuntimeError(f"{type(self.error).__name__}: {self.error}")
        error.add_note("".join(traceback.format_exception(self.error)))
        return _Failure, (error,)


def _attempt(task: Callable[[], Study]) -> Study | _Failure:
    try:
        return task()
    except Exception as error:
        return _Failure(error)


def _in_parallel(tasks: list[partial[Study]], jobs: int) -> Generator[Study, None, None]:
    """Yield each task's result as it comes. After a failure hand out no more tasks, and raise it at the end."""
    failures: list[_Failure] = []
    calls = (delayed(_attempt)(task) for task in tasks if not failures)
    backend = "sequential" if IN_A_RUN.get() else None  # other threads would wait for this one's turn to end
    parallel = Parallel(jobs, backend, return_as="generator_unordered", batch_size=1, max_nbytes=None)
    with _deaf_to_ctrl_c():
        outcomes = parallel(calls)
    with closing(outcomes):
        for outcome in outcomes:
            if isinstance(outcome, _Failure):
                failures.append(outcome)
            else:
                yield outcome
    if failures:
        raise failures[0].error


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """A worker that starts in here ignores Ctrl-C for good. It prints no traceback, and this process stops it."""
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        yield


def _joined(store: Store, runs: dict[Run, Study]) -> Study:
    arms: dict[str, dict[str, Array]] = {}
    for arm, seeds in store.seeds.items():
        by_seed = {seed: runs[arm, seed][arm] for seed in seeds}
        arms[arm] = {}
        for name in dict.fromkeys(name for measures in by_seed.values() for name in measures):
            try:
                arms[arm][name] = _column(name, by_seed)
            except ValueError as error:
                raise ValueError(
                    f"The measure {name!r} of arm {arm!r} cannot be joined: {error} The runs are kept in "
                    f"{store.folder}, where results.load opens each. Remove those that should be made again."
                ) from error
    versions = _all_versions(runs.values())
    return Study(name=store.name, config=store.config, seeds=store.seeds, versions=versions, arms=arms)


def _column(name: str, by_seed: dict[int, dict[str, Array]]) -> Array:
    for seed, measures in by_seed.items():
        if name not in measures:
            raise ValueError(f"seed {seed} did not return it. Return it for every seed, as NaN if need be.")
    return stacked("seed", {seed: measures[name][0, ...] for seed, measures in by_seed.items()})


def _all_versions(runs: Collection[Study]) -> dict[str, str]:
    """A sweep that was resumed, or a study that grew, may have run on several versions of a package."""
    versions = defaultdict(set)
    for run in runs:
        for package, listed in run.versions.items():
            versions[package].update(listed.split(", "))
    return {package: ", ".join(sorted(versions[package])) for package in sorted(versions)}


@contextmanager
def isolated(seed: int, device: Device) -> Iterator[None]:
    """Wait for the process's turn, take one thread and seed the global generators. Afterwards put all of it back."""
    _give_dask_its_own_generator()
    with _TURN, ExitStack() as undo:
        undo.callback(IN_A_RUN.reset, IN_A_RUN.set(True))
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        undo.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(setattr, chains, "COMPILE_AFTER", chains.COMPILE_AFTER)
        chains.COMPILE_AFTER = 0  # or a landscape's last digits would depend on the runs before it
        torch.set_num_threads(1)
        with threadpool_limits(1), all_seeded(seed, pick_device(device, gains=True)):
            yield


def _give_dask_its_own_generator() -> None:
    """A Dask worker's messages, heartbeats included, draw from Python's global generator while a run is under way."""
    for name in DASK_DRAWS:
        module = sys.modules.get(name)
        if getattr(module, "random", None) is random:
            vars(module)["random"] = random.Random()
