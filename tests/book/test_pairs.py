import json
import subprocess
from pathlib import Path

import jupytext
import pytest

BOOK = Path(__file__).parents[2] / "book"
NAMES = sorted({path.stem for suffix in ("py", "ipynb") for path in BOOK.glob(f"*.{suffix}")})


def cells(path):
    return [
        (cell.cell_type, cell.source, cell.metadata.get("tags"), cell.metadata.get("mystnb"))
        for cell in jupytext.read(path).cells
    ]


@pytest.mark.parametrize("name", NAMES)
def test_the_notebook_matches_its_script(name):
    assert cells(BOOK / f"{name}.ipynb") == cells(BOOK / f"{name}.py"), "run `make sync`"


@pytest.mark.skipif(not (BOOK.parent / ".git").exists(), reason="This is not a git clone.")
@pytest.mark.parametrize("name", NAMES)
def test_no_outputs_are_committed(name):
    staged = subprocess.run(["git", "show", f":./{name}.ipynb"], cwd=BOOK, capture_output=True).stdout
    staged_cells = json.loads(staged)["cells"] if staged else []
    assert not any(cell.get("outputs") for cell in staged_cells), "run `make clear-outputs`, then `git add`"


@pytest.mark.parametrize("name", NAMES)
def test_every_chapter_is_in_the_book(name):
    assert f"book/{name}\n" in (BOOK.parent / "_toc.yml").read_text(encoding="utf-8")
