"""``make sync`` in a scratch clone with one chapter."""

import json
import os
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCRIPT = Path("book/index.py")
NOTEBOOK = Path("book/index.ipynb")
EITHER_ORDER = pytest.mark.parametrize(("older", "newer"), [(SCRIPT, NOTEBOOK), (NOTEBOOK, SCRIPT)])


@pytest.fixture
def sync(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "scripts")
    Path("book").mkdir()
    for path in (SCRIPT, NOTEBOOK, "book/jupytext.toml"):
        shutil.copy(ROOT / path, path)
    author = ["-c", "user.name=A reader", "-c", "user.email=reader@example.org", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Start"]):
        subprocess.run(["git", *command], check=True, capture_output=True)
    return runpy.run_path(str(ROOT / "scripts" / "sync.py"))["main"]


def text(path):
    return path.read_text(encoding="utf-8")


def edit(path, old, new):
    assert old in text(path)
    path.write_text(text(path).replace(old, new), encoding="utf-8")


def age(path):
    os.utime(path, (0, 10**9))


def ids():
    return [cell["id"] for cell in json.loads(text(NOTEBOOK))["cells"]]


def files():
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path("book").iterdir()}


@pytest.mark.parametrize("older", [SCRIPT, NOTEBOOK])
def test_a_fresh_clone_is_left_alone(sync, older):
    age(older)
    before = files()
    assert sync() == 0 and files() == before


@EITHER_ORDER
def test_an_edit_reaches_the_other_file_and_changes_nothing_else(sync, older, newer):
    expected = text(older).replace("landscape_explorer()", "wall_explorer()")
    edit(newer, "landscape_explorer()", "wall_explorer()")
    age(older)
    assert sync() == 0 and text(older) == expected
    assert not Path(".replaced").exists()


@EITHER_ORDER
@pytest.mark.parametrize("in_git", [True, False])
def test_when_both_were_edited_the_older_is_kept_aside(sync, capsys, older, newer, in_git):
    if not in_git:
        shutil.rmtree(".git")
    edit(older, "What held", "The older edit")
    edit(newer, "Run it", "The newer edit")
    age(older)
    assert sync() == 0
    assert "The newer edit" in text(older) and "The newer edit" in text(newer)
    (copy,) = Path(".replaced").iterdir()
    assert "The older edit" in text(copy) and str(copy) in capsys.readouterr().out


@EITHER_ORDER
def test_a_file_that_was_only_saved_again_does_not_undo_an_edit(sync, capsys, older, newer):
    edit(older, "What held", "An edit")
    age(older)
    before = files()
    assert sync() == 1 and files() == before
    assert f"touch {older}" in capsys.readouterr().err
    older.touch()
    age(newer)
    assert sync() == 0 and "An edit" in text(newer)


def test_another_editors_kernel_stays_out_of_the_script_and_its_outputs_stay(sync):
    expected = text(SCRIPT).replace("What held", "An edit")
    first_ids = ids()
    edit(NOTEBOOK, "What held", "An edit")
    edit(NOTEBOOK, '"display_name": "Python 3"', '"display_name": ".venv"')
    edit(NOTEBOOK, '"outputs": []', '"outputs": [{"output_type": "stream", "name": "stdout", "text": "An output"}]')
    age(SCRIPT)
    assert sync() == 0 and text(SCRIPT) == expected
    assert "An output" in text(NOTEBOOK) and ids() == first_ids


@pytest.mark.parametrize("missing", [SCRIPT, NOTEBOOK])
def test_a_lone_file_gets_its_partner(sync, missing):
    missing.unlink()
    assert sync() == 0 and text(SCRIPT) == text(ROOT / SCRIPT)
    assert json.loads(text(NOTEBOOK))["metadata"]["kernelspec"]["name"] == "python3"
    before = files()
    assert sync() == 0 and files() == before


@pytest.mark.parametrize("damage", ["", "<<<<<<< HEAD\n{}"])
def test_a_broken_notebook_is_named_and_spoils_nothing(sync, capsys, damage):
    NOTEBOOK.write_text(damage, encoding="utf-8")
    before = files()
    assert sync() == 1 and files() == before
    assert "index was left as it is" in capsys.readouterr().err


def test_a_cell_that_a_page_folds_is_folded_in_the_notebook_and_the_script_is_silent_about_it(sync):
    NOTEBOOK.unlink()
    assert sync() == 0
    code = [cell for cell in json.loads(text(NOTEBOOK))["cells"] if cell["cell_type"] == "code"]
    assert code and all(cell["metadata"]["jupyter"] == {"source_hidden": True} for cell in code)
    SCRIPT.unlink()
    assert sync() == 0 and "source_hidden" not in text(SCRIPT)


def test_a_heading_is_collapsed_in_the_notebook_only_while_it_has_the_tag(sync):
    SCRIPT.write_text(text(SCRIPT) + '\n# %% [markdown] tags=["fold"]\n# ### Answer\n', encoding="utf-8")
    age(NOTEBOOK)
    assert sync() == 0 and '"jp-MarkdownHeadingCollapsed": true' in text(NOTEBOOK) and "Collapsed" not in text(SCRIPT)
    edit(SCRIPT, ' tags=["fold"]', "")
    age(NOTEBOOK)
    assert sync() == 0 and "Collapsed" not in text(NOTEBOOK)
