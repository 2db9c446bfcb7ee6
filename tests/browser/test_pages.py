"""The rendered book, from ``file://``. ``make test-pages`` builds it first."""

import os
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NAMES = re.findall(r"(?:root|file): book/(\w+)", (ROOT / "_toc.yml").read_text(encoding="utf-8"))
EXPLORERS = {
    "index": ["landscape"],
    "03_saddles": ["landscape", "saddle"],
    "04_trust": ["wall"],
    "05_switching": ["switch"],
    "06_grid_world": ["switch"],
    "07_alias": ["alias"],
    "09_corrections": ["results"],
    "10_tasks": ["results"],
    "12_noise": ["escape"],
    "14_forecast": ["zoo"],
    "15_ppo": ["dial"],
}


@pytest.mark.parametrize("name", NAMES)
def test_a_page_is_sound(page, use, name):
    path = ROOT / "_build" / "html" / "book" / f"{name}.html"
    if not path.parent.exists():
        stop = pytest.fail if os.environ.get("RLBIAS_REQUIRE_BROWSER") else pytest.skip
        stop("The book is not built. Run make test-pages.")
    assert path.stat().st_size < 3e6
    page.goto(path.as_uri())
    page.evaluate("window.MathJax?.startup?.promise")
    assert not page.locator('.math:not(:has(mjx-container)), mjx-merror, mjx-mtext[style*="red"]').count()
    fits = "(equations) => equations.map((each) => each.scrollWidth <= each.clientWidth)"
    assert all(page.locator("div.math").evaluate_all(fits)), "An equation is cut off at desktop width."
    text = page.locator("article").last.inner_text()
    assert "VBox(" not in text and "$" not in text and not page.locator("article img:not([alt])").count()
    assert page.evaluate("[...document.querySelectorAll('article img')].every((image) => image.naturalWidth)")
    panels = page.locator(".rlbias-panel").all()
    source = ROOT / "book" / f"{name}.py"
    code = source.read_text(encoding="utf-8") if source.exists() else ""
    assert len(panels) == len(re.findall(r"^live\.\w+_panel\(", code, re.MULTILINE))
    for panel in panels:
        assert panel.locator("img").is_visible() and "make lab" in panel.inner_text()

    explorers = page.locator(".rlbias-explorer").all()
    assert [each.get_attribute("data-kind") for each in explorers] == EXPLORERS.get(name, [])
    for explorer in explorers:
        use(explorer)
    page.set_viewport_size({"width": 375, "height": 700})
    page.wait_for_function("document.documentElement.scrollWidth <= 375", timeout=3000)
