"""``make book``, with the book's configuration, on one scratch chapter."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import jupytext

ROOT = Path(__file__).parents[2]
LIBRARY = """
import logging, os, sys, warnings

def chatter():
    warnings.warn("HARMLESS: the driver is too old")
    warnings.warn("HARMLESS: two thread pools", RuntimeWarning)
    logging.getLogger("fonts").warning("HARMLESS: building the font cache")
    print("HARMLESS progress", file=sys.stderr)
"""
HARMLESS = """\
# %% [markdown]
# # A chapter

# %%
import os, sys, warnings
import numpy as np
sys.path.append(os.path.abspath(".."))
import library
library.chatter()

# %%
with warnings.catch_warnings(record=True) as caught:
    warnings.warn("caught")
assert len(caught) == 1

# %% mystnb={"output_stderr": "show"}
warnings.warn("on purpose".upper())
"""
OURS = """
# %%
warnings.warn("from a cell")

# %%
warnings.warn("from a cell's caller", stacklevel=2)

# %% tags=["remove-cell"]
np.mean([]);

# %%
import rlbias_core
exec(compile("np.log(0.0)", rlbias_core.__file__, "exec"))  # as if in the package, whose modules are slow to import

# %%
class LandscapeWarning(UserWarning): ...
warnings.warn_explicit("blames a library's line", LandscapeWarning, library.__file__, 1)

# %% [markdown]
# [A broken link](nowhere.md)
"""


def build(folder, chapter):
    shutil.copytree(ROOT / "book" / "_static", folder / "book" / "_static")
    shutil.copy(ROOT / "book" / "references.bib", folder / "book")
    shutil.copytree(ROOT / "scripts", folder / "scripts")
    shutil.copy(ROOT / "Makefile", folder)
    shutil.copy(ROOT / "_config.yml", folder)
    (folder / ".venv").symlink_to(sys.prefix)
    (folder / "library.py").write_text(LIBRARY, encoding="utf-8")
    (folder / "_toc.yml").write_text("format: jb-book\nroot: book/index\n", encoding="utf-8")
    notebook = jupytext.reads(chapter, "py:percent")
    notebook.metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    jupytext.write(notebook, folder / "book" / "index.ipynb")
    jupytext.write(notebook, folder / "book" / "index.py", fmt="py:percent")
    return subprocess.run(["make", "book", "READY="], cwd=folder, capture_output=True, encoding="utf-8")


def test_harmless_stderr_neither_fails_the_build_nor_shows(tmp_path):
    done = build(tmp_path, HARMLESS)
    assert done.returncode == 0, done.stdout + done.stderr
    page = (tmp_path / "_build" / "html" / "book" / "index.html").read_text(encoding="utf-8")
    assert "HARMLESS" not in page and "ON PURPOSE" in page


def test_our_own_warnings_fail_the_build(tmp_path):
    done = build(tmp_path, HARMLESS + OURS)
    assert done.returncode != 0
    assert set(re.findall(r"WARNING: Cell (\d+) warned", done.stderr)) == {"5", "6", "7", "8", "9"}, done.stderr
    assert re.search("WARNING: .*nowhere", done.stderr)
