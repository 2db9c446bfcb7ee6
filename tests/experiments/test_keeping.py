"""A sweep keeps what it is given exactly, or refuses it by name, and it loses nobody's files."""

import enum
import hashlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_equal

from rlbias_core.experiments import Protocol, run_sweep
from rlbias_core.results import ResultError, Study, load, save

Level = enum.IntEnum("Level", "LOW HIGH")
LOOP = []
LOOP.append(LOOP)


def sweep(folder, run=lambda settings, seed, device: {"x": seed}, name="toy", settings=(), seeds=range(3), jobs=1):
    return run_sweep(Protocol(name, run, {"a": dict(settings)}, seeds), folder, jobs=jobs)


def returning(*measures):
    return {"run": lambda settings, seed, device: measures[seed], "seeds": range(len(measures))}


def stopping_at(last):
    def run(settings, seed, device):
        if seed == last:
            raise KeyboardInterrupt
        return {"x": seed}

    return run


def kept_seeds(folder):
    return sorted(load(path).seeds["a"][0] for path in folder.glob("toy.runs/*.npz"))


@pytest.mark.parametrize(
    "value", [np.nan, np.array([0, np.nan]), {1: 2}, {3}, Path("x"), Level.LOW, len, np.float32, 1j, b"x", LOOP]
)
def test_a_setting_that_json_would_alter_is_refused_before_the_work(tmp_path, value):
    with pytest.raises(ValueError, match=r"arms\['a'\]\['odd'\]"):
        sweep(tmp_path, settings={"odd": [value]})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"arms": {0.1: {}}}, "arms has the key 0.1"),
        ({"name": "../up"}, "must name a file inside"),
        ({"seeds": 5}, "must be a list"),
        ({"seeds": range(10**12)}, "limit of 1,000,000 runs"),
        ({"seeds": itertools.count()}, "limit of 1,000,000 runs"),
        ({"seeds": range(10**4), "arms": {str(arm): {} for arm in range(10**4)}}, "limit of 1,000,000 runs"),
    ],
)
def test_a_protocol_that_cannot_be_run_is_refused_before_the_work(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        run_sweep(replace(Protocol("toy", stopping_at(None), {"a": {}}), **change), tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("first", "second"), [({"k": 1}, {"k": True}), ({"k": [0]}, {"k": [False]}), ({}, {"k": None})]
)
def test_settings_that_only_look_equal_are_another_configuration(tmp_path, first, second):
    sweep(tmp_path, settings=first)
    with pytest.raises(ResultError, match=r"another configuration.*\['k'\]"):
        sweep(tmp_path, settings=second)


def test_measures_keep_their_values(tmp_path):
    weight = torch.tensor(0.5, requires_grad=True)
    first = {"loss": weight * 2, "list": [weight, weight.bfloat16()], "number": 1, "word": "ok", "": []}
    sweep(tmp_path, **returning(first, first | {"number": np.nan, "word": "longer"}))
    expected = {"loss": [1, 1], "list": [[0.5] * 2] * 2, "number": [1, np.nan], "word": ["ok", "longer"], "": [[], []]}
    assert_equal(load(tmp_path / "toy.npz")["a"], expected)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"m": 1}),
        ({"m": 1}, {}),
        ({"m": [1]}, {"m": [1, 2]}),
        ({"m": 1}, {"m": "failed"}),
        ({"m": 0.5}, {"m": 2**53 + 1}),
        ({"m": 0.5}, {"m": np.datetime64("2020")}),
    ],
)
def test_seeds_that_disagree_are_named_and_kept(tmp_path, first, second):
    with pytest.raises(ValueError, match=r"measure 'm' of arm 'a'.*seed \d"):
        sweep(tmp_path, **returning(first, second))
    assert kept_seeds(tmp_path) == [0, 1]


@pytest.mark.parametrize(
    "measures",
    [
        *({"m": value} for value in (None, {}, [[1], [1, 2]], [1, "a"], "a\0", np.ma.masked_equal([1, 2], 2))),
        *({name: 1} for name in (3, "a\0b", "\ud800", "x" * 70_000)),
        None,
    ],
)
def test_a_measure_that_cannot_be_stored_is_named(tmp_path, measures):
    with pytest.raises(ValueError, match="of arm 'a' at seed 1"):
        sweep(tmp_path, **returning({"m": 1}, measures))
    assert kept_seeds(tmp_path) == [0]


@pytest.mark.parametrize("can_travel", [True, False])
def test_a_failure_waits_for_the_runs_under_way_and_starts_few_more(tmp_path, can_travel):
    class Unpicklable(RuntimeError):
        def __init__(self, what, where):
            super().__init__(f"{what} at {where}")

    def run(settings, seed, device):
        if seed == 1:
            raise LookupError("stopped") if can_travel else Unpicklable("stopped", seed)
        time.sleep(0.2)
        (tmp_path / f"{seed}.done").touch()
        return {"x": seed}

    with pytest.raises(LookupError if can_travel else RuntimeError, match="stopped") as failure:
        sweep(tmp_path, run, seeds=range(100), jobs=2)
    done = sorted(int(path.stem) for path in tmp_path.glob("*.done"))
    assert kept_seeds(tmp_path) == done and done[0] == 0 and len(done) < 50
    assert ", in run" in failure.value.__notes__[0]


def test_the_users_files_outlive_the_runs(tmp_path):
    (tmp_path / "toy.runs").mkdir()
    (tmp_path / "toy.runs" / "notes.txt").write_text("keep")
    np.savez(tmp_path / "toy.runs" / "weights.npz", w=[1])
    sweep(tmp_path)
    assert sorted(path.name for path in (tmp_path / "toy.runs").iterdir()) == ["notes.txt", "weights.npz"]


def test_a_sweep_borrows_the_runs_of_another_and_leaves_them(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        sweep(tmp_path, stopping_at(2))
    assert sweep(tmp_path, stopping_at(0), seeds=[0, 1, 5])["a"]["x"].tolist() == [0, 1, 5]
    assert kept_seeds(tmp_path) == [0, 1]


def test_runs_left_by_the_first_release_resume(tmp_path):
    run = Study("toy", {"a": {}}, {"a": [0]}, {}, {"a": {"x": np.array([7])}})
    save(tmp_path / "toy.runs" / f"{hashlib.sha256(b'a').hexdigest()[:12]}-0.npz", run)
    assert sweep(tmp_path)["a"]["x"].tolist() == [7, 1, 2] and not (tmp_path / "toy.runs").exists()


def test_a_sweep_that_is_overtaken_keeps_its_runs_and_resumes(tmp_path):
    def overtaken(settings, seed, device):
        if seed == 0:
            sweep(tmp_path, settings={"k": 2})
        return {"x": -seed}

    with pytest.raises(ResultError, match="another configuration"):
        sweep(tmp_path, overtaken, settings={"k": 1})
    assert (tmp_path / "toy.npz").rename(tmp_path / "other.npz") and load(tmp_path / "other.npz").config["a"]["k"] == 2
    assert sweep(tmp_path, stopping_at(0), settings={"k": 1})["a"]["x"].tolist() == [0, -1, -2]


def test_identical_sweeps_at_once_all_end_with_the_study(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        studies = list(pool.map(lambda _: sweep(tmp_path, seeds=range(6)), range(4)))
    assert [study["a"]["x"].tolist() for study in studies] == [list(range(6))] * 4
    assert list(tmp_path.rglob("*.npz")) == [tmp_path / "toy.npz"]


def test_the_folder_is_fixed_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    sweep("~/out", name="group/toy")
    sweep("out", lambda *_: monkeypatch.chdir(tmp_path / "home") or {"x": 1})
    assert set(tmp_path.rglob("*.npz")) == {tmp_path / "home/out/group/toy.npz", tmp_path / "out/toy.npz"}
