"""The rendered book, from ``file://``. ``make test-pages`` builds it first."""

import io
import re
from base64 import b64decode
from pathlib import Path
from urllib.parse import quote

import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
BUILT = ROOT / "_build" / "html"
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
    "11_convergence": ["scenes"],
    "13_noise": ["escape"],
    "15_cures": ["scenes"],
    "16_forecast": ["zoo"],
    "17_ppo": ["dial"],
}
PHONE = {"width": 390, "height": 800}
SMALLEST_POINTS = 8  # of the type in a figure
LEGIBLE_PIXELS = 7.95  # 8, less rounding

pytestmark = pytest.mark.usefixtures("built")


def visit(page, name):
    page.goto((BUILT / "book" / f"{name}.html").as_uri())
    page.evaluate("MathJax.startup.promise.then(() => {})")
    settle(page)


def settle(page):
    """Wait for the frames in which a page answers a change of size."""
    page.evaluate("async () => { for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame); }")


def where(page, selector, condition):
    """Return the start of each visible element that meets a condition on ``each``, in JavaScript."""
    return page.locator(selector).evaluate_all(
        f"""(all) => all.filter((each) => each.checkVisibility() && ({condition}))
            .map((each) => each.outerHTML.slice(0, 80) + each.textContent.slice(0, 120))"""
    )


@pytest.mark.parametrize("name", NAMES)
def test_a_page_is_sound(page, use, name):
    assert (BUILT / "book" / f"{name}.html").stat().st_size < 3e6
    visit(page, name)
    source = ROOT / "book" / f"{name}.py"
    code = source.read_text(encoding="utf-8") if source.exists() else ""
    assert page.locator("details.fold:not([open]) > summary > :is(h3, h4)").count() == code.count('tags=["fold"]')
    page.locator("details.fold").evaluate_all("(folds) => folds.forEach((fold) => (fold.open = true))")
    settle(page)
    assert not page.locator('.math:not(:has(mjx-container)), mjx-merror, mjx-mtext[style*="red"]').count()
    assert not where(page, ".math .scrolls, .picture-frame.scrolls, .picture-tile", "true"), "At desktop width."
    assert not where(page, ".math mjx-container", "each.tabIndex >= 0"), "A formula is a tab stop."
    assert not where(page, ".math mjx-container", "!each.querySelector('mjx-assistive-mml > math')")
    assert not where(page, "pre.scrolls", "each.textContent.split('\\n').every((line) => line.length <= 88)")
    text = page.locator("article").last.inner_text()
    assert "VBox(" not in text and "$" not in text and not page.locator("article img:not([alt])").count()
    assert page.evaluate("[...document.querySelectorAll('article img')].every((image) => image.naturalWidth)")
    panels = page.locator(".rlbias-panel").all()
    assert len(panels) == len(re.findall(r"^live\.\w+_panel\(", code, re.MULTILINE))
    for panel in panels:
        assert panel.locator("img").is_visible() and "make lab" in panel.inner_text()

    explorers = page.locator(".rlbias-explorer").all()
    assert [each.get_attribute("data-kind") for each in explorers] == EXPLORERS.get(name, [])
    for explorer in explorers:
        use(explorer)
    page.set_viewport_size({"width": 375, "height": 700})
    page.wait_for_function("document.documentElement.scrollWidth <= 375", timeout=3000)


@pytest.mark.parametrize("name", NAMES)
def test_a_page_reads_on_a_phone_in_the_dark(page, name):
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    visit(page, name)
    page.locator("article details").evaluate_all("(folds) => folds.forEach((fold) => (fold.open = true))")
    settle(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert not where(page, ".rlbias-table td", "each.scrollWidth > each.clientWidth + 1"), "A cell runs into the next."
    check_scrollers(page)
    check_type_in_figures(page)
    check_cards(page)
    check_equation_numbers(page)
    check_dark(page)
    check_controls_stay_in_view(page)


def check_controls_stay_in_view(page):
    for explorer in page.locator(".rlbias-explorer").all():
        explorer.evaluate("(explorer) => explorer.scrollIntoView({ block: 'end', behavior: 'instant' })")
        header = page.locator(".bd-header-article").bounding_box()
        assert explorer.locator(".controls").bounding_box()["y"] >= header["y"] + header["height"] - 1


def check_scrollers(page):
    hint = "getComputedStyle(each, '::before').content.includes('Scroll')"
    cut_off = "getComputedStyle(each).overflowX !== 'visible' && each.scrollWidth > each.clientWidth + 1"
    boxes = "article :is(div, span, pre, figure, table, details, mjx-container):not(.visually-hidden, .picture-tile)"
    assert not where(page, boxes, f"({cut_off}) !== ({hint})"), "What is cut off says so, and nothing else does."
    assert not where(page, ".scrolls", "each.tabIndex !== 0")
    assert not where(page, ".math, .math :not(.headerlink)", f"each.tabIndex >= 0 && !({cut_off})")
    for scroller in page.locator(".scrolls:visible").all()[:1]:
        scroller.press("ArrowRight")
        page.wait_for_function("(scroller) => scroller.scrollLeft > 0", arg=scroller.element_handle())


def check_type_in_figures(page):
    shown = "(all) => all.map((each) => [each.src, each.getBoundingClientRect().height, each.alt])"
    for source, height, alt in page.locator("article img[src^='data:']:visible").evaluate_all(shown):
        png = Image.open(io.BytesIO(b64decode(source.partition(",")[2])))
        points = 72 * png.height / png.info["dpi"][1]
        assert SMALLEST_POINTS * height / points >= LEGIBLE_PIXELS, alt
    assert not where(page, ".scrolls > .rlbias-picture", "each.dataset.points < 356"), "A single panel must fit."
    drawn = "parseFloat(getComputedStyle(each).fontSize) * Math.hypot(each.getScreenCTM().a, each.getScreenCTM().b)"
    assert not where(page, "article svg text", f"{drawn} < {LEGIBLE_PIXELS}")
    assert not where(page, "article img[src$='.svg']", "each.width < 0.8 * each.naturalWidth")


def check_cards(page):
    assert not where(page, "table.table td", f"each.getBoundingClientRect().right > {PHONE['width']}")
    heading = "each.closest('table').tHead.rows[0].cells[each.cellIndex].textContent.trim()"
    name = "each.querySelector('.column-name')"
    named = f"{name}?.checkVisibility() && {name}.textContent === {heading}"
    assert not where(page, "table.table:has(thead) td", f"each.textContent && {heading} && !({named})")


def check_equation_numbers(page):
    for equation in page.locator("div.math:has(.eqno)").all():
        number = equation.locator(".eqno").bounding_box()
        formula = equation.locator("mjx-container").bounding_box()
        beside = number["x"] >= formula["x"] + formula["width"] - 1
        under = number["y"] >= formula["y"] + formula["height"] - 1
        assert (beside or under) and number["x"] + number["width"] <= PHONE["width"]


def check_dark(page):
    """The page is dark, its words are light, and a picture's black lines have a white ground."""

    def brightness(style):
        return f"Math.max(...getComputedStyle(each).{style}.match(/[\\d.]+/g).slice(0, 3))"

    assert where(page, "body", f"{brightness('backgroundColor')} < 60")
    words = "article :is(p, td, th, label, pre, figcaption)"
    assert not where(page, words, f"{brightness('color')} < 150")
    assert not where(page, f"{words}, article div", f"{brightness('backgroundColor')} > 110 && each.textContent")
    assert not where(page, "article img", f"{brightness('backgroundColor')} < 200")


def test_the_theme_follows_the_system_both_ways(page):
    visit(page, "errata")
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        page.wait_for_selector(f"html[data-theme={scheme}]")


def test_a_row_of_panels_stacks_on_a_phone(page):
    page.set_viewport_size(PHONE)
    visit(page, "01_bellman_loss")
    frame = page.locator(".stacks").first
    upper, lower = (column.bounding_box() for column in frame.locator("img:visible").all())
    assert lower["y"] >= upper["y"] + upper["height"]
    assert "scrolls" not in frame.get_attribute("class") and frame.get_by_role("img").count() == 1


def test_the_panels_of_a_row_stay_together_on_a_phone(page):
    page.set_viewport_size(PHONE)
    visit(page, "03_saddles")
    gallery = page.locator(".stacks:has(.picture-row + .picture-row)").first
    corner = """(tiles) => tiles.map((tile) => {
        const [seen, whole] = [tile, tile.firstChild].map((each) => each.getBoundingClientRect());
        return [Math.round((seen.top - whole.top) / 20), Math.round((seen.left - whole.left) / 20)];
    })"""
    corners = gallery.locator(".picture-tile:visible").evaluate_all(corner)
    assert len({tuple(each) for each in corners}) >= 4 and corners == sorted(corners)


def test_the_contents_drawer_closes_on_a_choice(page):
    from playwright.sync_api import expect

    page.set_viewport_size(PHONE)
    visit(page, "01_bellman_loss")
    page.locator(".secondary-toggle").click()
    page.locator("dialog[open]").get_by_role("link", name="Exercises").click()
    expect(page.locator("dialog[open]")).to_have_count(0)
    expect(page.locator("#exercises > h2")).to_be_in_viewport()


def test_every_stop_of_the_tab_key_shows_its_focus(page):
    visit(page, "07_alias")
    page.add_style_tag(content="* { transition: none !important; scroll-behavior: auto !important; }")
    ringed = """() => {
        const style = getComputedStyle(document.activeElement);
        const ring = (style.outlineStyle !== "none" && parseFloat(style.outlineWidth)) || style.boxShadow !== "none";
        return document.activeElement === document.body ? null : [Boolean(ring), document.activeElement.outerHTML];
    }"""
    stops = []
    page.keyboard.press("Tab")
    while stop := page.evaluate(ringed):
        stops.append(stop)
        page.keyboard.press("Tab")
    assert any("Download this page" in html for _, html in stops)
    assert not [html[:120] for ring, html in stops if not ring]


def check_landing(page):
    """What the address names is on the screen, under no header, and has a ground of its own."""
    landed = """() => {
        const target = document.querySelector(":target");
        const shown = target?.matches("section") ? target.querySelector("summary, h1, h2, h3, h4") : target;
        if (!shown?.checkVisibility()) return false;
        const colour = (each) => getComputedStyle(each).backgroundColor;
        const wanted = document.body.appendChild(document.createElement("i"));
        wanted.style.background = "var(--pst-color-target)";
        const { top } = shown.getBoundingClientRect();
        const marked = [shown, ...shown.querySelectorAll("*")].map(colour).includes(colour(wanted));
        return marked && top >= 40 && top < innerHeight - 20;
    }"""
    page.wait_for_function(landed, timeout=10_000)


def test_a_fold_opens_by_keyboard_and_for_a_link_to_it_or_into_it(page):
    visit(page, "07_alias")
    fold = page.locator("details.fold").first
    inside = fold.locator("[id^=passage-]").first
    assert not inside.is_visible()
    fold.locator("> summary").press("Enter")
    assert inside.is_visible()
    for label in (fold.locator("..").get_attribute("id"), inside.get_attribute("id")):
        for _ in ("a new address", "the same again"):
            fold.evaluate("(fold) => (fold.open = false)")
            page.locator("article h1 a").evaluate("(link, label) => ((link.hash = label), link.click())", label)
            check_landing(page)
            assert inside.is_visible()


def test_a_citation_and_a_reference_mark_what_they_land_on(page):
    for link in ("a[href*='bibliography.html#']", "a[href^='#fig-']", "a[href^='#thm-']", "a[href^='#equation-']"):
        visit(page, "03_saddles")
        page.locator(f"article p {link}:not(.headerlink):visible").first.click()
        check_landing(page)


def test_a_line_of_88_characters_fits_beside_a_scroll_bar(page):
    visit(page, "01_bellman_loss")
    page.add_style_tag(content="body { margin-right: 17px; }")  # a headless browser draws no scroll bar
    code = ".cell_input pre"
    page.locator(code).evaluate_all("(all) => all.forEach((each) => (each.textContent = 'm'.repeat(88)))")
    assert where(page, code, "true")
    assert not where(page, code, "each.scrollWidth > each.clientWidth || each.clientHeight > 50")


def test_the_tab_key_passes_over_formulas(page):
    visit(page, "02_landscape")
    page.locator("article h1").click()
    stops = 0
    page.keyboard.press("Tab")
    while page.locator("article :focus").count():
        assert not page.locator(".math:focus, .math :focus:not(.headerlink)").count()
        page.keyboard.press("Tab")
        stops += 1
    assert stops > 5


def search(page, root, query):
    """Return the excerpts of a search, once they are typeset."""
    page.goto(f"{root}/search.html?q={query}")
    page.get_by_text("Search finished").wait_for()
    page.evaluate("MathJax.startup.promise.then(() => {})")
    assert not where(page, "ul.search > li", "!each.querySelector(':scope > :is(.context, span)')")
    assert not page.locator("mjx-merror").count()
    assert not re.search(r"\\[a-zA-Z(\[]|\$|=>|base64|rlbias-", page.locator("#search-results").inner_text())
    return page.locator("ul.search .context").all_inner_texts()


@pytest.mark.parametrize("query", ["saddle", "gamma", "Bellman+loss", "explorer"])
def test_a_search_gives_readable_excerpts(page, query):
    excerpts = search(page, BUILT.as_uri(), query)
    assert excerpts and max(map(len, excerpts)) < 2000
    assert page.locator("ul.search .context :is(.highlighted, mjx-container)").count()


@pytest.mark.parametrize("query", ["Theorem 7.2", "Lemma 5.2", "deadly triad"])
def test_a_search_puts_the_whole_phrase_first_and_no_place_twice(page, query):
    excerpts = search(page, BUILT.as_uri(), query)
    places = page.locator("ul.search > li > a").evaluate_all("(links) => links.map((link) => link.href)")
    assert query in excerpts[0] and len(set(places)) == len(places)


@pytest.mark.parametrize("query", ["forecast", "Forecast", "Watch", "first_passage"])
def test_a_search_for_a_name_puts_its_entry_of_the_api_first(page, query):
    search(page, BUILT.as_uri(), query)
    first = page.locator("ul.search > li > a").first
    assert re.fullmatch(rf"book/api\.html#rlbias_core[\w.]*\.{query}", first.get_attribute("href"))
    first.click()
    check_landing(page)


def test_a_search_hit_lands_on_its_passage_though_that_is_folded(page):
    visit(page, "03_saddles")
    line = max(page.locator("details.fold .cell_input pre").first.text_content().splitlines(), key=len).strip()
    search(page, BUILT.as_uri(), quote(line))
    page.locator("ul.search > li > a[href*='03_saddles']").first.click()
    check_landing(page)
    assert line in page.locator("details.fold :target").inner_text()
    assert not page.locator(".highlighted").count(), "Sphinx's marks break formulas and styles."


def test_a_search_is_the_same_from_a_server(browser, serve):
    with browser.new_page() as page:
        served = search(page, serve(BUILT), "gamma")
        assert served == search(page, BUILT.as_uri(), "gamma")
        assert page.locator("ul.search mjx-container").count()
