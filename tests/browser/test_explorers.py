import functools
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rlbias_core import results
from rlbias_core.landscape import Grid
from rlbias_core.mdp import Transitions
from rlbias_core.policy import ascend
from rlbias_core.problems import alias, four_states, switching, zoo
from rlbias_core.problems.sampled import SampledQ
from rlbias_core.results import Study
from rlbias_core.value import Phase, fixed_points, linear_q, segment_cosine, train_q, trajectories
from rlbias_core.value.linear import LinearProblem
from rlbias_core.views import explorers
from rlbias_core.views.explorers.page import source
from rlbias_core.views.explorers.planes import script_rows
from rlbias_core.views.landscapes import plane_rate

LABEL = '</script><img src=x onerror="throw 1"> & <!-- $x$ θ'
PAIR = four_states.batch()
FATES = zoo.Fates(results.load(results.STORED / "zoo.npz"))
DIAL = results.load(results.STORED / "ppo-dial.npz")
KINDS = ["landscape", "saddle", "wall", "switch", "alias", "presets", "zoo", "escape", "dial", "scenes"]
MOVE_EVERYTHING = """() => {
    for (const input of document.querySelectorAll("input, select")) {
        if (input.type === "range") input.value = input.max;
        else if (input.type === "checkbox") input.checked = !input.checked;
        else input.selectedIndex = 1;
        input.dispatchEvent(new Event("input", { bubbles: true }));
    }
    [...document.querySelectorAll("button")].find((button) => button.textContent === "New runs").click();
    for (const key of ["ArrowUp", "Enter"]) {
        document.querySelector("[tabindex]").dispatchEvent(new KeyboardEvent("keydown", { key }));
    }
}"""
SHOWN = """() => [...document.querySelectorAll(".rlbias-explorer")].map((explorer) => [
    [...explorer.querySelectorAll("input, select")].map((input) => `${input.value} ${input.checked}`),
    explorer.innerHTML.replace(/data:image[^"]*| data-lm-suppress-shortcuts=""/g, ""),
])"""


def study():
    rng, arms = np.random.default_rng(0), (LABEL, "biased", "flat")
    runs = {arm: {"returns": rng.random((3, 20)) * (arm != "flat")} for arm in arms}
    runs["biased"]["returns"][0, 5:] = np.nan
    return Study("mine", {arm: {} for arm in arms}, dict.fromkeys(arms, [0, 1, 2]), {}, runs)


def scenes():
    def scene(rate):
        paths = np.array([[1.0, 1], [-1, 0.5]])[:, None] * np.exp(np.linspace(0, 1, 9)[:, None] * [rate, -1])
        points = [((0, 0), np.bool_(rate < 0)), ((9, 9), False)]
        return explorers.Scene(lambda x: x @ [[rate, 0.3], [0, -1]], paths, abs(paths[..., 0]), points, f"rate {rate}")

    families = {LABEL: {"weak": scene(-1), LABEL: scene(1)}, "other": {"a": scene(-2), "b": scene(-3)}}
    labels = dict(menu="Family", dial="Dial", x="x", y="y", error=LABEL)
    return explorers.scene_explorer(families, Grid([(-2, 2)] * 2, 24), 0.5, steps=8, labels=labels)


@functools.cache
def made(kind):
    plan = [Phase("residual", 300, 1), Phase("semi", 300, 1)]
    return {
        "landscape": lambda: explorers.landscape_explorer(
            {LABEL: PAIR, "other": four_states.batch(2, 2)}, sigmas=[2**-8, 1]
        ),
        "saddle": explorers.saddle_explorer,
        "wall": explorers.wall_explorer,
        "switch": lambda: explorers.switch_explorer(train_q(linear_q(PAIR, [-2, 1]), PAIR, 0.9, plan), [LABEL, "b"]),
        "one phase": lambda: explorers.switch_explorer(train_q(switching.linear().q, PAIR, 0.9, plan[1:])),
        "watched": lambda: explorers.switch_explorer(
            train_q(linear_q(PAIR, [-2, 1]), PAIR, 0.9, plan, watch=lambda q: 0.25, watch_every=200)
        ),
        "alias": explorers.alias_explorer,
        "results": lambda: explorers.results_explorer(study()),
        "presets": lambda: explorers.results_explorer(study(), presets={"one": ["flat"], LABEL: ["biased", LABEL]}),
        "zoo": lambda: explorers.zoo_explorer(FATES, 2),
        "escape": explorers.escape_explorer,
        "scenes": scenes,
        "dial": lambda: explorers.dial_explorer(DIAL),
    }[kind]().html()


def written(path, kinds):
    path.write_text('<meta charset="utf-8">' + "".join(map(made, kinds)), encoding="utf-8")
    return path.as_uri()


@pytest.fixture
def load(page, tmp_path):
    def opened(*kinds):
        page.goto(written(tmp_path / "page.html", kinds))
        return page.locator(".rlbias-explorer").all()

    return opened


@pytest.mark.parametrize(
    "kind", ["landscape", "saddle", "wall", "switch", "one phase", "alias", "results", "dial", "escape", "scenes"]
)
def test_it_changes_when_used_and_leaves_its_twin_alone(page, load, use, kind):
    page.set_viewport_size({"width": 375, "height": 700})
    first, twin = load(kind, kind)
    before = twin.inner_html()
    assert (LABEL in first.text_content()) == (kind in ("landscape", "switch", "results", "scenes"))
    use(first)
    assert twin.inner_html() == before and not page.locator("img").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_back_forward_and_reload_bring_back_what_was_set_and_reset_undoes_it(page, load, tmp_path):
    elsewhere = written(tmp_path / "elsewhere.html", [])
    page.goto(elsewhere)
    load(*KINDS, "alias")
    start = page.evaluate(SHOWN)
    page.evaluate(MOVE_EVERYTHING)
    page.get_by_label("Corridor length").last.press("Home")  # twins keep their own settings
    moved = page.evaluate(SHOWN)
    assert all(before != after for before, after in zip(start, moved, strict=True))
    for trip in ([lambda: page.goto(elsewhere), page.go_back], [page.go_back, page.go_forward], [page.reload]):
        for step in trip:
            step()
        assert page.evaluate(SHOWN) == moved
    for button in page.get_by_role("button", name="Reset").all():
        button.click()
    assert page.evaluate(SHOWN) == start


def test_firefox_brings_back_what_was_set_with_its_cache_of_pages_and_without(firefox, tmp_path):
    def run(function):
        return firefox.execute_script(f"return ({function})()", sandbox=None)

    elsewhere = written(tmp_path / "elsewhere.html", [])
    firefox.navigate(written(tmp_path / "page.html", KINDS))
    start = run(SHOWN)
    run(MOVE_EVERYTHING)
    moved = run(SHOWN)
    assert all(before != after for before, after in zip(start, moved, strict=True))
    for cached in (True, False):
        firefox.set_pref("browser.sessionhistory.max_total_viewers", int(cached))
        run("() => { window.samePage = true; }")
        firefox.navigate(elsewhere)
        firefox.go_back()
        assert run("() => Boolean(window.samePage)") == cached
        assert run(SHOWN) == moved
    firefox.refresh()
    assert run(SHOWN) == moved


def test_it_works_where_storage_is_refused(page, use):
    page.set_content(made("alias"))  # a blank page has no origin, and so no storage
    assert page.evaluate("() => { try { sessionStorage; } catch (error) { return error.name; } }") == "SecurityError"
    use(page.locator(".rlbias-explorer"))


def test_on_a_dark_phone_text_is_legible_and_controls_fit_a_finger(page, load):
    page.set_viewport_size({"width": 390, "height": 700})
    load(*KINDS)
    page.add_style_tag(content="body { background: black; color: white; margin: 16px; }")
    page.get_by_text("Choose arms").click()
    boxes = page.locator("label, button, summary").evaluate_all("(all) => all.map((x) => x.getBoundingClientRect())")
    assert all(box["height"] >= 30 and box["right"] <= 390 for box in boxes)
    scale = "(all) => all.map((plot) => plot.getScreenCTM().a)"
    assert min(page.locator(".plots > svg").evaluate_all(scale)) >= 1
    fills = "(all) => all.map((text) => getComputedStyle(text).fill)"
    assert set(page.locator(".plots > svg > text").evaluate_all(fills)) <= {"rgb(255, 255, 255)", "currentcolor"}


def test_on_a_phone_the_controls_are_in_view_with_each_plot_and_with_the_readout(page, load):
    page.set_viewport_size({"width": 390, "height": 650})
    hidden = """(explorer) => [...explorer.querySelectorAll(".plots > svg, .readout")].filter((part) => {
        part.scrollIntoView({ block: "end" });
        const controls = explorer.querySelector(".controls").getBoundingClientRect();
        return controls.top < -1 || controls.bottom > part.getBoundingClientRect().top + 1;
    }).length"""
    assert [explorer.evaluate(hidden) for explorer in load(*KINDS)] == [0] * len(KINDS)


@pytest.mark.parametrize("width", [1280, 390])
def test_a_slider_has_a_pixel_for_each_value(page, load, width):
    """Only the two that scrub through a long list do not. A click on a plot sets those."""
    page.set_viewport_size({"width": width, "height": 800})
    load(*KINDS)
    thumb = 16
    skipping = f"(all) => all.filter((each) => each.offsetWidth - {thumb} < each.max).map((each) => each.ariaLabel)"
    assert set(page.get_by_role("slider").evaluate_all(skipping)) <= {"Step", "Agent, by rank"}


def test_a_drag_reaches_the_features_at_which_the_solutions_swap_their_kinds(page, load):
    (explorer,) = load("saddle")
    for name, wanted, by in (("φ(s₂)", "0.13", 1), ("φ(s₃)", "0.09", -1)):
        slider = explorer.get_by_label(name, exact=True)
        box = slider.bounding_box()
        page.mouse.move(box["x"] + box["width"] / 2 - 25 * by, box["y"] + box["height"] / 2)
        page.mouse.down()
        for pixels in range(-25, 30):
            page.mouse.move(box["x"] + box["width"] / 2 + pixels * by, box["y"] + box["height"] / 2)
            if slider.get_attribute("aria-valuetext") == wanted:
                break
        page.mouse.up()
    assert "π₁ at (5.88, 3.76), saddle; solution π₂ at (−7.16, −5.26), stable" in explorer.inner_text()


def test_a_key_with_a_modifier_is_left_to_the_browser(page, load):
    (explorer,) = load("landscape")
    taken = """(plot, held) => {
        const key = new KeyboardEvent("keydown", { key: "ArrowLeft", bubbles: true, cancelable: true, [held]: true });
        return !plot.dispatchEvent(key);
    }"""
    plot = explorer.locator(".plots > svg").first
    assert not any(plot.evaluate(taken, held) for held in ("altKey", "ctrlKey", "metaKey", "shiftKey"))
    assert plot.evaluate(taken, "none")


def test_a_preset_ticks_its_arms_and_a_tick_leaves_the_preset(load):
    (explorer,) = load("presets")
    menu, legend = explorer.get_by_label("Comparison"), explorer.locator(".legend span")
    assert legend.all_inner_texts() == ["1. flat (3 seeds)"] and not explorer.get_by_label("flat").is_visible()
    menu.select_option(index=1)
    assert legend.all_inner_texts() == ["1. biased (3 seeds)", f"2. {LABEL} (3 seeds)"]
    assert explorer.locator(".readout").inner_text().count("over 3 seeds.") == 2
    explorer.get_by_text("Choose arms").click()
    explorer.get_by_label("flat").check()
    assert legend.count() == 3 and menu.input_value() == "your own choice"
    explorer.get_by_label("flat").uncheck()
    assert menu.input_value() == LABEL


def test_a_scenes_dial_speaks_for_the_family_that_is_chosen(load):
    (explorer,) = load("scenes")
    readout, dial = explorer.locator(".readout"), explorer.get_by_label("Dial")
    assert "rate -1\nAt (0, 0): stable fixed point." in readout.inner_text()
    assert "(9, 9), outside the picture" in readout.inner_text() and "wall" not in readout.inner_text()
    dial.press("End")
    assert "(0, 0): unstable" in readout.inner_text() and "against a wall" in readout.inner_text()
    explorer.get_by_label("Family").select_option("other")
    assert "rate -3" in readout.inner_text() and dial.get_attribute("aria-valuetext") == "b"
    with pytest.raises(ValueError, match="same number of scenes"):
        explorers.scene_explorer({"empty": {}}, Grid([(-2, 2)] * 2, 24), 0.5, steps=8, labels={})


def test_how_numbers_are_written(page):
    wanted = {
        "format(-0)": "0",
        "whole(-0)": "0",
        "format(-1.234e-11)": "−1.23×10⁻¹¹",
        "format(999999)": "1×10⁶",
        "format(NaN)": "overflowed",
        "pair([-2.2e-16, -1.644])": "(0, −1.64)",
        "percent(2.2e-16)": "0%",
        "percent(-2.2e-16)": "0%",
        "percent(1e-7)": "under 0.01%",
        "percent(0.99999)": "over 99.9%",
        "percent(1 - 1e-16)": "100%",
    }
    texts = page.evaluate(f"() => {{ {source('numbers.js')}; return [{', '.join(wanted)}]; }}")
    assert texts == list(wanted.values())


@pytest.mark.parametrize("kind", ["saddle", "alias"])
def test_no_setting_shows_an_error_of_rounding(load, kind):
    (explorer,) = load(kind)
    sweep = """(explorer, settings) => settings.map((shares) => {
        explorer.querySelectorAll("input, select").forEach((input, i) => {
            if (input.type === "range") input.value = Math.round(shares[i] * input.max);
            else input.selectedIndex = Math.round(shares[i] * (input.length - 1));
        });
        explorer.querySelector(".controls").dispatchEvent(new Event("input"));
        return explorer.querySelector(".readout").textContent;
    })"""
    settings = np.random.default_rng(0).integers(7, size=(200, 5)) / 6  # coarse, so that ties and zeros are common
    said = re.sub(r"p = [^,]*", "", "\n".join(explorer.evaluate(sweep, settings.tolist())))  # p can be truly tiny
    assert not re.findall(r"\de|10⁻\S*|[-−]0(?!\.)|NaN|Infinity|overflowed", said)
    assert set(re.findall(r"(\S+) \(as Yin et al.'s theorem", said)) == ({"1", "−1"} if kind == "saddle" else set())


def test_each_states_line_is_named(load):
    (explorer,) = load("one phase")
    names = explorer.get_by_role("img", name="State values").locator("svg text").all_text_contents()
    assert sorted(", ".join(names).split(", ")) == ["s₁", "s₂", "s₃"]


def test_an_eigenvalue_is_given_with_the_step_at_which_it_was_measured(load):
    (explorer,) = load("watched")
    slider, readout = explorer.get_by_label("Step", exact=True), explorer.locator(".readout")
    assert "not measured at this step. At step 200 it was 0.25." in readout.inner_text()
    slider.press("Home")
    assert "Top eigenvalue: 0.25." in readout.inner_text()


@pytest.mark.parametrize(
    ("kind", "control", "key", "note"),
    [
        ("alias", "γ", "End", "the biased fixed point is drawn over the unbiased fixed point"),
        ("dial", "Blur", "Home", "γᵗ-weighted PPO is drawn over plain PPO"),
    ],
)
def test_what_is_hidden_gets_a_note(load, kind, control, key, note):
    (explorer,) = load(kind)
    assert "drawn over" not in explorer.inner_text()
    explorer.get_by_label(control, exact=True).press(key)
    assert note in explorer.inner_text()


def test_a_curve_that_is_only_crossed_is_not_hidden(page):
    lines = {"low": [[0, 50], [100, 50]], "crossing": [[0, 0], [100, 100]], "high": [[5, 51], [100, 51]]}
    shapes = [{"name": name, "kind": "line", "points": points} for name, points in lines.items()]
    covers = page.evaluate(f"(shapes) => {{ {source('overlap.js')}; return [...overlaps(shapes, 100, 100)]; }}", shapes)
    assert covers == [["high", ["low"]]]


def test_what_is_said_of_a_run_holds_when_it_goes_on(page):
    code = ";".join(map(source, ("numbers.js", "linear.js", "landscape.js")))
    judge = f"""([rows, bounds, starts, run]) => {{ {code};
        return starts.flatMap((start) => ["semi", "residual"].map((method) => {{
            const first = trajectory(rows, start, method, run);
            const longer = trajectory(rows, start, method, {{ ...run, steps: 10 * run.steps }});
            return [outcome(first, bounds), first.path.at(-1), longer.path.at(-1), longer.diverged];
        }}));
    }}"""
    verdicts = set()
    for pair in four_states.FIGURES.values():
        batch = four_states.batch(*pair)
        bounds = np.array(four_states.box(batch, 0.9).bounds)
        starts = np.random.default_rng(0).uniform(*bounds.T, size=(3, 2))
        run = {"steps": 50_000, "lr": float(plane_rate(LinearProblem.of(batch, 0.9))), "every": 25}
        for said, end, later, diverged in page.evaluate(
            judge, [rows(batch, 0.9), bounds.tolist(), starts.tolist(), run]
        ):
            verdicts.add(said.split(" ")[0])
            if said.startswith("diverges"):
                assert diverged or np.linalg.norm(later) > 100 * np.linalg.norm(end)
            elif said.startswith("converges"):
                assert_allclose(end, later, atol=0.01)
    assert verdicts >= {"diverges:", "converges", "is"}


def test_without_scripts_the_still_shows(browser):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.set_content(made("alias"))
        assert page.locator("img").bounding_box()["height"] > 100


def test_a_click_or_the_keyboard_releases_both_updates(load):
    (explorer,) = load("landscape")
    plot, readout = explorer.locator(".plots > svg").first, explorer.locator(".readout")
    plot.locator("image").click()  # the middle of the box is on the saddle's unstable manifold
    assert "The semi-gradient converges to (−2.22, −4.22)" in readout.inner_text()
    for key in ["ArrowUp"] * 13 + ["Enter"]:
        plot.press(key)
    assert "The semi-gradient diverges" in readout.inner_text()


def call(page, script, name, *arguments):
    return page.evaluate(f"(given) => {{ {source(script)}; return {name}(...given); }}", list(arguments))


def rows(batch, gamma):
    return [{key: value.item() for key, value in row.items()} for row in script_rows(LinearProblem.of(batch, gamma))]


@pytest.mark.parametrize("method", ["semi", "residual"])
def test_the_pages_trajectories_are_pythons(page, method):
    rng, run = np.random.default_rng(0), {"steps": 3000, "lr": 2, "every": 100}
    odd = Transitions(
        rng.normal(0, 0.2, 5),
        [0, 1, 1, 0, 1],
        rng.normal(size=5),
        rng.normal(0, 0.2, 5),
        [0, 0, 1, 0, 0],
        weights=rng.random(5),
    )
    for batch in [odd, *(four_states.batch(*pair) for pair in four_states.FIGURES.values())]:
        for start in ([-2, 1], [0, 4], [1, 1]):
            theirs = call(page, "linear.js", "trajectory", rows(batch, 0.9), start, method, run)
            ours = trajectories(batch, 0.9, start, method=method, **run)
            assert theirs["diverged"] == ours.diverged
            assert_allclose(theirs["path"], ours.theta[~np.isnan(ours.loss)], rtol=1e-8, atol=1e-10)


def test_the_pages_solutions_are_pythons(page):
    rng = np.random.default_rng(0)
    for _ in range(60):
        batch, gamma = four_states.batch(*rng.integers(1, 4, 2), rng.uniform(0, 0.3, 3)), rng.random()
        theirs, ours = call(page, "linear.js", "solutions", rows(batch, gamma)), fixed_points(batch, gamma)
        assert [point["kind"] for point in theirs] == [point.kind for point in ours]
        assert_allclose([point["theta"] for point in theirs], [point.theta for point in ours])


@pytest.mark.parametrize("states", [(1, 1), (2, 2)])
def test_the_pages_separatrix_parts_the_runs_that_converge_from_those_that_diverge(page, states):
    batch = four_states.batch(*states)
    points = call(page, "linear.js", "solutions", rows(batch, 0.9))
    stable, saddle = sorted(points, key=lambda point: point["kind"] == "saddle")
    for path in np.array(call(page, "linear.js", "separatrix", rows(batch, 0.9), saddle, 0.1, 100)):
        across = (path[-1] - path[-2]) @ [[0, 2], [-2, 0]]
        runs = trajectories(batch, 0.9, [path[-1] + across, path[-1] - across], steps=50_000, lr=2, every=50_000)
        assert np.isclose(runs.theta[:, -1], stable["theta"], atol=0.01).all(axis=1).sum() == 1


def test_the_pages_noisy_runs_stay_as_long_as_pythons(page):
    start, grid = fixed_points(PAIR, 0.9)[0].theta, Grid([(-8, 8), (-8, 8)], 16)
    settings = {"lr": 8, "noise": 0.5, "every": 1000, "runs": 4000, "seed": 1}
    theirs = page.evaluate(
        f"(given) => {{ {source('linear.js')}; {source('escape.js')}; "
        "return simulate(...given).map((run) => run.escapedAt); }",
        [rows(PAIR, 0.9), start.tolist(), 7, settings],
    )
    ours = SampledQ(PAIR, 0.9, 8, 0.5).run(np.tile(start, (20_000, 1)), grid, grid.points[..., 1] > 7).steps
    assert np.mean(theirs) == pytest.approx(ours.mean(), rel=0.05)  # three standard errors


def test_play_runs_to_the_end_and_a_long_stay_is_not_measured(page, load):
    page.clock.install()
    (explorer,) = load("escape")
    readout = explorer.locator(".readout")
    explorer.get_by_text("Play").click()
    page.clock.run_for(10_000)
    assert explorer.locator("output").last.inner_text() == "100%" and "95% confidence interval" in readout.inner_text()
    explorer.get_by_label("Reward noise κ").press("Home")
    assert "too few to measure" in readout.inner_text()


def test_the_pages_cosine_is_pythons(load):
    (explorer,) = load("saddle")
    explorer.locator("select").select_option(four_states.name(13))
    assert f"{segment_cosine(four_states.batch(3, 1), 0.9):.3f} (outside" in explorer.inner_text()


@pytest.mark.parametrize("given", [(0.9, 1, 0), (0.9, 10, 0.2), (0.5, 3, 0.4)])
def test_the_pages_corridor_is_pythons(page, given):
    theirs, example = call(page, "alias.js", "corridor", *given), alias.corridor(*given)
    biased, unbiased = (ascend(example.mdp, example.policy, 0.9, w) for w in ("uniform", "discounted"))
    ours = [biased.theta, unbiased.theta, biased.value / unbiased.value]
    assert_allclose([theirs[key] for key in ("biased", "unbiased", "kept")], ours, atol=1e-5)


def test_the_zoos_counts_are_pythons_and_a_click_picks_an_agent(load):
    (explorer,) = load("zoo")
    readout = explorer.locator(".readout")
    for measure, threshold in (("SEEM", FATES.threshold("SEEM")), ("forecast", 2)):
        explorer.get_by_label("Measure", exact=True).select_option(measure)
        for words, fate in (("True-positive rate", FATES.diverged), ("False-positive rate", FATES.healthy)):
            scores = FATES.measures[measure][fate & FATES.in_range & FATES.held_out]
            assert f"{words}: {(scores > threshold).sum()} of {len(scores)} " in readout.inner_text()
    assert "alarm on" in readout.inner_text()
    explorer.locator(".plots > svg").first.click(position={"x": 90, "y": 280})
    assert "alarm off" in readout.inner_text()
    assert explorer.locator(":focus").get_attribute("aria-label") == "Agent, by rank"
