import json

import numpy as np
import pytest
from numpy.testing import assert_equal

from rlbias_core import results
from rlbias_core.results import ResultError, Study, load, save
from rlbias_core.statistics import proportion

ARMS = {
    "a/b, <γ>": {"x/y": np.eye(2), "status": np.array(["finished", "collapsed"])},
    "c": {"z": np.array([np.nan])},
}
STUDY = Study("demo", {"a/b, <γ>": {"lr": 0.1}, "c": {}}, {"a/b, <γ>": [0, 5], "c": [1]}, {"numpy": "2"}, ARMS)


def test_round_trip(tmp_path):
    save(tmp_path / "new" / "demo.npz", STUDY)
    assert_equal(vars(load(tmp_path / "new" / "demo.npz")), vars(STUDY))
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["demo.npz"]
    with pytest.raises(ResultError, match="exists"):
        save(tmp_path / "new" / "demo.npz", STUDY)


def test_format_1_as_written_by_hand_opens(tmp_path):
    meta = {"format": 1, "arms": ["a"], "name": "n", "config": {"a": {}}, "seeds": {"a": [3]}, "versions": {}}
    np.savez(tmp_path / "n.npz", meta=json.dumps(meta).encode(), **{"0/loss": [[1.0, 2.0]]})
    assert load(tmp_path / "n.npz")["a"]["loss"].tolist() == [[1.0, 2.0]]


def test_every_truncation_is_named(tmp_path):
    path = tmp_path / "demo.npz"
    save(path, STUDY)
    whole = path.read_bytes()
    for length in range(0, len(whole), 37):
        path.write_bytes(whole[:length])
        with pytest.raises(ResultError, match="truncated"):
            load(path)


def test_foreign_and_newer_files_are_named(tmp_path, monkeypatch):
    np.savez(tmp_path / "foreign.npz", x=[1])
    with pytest.raises(ResultError, match="not a result file"):
        load(tmp_path / "foreign.npz")
    with monkeypatch.context() as patch:
        patch.setattr(results, "FORMAT", results.FORMAT + 1)
        save(tmp_path / "newer.npz", STUDY)
    with pytest.raises(ResultError, match="newer than"):
        load(tmp_path / "newer.npz")


def test_a_proportion_of_none_has_width():
    assert f"{proportion([False] * 20):.1%}" == "0.0% (0.0% to 16.1%)"
