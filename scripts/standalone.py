"""A page of the book as one file, which needs no other file beside it."""

import base64
import mimetypes
import re
from dataclasses import dataclass
from pathlib import Path

import nbformat
from folds import collapse
from nbformat.v4 import new_code_cell, new_markdown_cell
from sphinx.environment import BuildEnvironment

import rlbias_core

WHEEL = f"package/rlbias_core-{rlbias_core.__version__}-py3-none-any.whl"  # its path among the pages
TARGET = re.compile(r"(?<=\]\()(?P<file>[^\s():#]+)(?:#(?P<label>[^\s()]+))?(?=\))")  # of a link or a picture
INCLUDE = re.compile(r"^```\{include\} (?P<file>\S+)\n```$", re.MULTILINE)
NOTICE = """\
This notebook is a page of [{title}]({page}). It needs Python 3.11 or later, and one command:

```sh
pip install "rlbias-core[book] @ {wheel}"
```

The next cell installs the package if it is missing. If an import then fails, run this and restart the kernel."""
INSTALL = """\
import os
from importlib.metadata import distributions

os.environ.setdefault("OMP_NUM_THREADS", "1")  # more are slower on a busy machine
if not list(distributions(name="rlbias-core")):
    %pip install "rlbias-core[mujoco,sb3] @ {wheel}"
"""


@dataclass
class Standalone:
    """Writes the files for a book whose pages are at ``address``, which ends in a slash."""

    env: BuildEnvironment
    address: str

    def text(self, page: str) -> str:
        source = Path(self.env.doc2path(page))
        if source.suffix == ".ipynb":
            return self.notebook(page, source)
        return self.markdown(source.read_text(encoding="utf-8"), source.parent)

    def notebook(self, page: str, source: Path) -> str:
        """Return a chapter without outputs, after two cells that install the package."""
        notebook = nbformat.read(source, as_version=4)
        notebook.metadata.pop("jupytext", None)  # or saving it would also write a script
        collapse(notebook)  # even if it was last saved with an answer open
        for cell in notebook.cells:
            if cell.cell_type == "markdown":
                cell.source = self.markdown(cell.source, source.parent)
            if cell.cell_type == "code":
                cell.update(outputs=[], execution_count=None)
        wheel = self.address + WHEEL
        notice = NOTICE.format(title=self.env.config.html_title, page=self.link(page), wheel=wheel)
        notebook.cells[:0] = [
            new_markdown_cell(notice, id="notice"),
            new_code_cell(INSTALL.format(wheel=wheel).rstrip(), id="install"),
        ]
        return nbformat.writes(notebook)

    def markdown(self, text: str, folder: Path) -> str:
        """Point each link to another page at the book, and embed each included file and picture."""

        def included(directive: re.Match[str]) -> str:
            return (folder / directive["file"]).read_text(encoding="utf-8")

        def absolute(target: re.Match[str]) -> str:
            file = (folder / target["file"]).resolve()
            page = self.env.path2doc(file)
            if page in self.env.found_docs:
                return self.link(page, target["label"])
            return data_address(file) if file.is_file() else target[0]

        return TARGET.sub(absolute, INCLUDE.sub(included, text))

    def link(self, page: str, label: str | None = None) -> str:
        if label is None:
            return f"{self.address}{page}.html"
        headings = self.env.metadata[page].get("myst_slugs", {})
        if label in headings:  # Markdown and Sphinx name a heading differently: bairds-star, baird-s-star
            _line, label, _title = headings[label]
        return f"{self.address}{page}.html#{label}"


def data_address(file: Path) -> str:
    kind, _encoding = mimetypes.guess_type(file)
    return f"data:{kind or 'application/octet-stream'};base64,{base64.b64encode(file.read_bytes()).decode()}"
