"""A run sees its own settings and seed, and nothing of any other run."""

import random
import time

import distributed
import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_equal

from rlbias_core.experiments import Protocol, run_sweep

BUFFER = np.zeros(3)


def draws():
    return [torch.rand(1).item(), np.random.rand(), random.random()]  # noqa: NPY002


def careless():
    def run(settings, seed, device):  # local, so that workers get it by value
        settings["nested"][0].append(seed)
        settings["array"] += 1
        time.sleep(0.03)  # lets other threads in, Dask's own among them
        BUFFER[:] = [torch.rand(1).item(), np.random.rand(), random.random()]  # noqa: NPY002
        kinds = [type(settings[key]).__name__ for key in ("pair", "array", "rate")]
        return {"draws": BUFFER[:], "nested": settings["nested"], "array": settings["array"], "kinds": kinds}

    settings = {"nested": [[7]], "pair": (4, 75), "array": np.zeros(2), "rate": np.float32(0.5), "cap": np.inf}
    return Protocol("careless", run, {"a": settings, "b": settings}, range(3))


def test_a_run_gets_a_copy_of_the_very_settings_and_seeded_generators(tmp_path):
    protocol = careless()
    study = run_sweep(protocol, tmp_path, jobs=1)
    assert study["b"]["nested"].tolist() == [[[7, seed]] for seed in range(3)] and (study["b"]["array"] == 1).all()
    assert study["a"]["kinds"][0].tolist() == ["tuple", "ndarray", "float32"]
    assert study.config["a"] == {"nested": [[7]], "pair": [4, 75], "array": [0, 0], "rate": 0.5, "cap": np.inf}
    assert protocol.arms["a"]["nested"] == [[7]] and run_sweep(protocol, tmp_path).config == study.config
    by_torch = torch.rand(1, generator=torch.Generator().manual_seed(1)).item()
    assert study["b"]["draws"][1].tolist() == [by_torch, np.random.RandomState(1).rand(), random.Random(1).random()]


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_threads_and_processes_give_the_same_study(tmp_path, backend):
    with joblib.parallel_config(backend):
        together = run_sweep(careless(), tmp_path / "together", jobs=2)
    assert_equal(together.arms, run_sweep(careless(), tmp_path, jobs=1).arms)


def test_a_threaded_dask_worker_gives_the_same_study(tmp_path):
    options = {"n_workers": 1, "threads_per_worker": 4, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.Client(processes=False, protocol="tcp", **options), joblib.parallel_config("dask"):
        together = run_sweep(careless(), tmp_path / "together")
    assert_equal(together.arms, run_sweep(careless(), tmp_path, jobs=1).arms)


def test_the_callers_state_is_put_back(tmp_path):
    def run(settings, seed, device):
        found = {"dtype": str(torch.get_default_dtype()), "grad": torch.is_grad_enabled(), "draws": draws()}
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)
        return found

    def states():
        return torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()  # noqa: NPY002

    before = states()
    study = run_sweep(Protocol("state", run, {"a": {}}, [0, 2**40 + 1]), tmp_path, jobs=1)
    assert_equal(states(), before)
    assert study["a"]["grad"].all() and set(study["a"]["dtype"]) == {"torch.float32"}


def test_a_sweep_inside_a_run_neither_blocks_nor_moves_its_generators(tmp_path):
    def run(settings, seed, device):
        if settings["nested"]:
            run_sweep(careless(), tmp_path / str(seed), jobs=2)
        return {"draws": draws()}

    with joblib.parallel_config("threading"):
        study = run_sweep(Protocol("outer", run, {"a": {"nested": 1}, "b": {"nested": 0}}, range(2)), tmp_path, jobs=2)
    assert_equal(study["a"], study["b"])
