"""A Sphinx extension that folds a section, such as an exercise's answer, under its heading.

The heading stands alone in a Markdown cell with the tag ``fold``. ``collapse`` folds the same section in JupyterLab.
"""

import nbformat
from docutils import nodes
from sphinx.application import Sphinx

MARK = "<!-- fold -->"
HIDDEN_CODE = {"hide-input", "hide-cell"}


def collapse(notebook: nbformat.NotebookNode) -> None:
    """Fold in a notebook what its page folds, and nothing else. JupyterLab knows nothing of the tags."""
    for cell in notebook.cells:
        tags = set(cell.metadata.get("tags", ()))
        cell.metadata.pop("jupyter", None)
        cell.metadata.pop("jp-MarkdownHeadingCollapsed", None)
        if HIDDEN_CODE & tags:
            cell.metadata["jupyter"] = {"source_hidden": True}
        if "fold" in tags:  # a collapsed section stays so under Run All, and a collapsed output does not
            cell.metadata["jp-MarkdownHeadingCollapsed"] = True


def mark_headings(app: Sphinx, page: str, source: list[str]) -> None:
    """Turn the tag, which the parser drops, into a mark that it keeps."""
    if not str(app.env.doc2path(page)).endswith(".ipynb"):
        return
    notebook = nbformat.reads(source[0], as_version=4)
    for cell in notebook.cells:
        if "fold" in cell.metadata.get("tags", ()):
            cell.source += f"\n\n{MARK}"
    source[0] = nbformat.writes(notebook)


def fold_sections(app: Sphinx, doctree: nodes.document, page: str) -> None:
    """Make each marked section a disclosure, whose summary is its heading."""
    for mark in list(doctree.findall(nodes.raw)):
        if mark.astext().strip() == MARK:
            section = mark.parent
            section.insert(0, nodes.raw("", '<details class="fold"><summary>', format="html"))
            mark.replace_self(nodes.raw("", "</summary>", format="html"))
            section.append(nodes.raw("", "</details>", format="html"))


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("source-read", mark_headings)
    app.connect("doctree-resolved", fold_sections)
    return {"parallel_read_safe": True}
