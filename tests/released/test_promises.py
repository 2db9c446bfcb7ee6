"""Programs written for the released commit keep working, and the results that it stored keep opening."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal

from rlbias_core.experiments import Protocol, run_sweep
from rlbias_core.experiments.cli import main
from rlbias_core.results import load

HERE = Path(__file__).parent
RELEASED = (HERE / "names.txt").read_text(encoding="utf-8").splitlines()


def breaks(released, present):
    """Return the released parameters that a call could no longer pass as it did, and any new required ones."""
    positional = [each for each in present if not each.startswith(("*", "..."))]
    broken, kept = [], set()
    for place, old in enumerate(released):
        by_place = not old.startswith(("*", "..."))
        candidates = positional[place : place + 1] if by_place else present
        matches = [new for new in candidates if old in (new, new.partition("=")[0])]
        kept.update(matches)
        if not matches:
            broken.append(old)
    return broken + [new for new in present if new not in kept and "=" not in new and new[:2] not in ("**", "..")]


@pytest.mark.parametrize(
    ("present", "broken"),
    [
        (["a", "b=1", "*c=2"], []),
        (["a=None", "b=1", "d=0", "*e=0", "*c=2"], []),
        (["b=1", "a", "*c=2"], ["a", "b=1", "a"]),
        (["a", "*b=1", "*c=2"], ["b=1"]),
        (["a", "b=3", "*c=2"], ["b=1"]),
        (["a", "b=1", "*c=2", "*e"], ["*e"]),
    ],
)
def test_what_counts_as_a_break(present, broken):
    assert breaks(["a", "b=1", "*c=2"], present) == broken


@pytest.fixture(scope="module")
def present():
    return runpy.run_path(str(HERE / "surface.py"))["surface"]()


def test_every_documented_name_takes_its_released_arguments(present):
    faults = {}
    for line in RELEASED:
        path, _, listed = line.partition("(")
        released = list(filter(None, listed[:-1].split("; ")))
        if path not in present:
            faults[path] = "missing"
        elif path.endswith("."):
            faults[path] = sorted(set(released) - set(present[path]))
        else:
            faults[path] = breaks(released, present[path])
    assert RELEASED and not {path: fault for path, fault in faults.items() if fault}


def test_the_released_command_takes_its_released_flags(capsys):
    with pytest.raises(SystemExit):
        main(["reproduce", "--help"])
    usage = capsys.readouterr().out
    assert all(flag in usage for flag in ("--out", "--jobs", "--device"))
    assert all(name in usage for name in ("saddles", "escapes", "corrections", "off-policy", "tasks"))


def measure(settings, seed, device):
    return {"curve": np.float32([seed, settings["lr"], np.nan]), "status": "finished", "steps": seed + 1}


# format1.npz is the file that the run_sweep of commit 742a186 wrote for this protocol.
FORMAT_1 = Protocol("format1", measure, {"plain": {"lr": 0.5}, "γ/2": {"lr": 0.25, "pair": [4, 75]}}, [0, 3])


def test_a_format_1_file_opens_whole():
    study = load(HERE / "format1.npz")
    assert study.name == "format1" and study.versions["rlbias-core"] == "0.1.0"
    assert study.config == FORMAT_1.arms and study.seeds == {"plain": [0, 3], "γ/2": [0, 3]}
    expected = {
        arm: {"curve": [[0, lr, np.nan], [3, lr, np.nan]], "status": ["finished"] * 2, "steps": [1, 4]}
        for arm, lr in (("plain", 0.5), ("γ/2", 0.25))
    }
    assert_equal(study.arms, expected)
    assert study["plain"]["curve"].dtype == np.float32


def test_a_sweep_takes_a_format_1_file_as_finished(tmp_path):
    stored = (HERE / "format1.npz").read_bytes()
    (tmp_path / "format1.npz").write_bytes(stored)
    assert run_sweep(FORMAT_1, tmp_path, jobs=1)["γ/2"]["steps"].tolist() == [1, 4]
    assert (tmp_path / "format1.npz").read_bytes() == stored
