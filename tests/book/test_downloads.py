"""The stand-alone files and the launch buttons, in a scratch book. No address here is ever contacted."""

import base64
import importlib
import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest.mock import Mock

import nbformat
import pytest
import yaml
from IPython.core.inputtransformer2 import TransformerManager
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from sphinx.errors import ConfigError

ROOT = Path(__file__).parents[2]
REPOSITORY = "https://github.com/example.invalid/book"  # no account can have a dot in its name
PAGES = "https://example.invalid.github.io/book/"
CHAPTER = """\
# A chapter

![The layout](_static/layout.svg)
See [the notes](notes.md), [a heading](notes.md#bairds-star) and [the top](#a-chapter).
[A paper](https://example.invalid/notes.md) and `steps[0](x)` stay, and so does `</script> θ $&`."""
NOTES = """\
# Notes

## Baird's star

[Back](index.ipynb)

```{include} table.txt
```
"""


def build(folder, repository):
    settings = {
        "title": "Scratch",
        "execute": {"execute_notebooks": "off"},
        "sphinx": {
            "local_extensions": {"downloads": str(ROOT / "scripts")},
            "config": {"myst_heading_anchors": 2},
        },
    }
    (folder / "_config.yml").write_text(yaml.safe_dump(settings | repository), encoding="utf-8")
    subprocess.run([Path(sys.executable).with_name("jupyter-book"), "build", folder, "-W"], check=True)
    return folder / "_build" / "html"


def write_book(folder):
    book = folder / "book"
    shutil.copytree(ROOT / "book" / "_static", book / "_static")
    toc = "format: jb-book\nroot: book/index\nchapters: [{file: book/notes}]\n"
    (folder / "_toc.yml").write_text(toc, encoding="utf-8")
    (book / "notes.md").write_text(NOTES, encoding="utf-8")
    (book / "table.txt").write_text("An included line.", encoding="utf-8")
    ran = new_code_cell("print(1)", execution_count=1, outputs=[new_output("stream", text="1")])
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    metadata = {"kernelspec": kernel, "jupytext": {"formats": "ipynb,py:percent"}}
    nbformat.write(new_notebook(cells=[new_markdown_cell(CHAPTER), ran], metadata=metadata), book / "index.ipynb")


def read(path):
    return path.read_text(encoding="utf-8")


def carried(page):
    """The file that a page carries, as it is saved from the published book."""
    file = json.loads(re.search(r'<script id="page-file"[^>]*>(.*?)</script>', read(page))[1])
    return PAGES.join(file["parts"])


def check_chapter(text):
    notebook = nbformat.reads(text, as_version=4)
    nbformat.validate(notebook)
    notice, install, prose, code = notebook.cells
    command = f'pip install "rlbias-core[book] @ {PAGES}package/'
    assert command in notice.source and f"%{command}".replace("[book]", "[mujoco,sb3]") in install.source
    picture = base64.b64encode((ROOT / "book" / "_static" / "layout.svg").read_bytes()).decode()
    expected = CHAPTER.replace("(_static/layout.svg", f"(data:image/svg+xml;base64,{picture}")
    expected = expected.replace("(notes.md", f"({PAGES}book/notes.html").replace("#bairds-star", "#baird-s-star")
    assert prose.source == expected
    assert code.source == "print(1)" and not code.outputs and "jupytext" not in notebook.metadata


def check_wheel(path):
    """It holds the package's data as well as its code."""
    package = ROOT / "rlbias_core"
    wanted = [*package.rglob("*.py"), *package.rglob("*.js"), *package.rglob("*.css"), *package.glob("stored/*.npz")]
    with zipfile.ZipFile(path) as wheel:
        assert {file.relative_to(ROOT).as_posix() for file in wanted} <= set(wheel.namelist())


def test_the_repositorys_address_turns_the_buttons_on_and_off(tmp_path):
    write_book(tmp_path)
    html = build(tmp_path, {"repository": {"url": REPOSITORY}})
    chapter = read(html / "book" / "index.html")
    assert '"https://colab.research.google.com/github/example.invalid/book/blob/gh-pages/binder/index.ipynb"' in chapter
    assert '"https://mybinder.org/v2/gh/example.invalid/book/gh-pages?urlpath=lab/tree/binder/index.ipynb"' in chapter
    assert "launch-buttons" not in read(html / "book" / "notes.html")
    check_chapter(read(html / "binder" / "index.ipynb"))
    wheel = read(html / "binder" / "requirements.txt").removesuffix("[book]\n")
    check_wheel(html / wheel)

    build(tmp_path, {})
    for file in [*html.rglob("*.html"), *html.glob("binder/*")]:
        assert not re.search("colab|mybinder|executablebooks|example.invalid/book|github.io", read(file)), file
    check_chapter(carried(html / "book" / "index.html"))
    notes = carried(html / "book" / "notes.html")
    assert notes == f"# Notes\n\n## Baird's star\n\n[Back]({PAGES}book/index.html)\n\nAn included line.\n"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module


def test_the_first_cell_installs_only_a_missing_package(script, tmp_path, monkeypatch):
    cell = TransformerManager().transform_cell(script("standalone").INSTALL.format(wheel="WHEEL"))
    shell = Mock()
    exec(cell, {"get_ipython": lambda: shell})
    shell.run_line_magic.assert_not_called()

    (tmp_path / "rlbias_core" / "__pycache__").mkdir(parents=True)  # pip uninstall leaves numba's cache behind
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(tmp_path)])
        exec(cell, {"get_ipython": lambda: shell})
    shell.run_line_magic.assert_called_once_with("pip", 'install "rlbias-core[mujoco,sb3] @ WHEEL"')


@pytest.mark.parametrize(
    ("url", "pages"),
    [
        (REPOSITORY + "/", PAGES),
        (REPOSITORY + ".git", PAGES),
        ("https://github.com/Example.invalid/example.invalid.github.io", "https://example.invalid.github.io/"),
    ],
)
def test_the_pages_address_follows_from_the_repositorys(script, url, pages):
    assert script("launch").Repository.at(url).pages() == pages


@pytest.mark.parametrize("url", ["https://example.invalid/owner/book", REPOSITORY + "/tree/main", "owner/book"])
def test_any_other_address_is_refused(script, url):
    with pytest.raises(ConfigError, match="OWNER/NAME"):
        script("launch").Repository.at(url)
