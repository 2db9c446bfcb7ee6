"""A Sphinx extension that fails the build on a warning about our own code. Other stderr depends on the machine."""

import re
from pathlib import Path

import IPython
import nbformat
import numpy
from docutils.nodes import document
from jupyter_cache import get_cache
from sphinx.application import Sphinx
from sphinx.util import logging

import rlbias_core

# Python prints a warning as "file:line: Category: message", with the line that it holds responsible.
WARNING = re.compile(r"^(?P<file>.+?):\d+: (?P<category>\w+): .*", re.MULTILINE)
CELL = re.compile(r"ipykernel_\d+")
OUR_FOLDERS = [
    Path(rlbias_core.__file__).parent,
    Path(__file__).parents[1] / "book",
    Path(IPython.__file__).parent,  # it runs the cells, so it is named when one of them blames its caller
]


def own_warnings(stderr: str) -> list[str]:
    """Return the warnings that come from the package or a chapter, or from NumPy about their arithmetic."""
    return [warning[0] for warning in WARNING.finditer(stderr) if is_ours(warning["file"], warning["category"])]


def is_ours(file: str, category: str) -> bool:
    if category == "LandscapeWarning" or CELL.search(file):
        return True
    if category == "RuntimeWarning" and str(Path(numpy.__file__).parent) in file:
        return True
    return any(str(folder) in file for folder in OUR_FOLDERS)


def check_chapter(app: Sphinx, doctree: document) -> None:
    """Turn our warnings in a chapter's cached outputs into Sphinx's, unless a cell says what to do with its stderr."""
    source = Path(app.env.doc2path(app.env.docname))
    if source.suffix != ".ipynb":
        return
    cache = get_cache(app.env.mystnb_config.execution_cache_path)
    try:
        _key, executed = cache.merge_match_into_notebook(nbformat.read(source, as_version=4))
    except KeyError:  # it failed, and the build has said so
        return
    for number, cell in enumerate(executed.cells, 1):
        if "remove-stderr" in cell.metadata.get("tags", []) or "output_stderr" in cell.metadata.get("mystnb", {}):
            continue
        stderr = "\n".join(output.text for output in cell.get("outputs", []) if output.get("name") == "stderr")
        for warning in own_warnings(stderr):
            logging.getLogger(__name__).warning(f"Cell {number} warned: {warning}", location=app.env.docname)


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("doctree-read", check_chapter)
    return {"parallel_read_safe": True}
