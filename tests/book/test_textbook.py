"""What every chapter owes its reader, read from the sources."""

import ast
import re
from pathlib import Path

import jupytext
import pytest
from pybtex.database import parse_file

BOOK = Path(__file__).parents[2] / "book"
CHAPTERS = sorted(path.stem for path in BOOK.glob("[0-9]*.py"))
TEXTS = [BOOK.parent / "README.md", *sorted(BOOK.glob("*.py")), *sorted(BOOK.glob("*.md"))]
PRIVATE_WORDS = r"\b(?:the paper\b|h[eo]lds? (?:\S+ ){0,2}still|kink|crease|resting point|sick|mended|luck|calms?\b)"
each_chapter = pytest.mark.parametrize("name", CHAPTERS)


def cells(name):
    return jupytext.read(BOOK / f"{name}.py").cells


def prose(name):
    return "\n\n".join(cell.source for cell in cells(name) if cell.cell_type == "markdown")


def sections(name):
    """Split a chapter's cells into those on show, and a list of cells for each folded section."""
    shown = []
    folds = []
    depth = None
    for cell in cells(name):
        heading = re.match("#+ ", cell.source) if cell.cell_type == "markdown" else None
        if heading and depth and len(heading[0]) <= depth:
            depth = None
        if "fold" in cell.metadata.get("tags", ()):
            depth = len(heading[0])
            folds.append([])
        (folds[-1] if depth else shown).append(cell)
    return shown, folds


def page(name):
    return (BOOK / f"{name}.md").read_text(encoding="utf-8")


@each_chapter
def test_visible_code_is_short_and_checks_are_folded(name):
    shown, _ = sections(name)
    visible = [cell.source for cell in shown if cell.cell_type == "code" and not cell.metadata.get("tags")]
    statements = [node for code in visible for node in ast.walk(ast.parse(code))]
    assert visible and sum(isinstance(node, ast.Assert) for node in statements) <= 1
    assert not any("views.table" in code for code in visible)
    assert max(len(line) for code in visible for line in code.splitlines()) <= 88


@each_chapter
def test_it_ends_with_solved_exercises_and_further_reading(name):
    text = prose(name)
    assert re.findall(r"^## (.*)", text, re.MULTILINE)[-2:] == ["Exercises", "Further reading"]
    exercises = re.findall(r"^### Exercise \d: (\w+)", text, re.MULTILINE)
    assert set(exercises) == {"derive", "implement", "explore"}
    answers = [rest for heading, *rest in sections(name)[1] if heading.source == "#### Answer"]
    assert len(answers) == len(exercises)
    assert all(any("assert " in cell.source for cell in answer) for answer in answers)
    assert text.split("## Further reading")[1].count("](http") >= 3


@each_chapter
def test_a_folded_heading_stands_alone_in_its_cell(name):
    """JupyterLab hides the cells after a collapsed heading, and not the rest of its own."""
    assert all("\n" not in heading.source for heading, *_ in sections(name)[1])


@each_chapter
def test_an_answers_reasoning_is_prose_and_not_comments_which_do_not_wrap(name):
    code = [cell.source for fold in sections(name)[1] for cell in fold if cell.cell_type == "code"]
    assert not re.findall(r"^#.*\n#.*", "\n\n".join(code), re.MULTILINE)


@pytest.mark.parametrize("path", TEXTS, ids=lambda path: path.stem)
def test_it_uses_the_fields_words(path):
    assert not re.findall(PRIVATE_WORDS, path.read_text(encoding="utf-8"), re.IGNORECASE)


@each_chapter
def test_no_figure_is_numbered_by_hand(name):
    assert not re.findall(r"Figures? \d+\.\d", prose(name))


@each_chapter
def test_an_equation_in_a_quotation_keeps_to_one_line(name):
    """JupyterLab takes the quotation's marks on further lines for signs of inequality."""
    assert not re.findall(r"^> *\$\$ *$", prose(name), re.MULTILINE)


@each_chapter
def test_no_link_leads_to_a_later_chapters_equation_or_statement(name):
    targets = re.findall(r"\((\w+)\.ipynb#(?:eq|thm)-", prose(name))
    assert all(target <= name for target in targets)


def test_a_link_to_a_label_names_the_chapter_that_has_it():
    """The pages find a label anywhere, but JupyterLab follows the link as it is written."""
    texts = {name: prose(name) for name in ["index", *CHAPTERS]} | {"notation": page("notation")}
    for name, text in texts.items():
        for target, label in re.findall(r"\((?:(\w+)\.ipynb)?#((?:fig|eq|thm)-[\w-]+)\)", text):
            assert f'<a id="{label}">' in texts[target or name], f"{name} links to {label}"


def test_every_source_in_the_bibliography_is_cited():
    text = "".join(map(prose, CHAPTERS))
    entries = parse_file(BOOK / "references.bib", encoding="utf-8").entries
    assert [key for key, entry in entries.items() if f"]({entry.fields['url']})" not in text] == []


def test_every_verdict_links_to_a_section():
    rows = [line.split(" | ") for line in page("replication").splitlines()]
    evidence = [row[2] for row in rows if len(row) == 5 and row[2] != "Evidence"]
    assert len(evidence) > 40 and all(".ipynb#" in cell for cell in evidence)


def test_the_performance_page_has_measures_and_no_targets():
    tables = [path.read_text(encoding="utf-8") for path in (BOOK / "results" / "benchmarks").glob("*.md")]
    assert tables and not re.findall(r"\(target|missed", "".join(tables))
