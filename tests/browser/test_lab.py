"""Chapters in JupyterLab, which ``make lab`` starts in a copy of the project, on a loopback port."""

import json
import os
import re
import runpy
import secrets
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest

from rlbias_core.views import explorers

ROOT = Path(__file__).parents[2]
CELLS = "jupyterapp.shell.currentWidget.content"
KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python"}}
SETTINGS = {
    "ServerApp": {"ip": "127.0.0.1", "port": 0, "allow_root": True},
    "LabApp": {
        "open_browser": False,
        "expose_app_in_browser": True,
        "news_url": "",
        "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        "extension_manager": "readonly",
    },
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    copy = tmp_path_factory.mktemp("project")
    shutil.copytree(ROOT / "book", copy / "book", ignore=shutil.ignore_patterns("results"))
    shutil.copytree(ROOT / "scripts", copy / "scripts")
    shutil.copy(ROOT / "Makefile", copy)
    shutil.copy(ROOT / "pyproject.toml", copy)
    (copy / ".venv").symlink_to(sys.prefix)
    for script in (copy / "book").glob("*.py"):  # a checkout may well write the notebooks last
        os.utime(script, (0, 10**9))
    return copy


@pytest.fixture(scope="module")
def lab(browser, project):
    """The server's address and token."""
    homes = {f"JUPYTER{name}_DIR": str(project / name) for name in ("_RUNTIME", "_CONFIG", "_DATA", "LAB_WORKSPACES")}
    (project / "_CONFIG").mkdir()
    (project / "_CONFIG" / "jupyter_lab_config.json").write_text(json.dumps(SETTINGS), encoding="utf-8")
    environment = os.environ | homes | {"JUPYTER_TOKEN": secrets.token_hex()}
    command = ["make", "lab", "READY="]  # the environment is installed already
    with subprocess.Popen(command, cwd=project, env=environment, start_new_session=True) as make:
        try:
            deadline = time.monotonic() + 120
            while not list((project / "_RUNTIME").glob("jpserver-*.html")):  # written after the server's details
                assert make.poll() is None and time.monotonic() < deadline, "JupyterLab did not start."
                time.sleep(0.2)
            yield json.loads(next((project / "_RUNTIME").glob("jpserver-*.json")).read_bytes())
        finally:
            os.killpg(make.pid, signal.SIGTERM)


@contextmanager
def opened(browser, lab, notebook):
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        page.set_default_timeout(180_000)
        page.goto(f"{lab['url']}lab/workspaces/{Path(notebook).stem}/tree/{notebook}?token={lab['token']}")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        yield page


def between_two_cells(source, path):
    """Write a notebook whose middle cell is this one, so that a stray shortcut has somewhere to go."""
    cells = [nbformat.v4.new_code_cell(each) for each in ("before = 1", source, "after = 1")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=KERNEL), path)


def saves_by_keyboard(page, control):
    """Edit the first cell, click a control, and press Ctrl+S."""
    page.evaluate(f"{CELLS}.widgets[0].model.sharedModel.source += '0'")
    assert page.evaluate(f"{CELLS}.model.dirty")
    control.click()
    with page.expect_request(lambda request: request.method == "PUT" and "/contents/" in request.url, timeout=10_000):
        page.keyboard.press("ControlOrMeta+s")


def saves_an_edit(page, script):
    """Type at the end of the last code cell and save. The script must gain that line, and change in no other way."""
    before = script.read_text(encoding="utf-8")
    last = f"{CELLS}.widgets.findLast((cell) => cell.model.type === 'code').model.sharedModel"
    page.evaluate(f"{last}.source += '\\nedited = True'")
    page.evaluate("jupyterapp.commands.execute('docmanager:save').then(() => null)")
    after = script.read_text(encoding="utf-8")
    assert after.count("edited = True\n") == 1
    assert after.replace("edited = True\n", "") == before


def test_a_saved_edit_reaches_the_script_and_outlasts_make_sync(browser, lab, project):
    with opened(browser, lab, "07_alias.ipynb") as page:
        answers = f"{CELLS}.widgets.filter((cell) => cell.model.sharedModel.source === '#### Answer')"
        assert set(page.evaluate(f"{answers}.map((cell) => cell.headingCollapsed)")) == {True}
        saves_an_edit(page, project / "book" / "07_alias.py")
    pair = [project / "book" / "07_alias.py", project / "book" / "07_alias.ipynb"]
    saved = [path.read_bytes() for path in pair]
    subprocess.run(["make", "sync", "READY="], cwd=project, check=True)
    assert [path.read_bytes() for path in pair] == saved


def test_explorers_work_and_a_slider_reruns_python(browser, lab, project, use):
    from playwright.sync_api import expect

    with opened(browser, lab, "03_saddles.ipynb") as page:
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")

        def reveal(code, selector):
            """Scroll to a cell until its output shows. JupyterLab hides distant cells, and guesses their heights."""
            find = f"{CELLS}.widgets.findIndex((cell) => cell.model.sharedModel.source.endsWith(code))"
            scroll = f"{CELLS}.scrollToItem({find}, 'start')"
            shown = "document.querySelector(selector)?.checkVisibility()"
            page.wait_for_function(f"([code, selector]) => ({scroll}, {shown})", arg=[code, selector], polling=500)

        for kind in ("landscape", "saddle"):
            explorer = f".rlbias-explorer[data-kind={kind}]"
            reveal(f"explorers.{kind}_explorer()", f"{explorer} .readout")
            use(page.locator(explorer))

        reveal("live.landscape_panel()", ".jupyter-widgets .rlbias-message")
        message = page.locator(".jupyter-widgets .rlbias-message")
        expect(message).to_contain_text("saddle at (0.222, 2.22)", timeout=60_000)
        page.locator(".widget-slider", has_text="γ").locator(".noUi-handle").press("Home")
        expect(message).to_contain_text("at (-1, -1)", timeout=60_000)
        page.get_by_label("batch", exact=True).evaluate("(first) => first.scrollIntoView()")
        expect(message).to_be_in_viewport(ratio=1)
        saves_an_edit(page, project / "book" / "03_saddles.py")  # now that it has outputs

    own_warnings = runpy.run_path(str(ROOT / "scripts" / "own_warnings.py"))["own_warnings"]
    cells = json.loads((project / "book" / "03_saddles.ipynb").read_bytes())["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    stderr = "\n".join("".join(output["text"]) for output in outputs if output.get("name") == "stderr")
    assert outputs and not own_warnings(stderr)


def test_keys_work_the_explorers_control_that_was_clicked(browser, lab, project):
    (project / "book" / "explorer.html").write_text(explorers.saddle_explorer().html(), encoding="utf-8")
    source = "from IPython.display import HTML\nHTML(filename='explorer.html')"
    between_two_cells(source, project / "book" / "keys.ipynb")
    with opened(browser, lab, "keys.ipynb") as page:
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")
        explorer = page.locator(".rlbias-explorer")
        slider, menu = explorer.get_by_label("γ", exact=True), explorer.get_by_label("Batch")
        gamma, reset = explorer.locator("output").first, explorer.get_by_text("Reset")
        page.locator(".jp-Cell .cm-content").first.click()
        slider.click()
        for key in ("Home", "ArrowUp", "ArrowUp", "ArrowRight", "ArrowDown"):
            page.keyboard.press(key)
        assert gamma.inner_text() == "0.02"
        menu.press("ArrowDown")
        assert menu.evaluate("(menu) => menu.selectedIndex") == 1
        for control in (slider, menu, reset):
            for key in "bjdd":  # the notebook would add a cell, move to the next, and delete it
                control.press(key)
        reset.press("Enter")  # the notebook would open the cell's editor
        assert gamma.inner_text() == "0.9"
        state = page.evaluate(f"[{CELLS}.activeCellIndex, {CELLS}.widgets.length, {CELLS}.mode]")
        assert state == [1, 3, "command"]
        saves_by_keyboard(page, slider)


def test_run_all_leaves_a_fold_closed_and_a_click_opens_it(browser, lab, project, monkeypatch):
    from playwright.sync_api import expect

    monkeypatch.syspath_prepend(ROOT / "scripts")
    from folds import collapse

    text, code, fold = nbformat.v4.new_markdown_cell, nbformat.v4.new_code_cell, {"tags": ["fold"]}
    cells = [
        text("### Exercise 1: derive"),
        text("#### Answer", metadata=fold),
        text("It is $6 \\times 7$."),
        code("print(6 * 7, 'it is')"),
        text("## Further reading"),
        code("print(2 * 2, 'at last')"),
    ]
    notebook = nbformat.v4.new_notebook(cells=cells, metadata=KERNEL)
    collapse(notebook)
    nbformat.write(notebook, project / "book" / "folds.ipynb")
    with opened(browser, lab, "folds.ipynb") as page:
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")
        expect(page.get_by_text("4 at last")).to_be_visible(timeout=60_000)
        answer = page.get_by_text("42 it is")
        expect(answer).to_be_hidden()
        page.locator(".jp-Cell", has_text="Answer").locator(".jp-showHiddenCellsButton").click()
        expect(answer).to_be_visible()
        expect(page.locator(".jp-Cell mjx-container")).to_be_visible()


PANEL = """from rlbias_core.policy import PolicyConfig
from rlbias_core.views import live

live.policy_panel("CartPole-v1", PolicyConfig(epochs=2))"""


def test_a_panel_keeps_its_keys_survives_an_interrupt_and_leaves_a_still(browser, lab, project):
    from playwright.sync_api import expect

    between_two_cells(PANEL, project / "book" / "panel.ipynb")
    with opened(browser, lab, "panel.ipynb") as page:
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")
        notice = page.locator(".jupyter-widgets .rlbias-notice")
        message = page.locator(".jupyter-widgets .rlbias-message")
        expect(message).to_contain_text("The unbiased run finished.", timeout=60_000)
        expect(page.locator(".rlbias-panel")).to_be_hidden()

        menu = page.locator(".widget-dropdown select")
        kl, epochs = (page.locator(".widget-slider", has_text=name).get_by_role("slider") for name in ("KL", "epochs"))
        for control in (menu, kl):  # the slider is at its lower end, where it has no use for the first key
            for key in ("ArrowDown", "ArrowUp", "ArrowUp"):
                control.press(key)
                expect(control).to_be_focused()
        menu.press("a")  # to JupyterLab, this adds a cell
        expect(notice).to_contain_text("you have since changed optimiser, KL.", timeout=60_000)
        assert menu.input_value() == "adam" and page.evaluate(f"{CELLS}.widgets.length") == 3

        track = page.locator(".widget-slider", has_text="epochs").locator(".noUi-base")
        track.click()
        expect(epochs).to_be_focused()
        middle = float(epochs.get_attribute("aria-valuenow"))
        page.keyboard.press("ArrowRight")
        expect(epochs).to_have_attribute("aria-valuenow", f"{middle + 1}")
        assert page.evaluate(f"{CELLS}.activeCellIndex") == 1
        saves_by_keyboard(page, track)

        epochs.press("End")
        expect(notice).to_contain_text("epochs", timeout=60_000)
        page.get_by_role("button", name="Train").click()
        expect(notice).to_contain_text("Working", timeout=60_000)
        under_way = re.compile(r"width: [1-9]\d?(\.\d+)?%")
        expect(page.locator(".progress-bar")).to_have_attribute("style", under_way, timeout=60_000)
        page.evaluate("jupyterapp.commands.execute('notebook:interrupt-kernel').then(() => null)")
        expect(notice).to_contain_text("Interrupted.", timeout=60_000)
        expect(message).to_contain_text("of 300 epochs played")
        expect(page.get_by_role("button", name="Train")).to_be_enabled()

        page.evaluate("jupyterapp.commands.execute('docmanager:save').then(() => null)")
        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")

    with opened(browser, lab, "panel.ipynb") as page:
        error = page.get_by_text("model not found")
        error.wait_for(state="attached")
        expect(error).to_be_hidden()
        expect(page.locator(".rlbias-panel img")).to_be_visible()
        expect(page.locator(".rlbias-panel")).to_contain_text("run this cell")
