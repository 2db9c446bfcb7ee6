"""A Sphinx extension for reading the pages on a phone, in the dark, by keyboard and from ``file://``."""

import json
import re
from pathlib import Path
from typing import Any

from bs4 import BeautifulSoup, Tag
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.config import Config

CODE = re.compile("<pre.*?</pre>", re.DOTALL)
PASSAGES = "p:not(tr p), tbody tr, pre"
NOT_PASSAGES = "script, style, .rlbias-explorer, .toctree-wrapper, .column-name, .headerlink"


def configure(app: Sphinx, config: Config) -> None:
    config.html_context["default_mode"] = "auto"
    # A screen reader reads the MathML that MathJax hides beside each formula, and needs no tab stop for that.
    config.mathjax3_config = {"options": {"menuOptions": {"settings": {"inTabOrder": False}}}}
    # Sphinx would fetch each page for its excerpt, which file:// forbids. search.js writes them instead.
    config.html_show_search_summary = False


def name_cells(app: Sphinx, doctree: nodes.document, page: str) -> None:
    """Put its column's name in each cell of a table. A phone shows these, and each row as a card."""
    for head in doctree.findall(nodes.thead):
        head.parent.parent["classes"].append("cards")
        for row in head.next_node(nodes.tbody, descend=False, siblings=True):
            for heading, cell in zip(head[0], row, strict=True):
                if heading.astext() and cell.astext():
                    name = heading[0].deepcopy()
                    name["classes"].append("column-name")
                    cell.insert(0, name)


def name_passages(app: Sphinx, doctree: nodes.document, page: str) -> None:
    """Give an id to each paragraph, row, block of code and cell's output, so that a search hit can land on it."""

    def is_passage(node: nodes.Node) -> bool:
        if isinstance(node, nodes.container):
            return "cell_output" in node["classes"]
        return isinstance(node, nodes.paragraph | nodes.row | nodes.literal_block | nodes.doctest_block)

    for number, node in enumerate(doctree.findall(is_passage)):
        node["ids"] = node["ids"] or [f"passage-{number}"]


def prepare_search(app: Sphinx, page: str, template: str, context: dict[str, Any], doctree: object) -> None:
    if page == "search":
        app.add_js_file("passages.js", loading_method="defer")
        app.add_js_file("search.js", loading_method="defer")


def write_passages(app: Sphinx, error: Exception | None) -> None:
    """Write the text of every page as a script, from which search.js takes its excerpts."""
    if error or app.builder.name != "html":
        return
    pages = [app.builder.get_target_uri(page) for page in sorted(app.env.found_docs)]
    book = {page: passages(Path(app.outdir, page).read_text(encoding="utf-8")) for page in pages}
    Path(app.outdir, "_static", "passages.js").write_text(f"const PASSAGES = {json.dumps(book)};", encoding="utf-8")


def passages(html: str) -> list[dict[str, Any]]:
    """Return a page's paragraphs, rows and lines of code, with the nearest id and the sections around each."""
    html = html[html.index("<article") : html.rindex("</article>")]
    html = CODE.sub(lambda code: re.sub("</?span[^>]*>", "", code[0]), html)  # most of a page's tags, and slow to parse
    article = BeautifulSoup(html, "html.parser").select_one("article")
    for element in article.select(NOT_PASSAGES):
        element.extract()
    return [
        {
            "text": text,
            "code": element.name == "pre",
            "id": element.get("id") or element.find_parent(id=True)["id"],
            "sections": [section["id"] for section in element.find_parents("section")],  # innermost first
        }
        for element in article.select(PASSAGES)
        for text in texts(element)
        if text
    ]


def texts(element: Tag) -> list[str]:
    if element.name == "pre":
        return [line.strip() for line in element.get_text().splitlines()]
    parts = element.select("td, th") if element.name == "tr" else [element]
    return [" · ".join(re.sub(r"\s+", " ", part.get_text()).strip() for part in parts)]


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("config-inited", configure)
    app.connect("doctree-resolved", name_cells)
    app.connect("doctree-resolved", name_passages)
    app.connect("html-page-context", prepare_search)
    app.connect("build-finished", write_passages)
    app.set_html_assets_policy("always")  # so that the search page has MathJax
    app.add_js_file("links.js", loading_method="defer")
    app.add_js_file("pictures.js", loading_method="defer")
    app.add_js_file("scrolling.js", loading_method="defer")
    return {"parallel_read_safe": True}
