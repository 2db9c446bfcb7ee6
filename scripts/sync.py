"""``make sync``: give both files of each chapter the cells of the one that was saved last, and lose no edit."""

import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import jupytext
from folds import collapse
from jupytext.combine import combine_inputs_with_outputs
from jupytext.config import load_jupytext_configuration_file
from nbformat import NotebookNode
from nbformat.v4 import new_notebook

BOOK = Path("book")
REPLACED = Path(".replaced")
CONFIG = load_jupytext_configuration_file(str(BOOK / "jupytext.toml"))
FORMATS = {".py": "py:percent", ".ipynb": "ipynb"}


def main() -> int:
    """Sync every chapter that can be, and return the exit status."""
    status = 0
    for name in sorted({path.stem for path in BOOK.glob("[!.]*") if path.suffix in FORMATS}):
        try:
            sync(BOOK / f"{name}.py", BOOK / f"{name}.ipynb")
        except ValueError as error:
            print(f"{name} was left as it is. {error}", file=sys.stderr)
            status = 1
    return status


def sync(script: Path, notebook: Path) -> None:
    if not notebook.exists():
        write(read(script), notebook)
        return
    if not script.exists():
        write(read(notebook), script)
        return
    if as_script(read(notebook)) == script.read_text(encoding="utf-8"):
        return
    if cells(read(script)) != cells(read(notebook)):
        older, newer = sorted([notebook, script], key=lambda path: path.stat().st_mtime_ns)
        protect(older, newer)
        if newer == notebook:
            write(new_notebook(cells=read(notebook).cells, metadata=read(script).metadata), script)
    # The header always comes from the script, because each editor renames the notebook's kernel.
    if as_script(read(script)) != as_script(read(notebook)):
        write(combine_inputs_with_outputs(read(script), read(notebook)), notebook)


def protect(older: Path, newer: Path) -> None:
    """Before a file is rewritten, copy it unless git has its cells. Refuse if the other is newer only by its date."""
    if is_committed(older):
        return
    if is_committed(newer):
        raise ValueError(
            f"{newer} was saved last, but only {older} has edits. To keep them: touch {older}. "
            f"To drop them: git restore {older}. Then try again."
        )
    REPLACED.mkdir(exist_ok=True)
    copy = REPLACED / f"{older.stem}.{datetime.now():%Y%m%d-%H%M%S-%f}{older.suffix}"
    shutil.copy2(older, copy)
    print(f"{newer} is newer than {older}. If you edited both, the older one's edits are in {copy}")


def is_committed(path: Path) -> bool:
    """Whether a file's cells are those of the last commit. Outside a git clone, none are."""
    if not shutil.which("git"):
        return False
    shown = subprocess.run(["git", "show", f"HEAD:./{path.as_posix()}"], capture_output=True, encoding="utf-8")
    return shown.returncode == 0 and cells(parse(shown.stdout, path)) == cells(read(path))


def cells(chapter: NotebookNode) -> str:
    """Return the cells' text and tags, without outputs or a header."""
    return as_script(new_notebook(cells=chapter.cells))


def as_script(chapter: NotebookNode) -> str:
    return jupytext.writes(chapter, FORMATS[".py"], config=CONFIG)


def parse(text: str, path: Path) -> NotebookNode:
    return jupytext.reads(text, FORMATS[path.suffix], config=CONFIG)


def read(path: Path) -> NotebookNode:
    return parse(path.read_text(encoding="utf-8"), path)


def write(chapter: NotebookNode, path: Path) -> None:
    chapter.metadata.get("jupytext", {}).pop("text_representation", None)  # it would name jupytext's version
    collapse(chapter)
    jupytext.write(chapter, path, fmt=FORMATS[path.suffix], config=CONFIG)
    print(f"Wrote {path}")


if __name__ == "__main__":
    sys.exit(main())
