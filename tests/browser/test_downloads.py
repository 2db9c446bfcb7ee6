"""The download button of the rendered book. ``make test-pages`` builds it first."""

import json
import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[2]
CHAPTER = "10_tasks"  # it needs stored results, a stored picture and MuJoCo
AWKWARD = "my böök; $HOME (1) & 5%20 #2!"
MENU = ".dropdown-download-buttons .dropdown-toggle"
BUTTON = ".btn-download-source-button"


@pytest.fixture
def book(built, tmp_path):
    """The built book, in a folder whose name would upset a shell, pip and Markdown."""
    (tmp_path / AWKWARD).symlink_to(built)
    return tmp_path / AWKWARD


@pytest.fixture(params=["file", "http"])
def address(request, book, serve):
    if request.param == "file":
        return book.as_uri()
    return book.as_uri().replace(book.parent.as_uri(), serve(book.parent))


def save(page, url, folder):
    page.goto(url)
    page.locator(MENU).hover()
    with page.expect_download() as started:
        page.locator(BUTTON).click()
    saved = folder / started.value.suggested_filename
    started.value.save_as(saved)
    return saved


def stated_command(notebook):
    notice = nbformat.read(notebook, as_version=4).cells[0]
    return re.search(r"^pip install .*", notice.source, re.MULTILINE)[0]


def install(notebook, target):
    """Run the notebook's command in a shell, but for the package alone and with no index."""
    options = f"--no-deps --no-index --no-compile --no-cache-dir --target '{target}'"
    subprocess.run(f"'{sys.executable}' -m {stated_command(notebook)} {options}", shell=True, check=True)


def test_the_stated_command_installs_the_package(browser, address, tmp_path):
    with browser.new_page() as page:
        notebook = save(page, f"{address}/book/{CHAPTER}.html?highlight=bias#what-held", tmp_path)
    assert notebook.name == f"{CHAPTER}.ipynb"
    install(notebook, tmp_path / "installed")
    assert (tmp_path / "installed" / "rlbias_core" / "stored" / "tasks.npz").exists()


def test_a_downloaded_chapter_finds_its_results_in_an_empty_folder(page, book, tmp_path, monkeypatch):
    saved = save(page, f"{book.as_uri()}/book/{CHAPTER}.html", tmp_path / "empty")
    install(saved, tmp_path / "installed")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "installed"))
    monkeypatch.setenv("PIP_DRY_RUN", "1")  # a faulty first cell must not alter this environment
    notebook = nbformat.read(saved, as_version=4)
    last = max(number for number, cell in enumerate(notebook.cells) if "results.STORED" in cell.source)
    del notebook.cells[last + 1 :]  # the rest reads no file and is slow; make test runs it
    notebook.cells.append(nbformat.v4.new_code_cell("import rlbias_core.results\nprint(rlbias_core.results.STORED)"))
    nbclient.execute(notebook, cwd=saved.parent)
    assert not notebook.cells[1].outputs, "The package was there, and pip ran."
    assert notebook.cells[-1].outputs[0].text.startswith(str(tmp_path / "installed"))


def test_a_downloaded_chapter_keeps_its_folds(page, book, tmp_path):
    cells = nbformat.read(save(page, f"{book.as_uri()}/book/{CHAPTER}.html", tmp_path), as_version=4).cells
    collapsed = [cell for cell in cells if cell.metadata.get("jp-MarkdownHeadingCollapsed")]
    assert len(collapsed) == page.locator("details.fold").count() > 0


def test_a_page_of_markdown_is_saved(page, book, tmp_path):
    saved = save(page, f"{book.as_uri()}/book/developing.html", tmp_path)
    text = saved.read_text(encoding="utf-8")
    assert saved.name == "developing.md" and text.startswith("# Developing")
    assert f"]({book.as_uri()}/book/api.html" in text and "](data:image/svg+xml;base64," in text
    assert len(page.context.pages) == 1


def test_a_linked_file_is_saved(page, book):
    page.goto(f"{book.as_uri()}/book/bibliography.html")
    with page.expect_download() as started:
        page.locator("article a[download]").click()
    assert started.value.suggested_filename == "references.bib"
    assert started.value.path().read_bytes() == (ROOT / "book" / "references.bib").read_bytes()


def test_firefox_saves_both_kinds_of_page(firefox, book, tmp_path):
    from marionette_driver import Wait

    for name in (f"{CHAPTER}.ipynb", "errata.md"):
        saved = tmp_path / "downloads" / name
        firefox.navigate(f"{book.as_uri()}/book/{saved.stem}.html")
        firefox.find_element("css selector", MENU).click()
        firefox.find_element("css selector", BUTTON).click()
        Wait(firefox, timeout=30).until(lambda _, saved=saved: saved.exists() and saved.stat().st_size)
    assert f"@ {book.as_uri()}/package/" in stated_command(saved.with_name(f"{CHAPTER}.ipynb"))
    assert len(firefox.window_handles) == 1


def test_every_link_in_a_saved_file_leads_somewhere(book):
    pages = {f"book/{path.name}": path.read_text(encoding="utf-8") for path in book.glob("book/*.html")}
    for name, html in pages.items():
        file = json.loads(re.search(r'<script id="page-file"[^>]*>(.*?)</script>', html)[1])
        text = "book:".join(file["parts"])
        assert not re.findall(r"\]\([\w./-]+\.(?:ipynb|md|png|svg)[#)]", text), name
        for target, label in re.findall(r"\]\(book:([^#)]+)#([^)]+)\)", text):
            assert f'id="{label}"' in pages[target], f"{name} links to {target}#{label}"
