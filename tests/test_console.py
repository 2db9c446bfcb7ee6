"""Printing on a console that is not UTF-8, and what a missing package tells the reader to do."""

import io
import re
import sys
import tomllib
from pathlib import Path

import pytest

from rlbias_core import views
from rlbias_core._drawing.notebook import for_console
from rlbias_core.diagnose import diagnose_q
from rlbias_core.experiments.cli import main
from rlbias_core.policy._mujoco import BatchSimulator
from rlbias_core.problems import four_states
from rlbias_core.value import linear_q

ROOT = Path(__file__).parents[1]


def printed(encoding, work):
    with pytest.MonkeyPatch.context() as patch:
        console = io.TextIOWrapper(io.BytesIO(), encoding)
        patch.setattr(sys, "stdout", console)
        work()
    console.seek(0)
    return console.read()


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [
        ("utf-8", "γ 5°"),
        ("cp1252", r"\N{GREEK SMALL LETTER GAMMA} 5°"),
        ("ascii", r"\N{GREEK SMALL LETTER GAMMA} 5\N{DEGREE SIGN}"),
    ],
)
def test_only_what_the_console_lacks_is_spelled_out(encoding, expected):
    assert printed(encoding, lambda: print(for_console("γ 5°"), end="")) == expected


def test_any_character_prints():
    everything = "".join(map(chr, [*range(0x3400), 0xD800, 0xE000, 0x1F600]))
    assert len(printed("ascii", lambda: print(for_console(everything)))) > len(everything)


def test_a_tables_columns_stay_in_line():
    table = views.table(["γ", "loss"], [["δ", 1], ["x", 2]])
    lines = printed("cp1252", lambda: print(table)).splitlines()
    assert lines[0].index("loss") == lines[1].index("1") == lines[2].index("2")


def test_a_report_and_the_command_print():
    batch = four_states.batch()
    report = diagnose_q(linear_q(batch, [-2, 1]), batch, 0.9)
    assert "DELTA" in printed("ascii", lambda: print(report, report.stability))
    assert "δ" in printed("utf-8", lambda: print(report))
    assert "saddles" in printed("ascii", lambda: main(["list"]))


@pytest.mark.parametrize("missing", ["mujoco", "mujoco.batch"])
def test_the_hint_for_mujoco_names_the_version_that_we_need(monkeypatch, missing):
    monkeypatch.delitem(sys.modules, "mujoco.batch", raising=False)
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(ImportError) as raised:
        BatchSimulator("Hopper-v5", 1)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert re.search('pip install "(.*)"$', str(raised.value))[1] in project["optional-dependencies"]["mujoco"]
