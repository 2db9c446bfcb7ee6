"""Widgets swallow exceptions, so each callback is called here at its extremes."""

import re

import gymnasium as gym
import ipywidgets as widgets
import numpy as np
import pytest

from rlbias_core.mdp import Transitions
from rlbias_core.policy import PolicyConfig, train_policy
from rlbias_core.problems import four_states
from rlbias_core.views import _panel, live, panels

SHORT = PolicyConfig(epochs=3, episodes=1, max_steps=4)
# Names of arguments and fields that no control sets, rounding noise, and a signed zero.
NOT_FOR_A_READER = re.compile(r"sigma|bounds|Péclet|(more|many) cells|\de-\d|-0(?![.\d])|\bnan\b")


def extremes(control):
    if isinstance(control, widgets.Dropdown):
        return [o[1] if isinstance(o, tuple) else o for o in (control.options[1], control.options[-1])]
    if isinstance(control, widgets.FloatLogSlider):
        return [control.base**control.min, control.base**control.max]
    return [getattr(control, "min", -20), getattr(control, "max", 20)]


@pytest.mark.parametrize("source", [None, lambda x: x - x**3 + x[..., ::-1] * [1, -1]], ids=["example", "force"])
def test_every_landscape_control_redraws_at_its_extremes(source):
    panel = live.landscape_panel(source, sigma=0.1)
    assert {"sigma", "width", "arrows"} <= panel.controls.keys()
    for name, control in panel.controls.items():
        start, pictures = control.value, {panel.picture}
        for value in extremes(control):
            control.value = value
            assert panel.picture, f"{name} = {control.value}: {panel.message}"
            assert not panel.notice and not NOT_FOR_A_READER.search(panel.message)
            pictures.add(panel.picture)
        assert len(pictures) == 3
        control.value = start


def test_a_singular_setting_shows_a_message_and_recovers():
    panel = live.landscape_panel()
    panel.controls["phi1"].value = 0
    assert "singular" in panel.message
    panel.controls["phi1"].value = 0.1
    panel.controls["gamma"].value = 18 / 29  # a gap of zero
    assert "singular" in panel.message
    panel.controls["gamma"].value = 0.9
    assert "saddle at (0.222, 2.22)" in panel.message and "singular" not in panel.message


def test_a_readers_batch():
    assert "saddle at (3.46, -1.64)" in live.landscape_panel(four_states.batch(2, 2)).message
    with pytest.raises(ValueError, match="2 actions and 1 feature"):
        live.landscape_panel(Transitions(np.eye(2), [0, 1], [0, 0], np.eye(2), [0, 0]))


def test_a_readers_error_stays_text(monkeypatch):
    def force(_):
        raise KeyError("<b>")

    bundles = []
    monkeypatch.setattr(_panel, "publish_display_data", bundles.append)
    live.landscape_panel(force)._ipython_display_()
    still = bundles[-1]["text/html"]
    assert "KeyError" in still and "&lt;b&gt;" in still and "<b>" not in still


def test_every_policy_control_trains_at_its_extremes():
    panel = live.policy_panel(config=PolicyConfig(epochs=2, episodes=2, max_steps=5))
    assert len(panel.controls) == 6
    for name, control in panel.controls.items():
        start = control.value
        for value in extremes(control):
            control.value = value
            panel.refresh()
            assert panel.picture and "The unbiased run" in panel.message, name
            assert not panel.notice and not NOT_FOR_A_READER.search(panel.message)
        control.value = start


def test_advice_names_only_the_moves_that_are_left():
    panel = live.landscape_panel(lambda x: -(10**5) * x)
    assert "Try raising σ or narrowing the box." in panel.message
    panel.controls["sigma"].value = 4
    assert "Try narrowing the box." in panel.message
    panel.controls["width"].value = 1
    assert "Try shifting the box to where the force is weaker." in panel.message

    panel = live.landscape_panel(lambda x: x, sigma=4)
    assert "against a wall" in panel.message and "Try widening the box or shifting it." in panel.message
    panel.controls["width"].value = 30
    assert "Try shifting the box." in panel.message


def test_rounding_noise_is_neither_written_nor_drawn():
    panel = live.landscape_panel()
    panel.controls["gamma"].value = 1
    assert "saddle at (0, 1.64)" in panel.message
    panel.controls["phi1"].set_state({"value": -5.6e-17})  # as a browser sends it
    assert str(panel.controls["phi1"].value) == "0.0" and "U is flat" in panel.message

    panel = live.landscape_panel(lambda x: -x, sigma=1)  # a gradient, so it has no flux
    plain = panel.picture
    panel.controls["arrows"].value = "flux"
    assert (
        panel.picture == plain
        and panel.message == "The grid's estimated error is under 1%. The flux is zero everywhere, so it has no arrows."
    )


def test_a_picture_says_when_it_does_not_match_the_controls():
    seen = []

    def draw(size):
        if seen:
            seen.append(panel.notice)
        if size == 2:
            raise ValueError("size is too large.")
        if size == 3:
            raise KeyboardInterrupt
        return panels()[0], "Drawn."

    size = widgets.IntSlider(0, description="the size")
    panel = live.Panel(draw, {"size": size}, "Axes.", live=False, remedy="Press it.")
    size.value = 1
    assert panel.notice == "Out of date: you have since changed the size. Press it." and panel.notice in repr(panel)
    size.value = 0
    assert not panel.notice

    seen.append("")
    size.value = 1
    panel.refresh()
    assert seen[-1].startswith("Working") and panel.picture and not panel.notice

    size.value = 3
    with pytest.raises(KeyboardInterrupt):
        panel.refresh()
    assert panel.notice == "Interrupted. Press it." and not panel.picture and "Drawn" not in panel.message

    size.value = 2
    panel.refresh()
    assert panel.message == "Cannot draw this. size is too large." and not panel.picture and not panel.notice


class Rigged(gym.Wrapper):
    """CartPole, whose rewards come from a function of no arguments."""

    def __init__(self, reward):
        super().__init__(gym.make("CartPole-v1"))
        self.reward = reward

    def step(self, action):
        observation, _, *rest = self.env.step(action)
        return observation, self.reward(), *rest


def test_an_interrupted_run_keeps_the_epochs_that_it_played(monkeypatch):
    steps = iter(range(10**3))

    def reward():
        if next(steps) == (6 + 3 + 2) * SHORT.max_steps:  # the first picture, a whole run, and two more epochs
            raise KeyboardInterrupt
        return 1.0

    drawn = []
    monkeypatch.setattr(live, "curves", lambda ax, x, lines, **_: drawn.append(lines))
    panel = live.policy_panel(lambda: Rigged(reward), SHORT)
    with pytest.raises(KeyboardInterrupt):
        panel.refresh()
    assert panel.picture and panel.notice == "Interrupted. Press Train for a new run."
    assert "The biased run finished. The unbiased run was interrupted, with 2 of 3 epochs played." in panel.message
    np.testing.assert_equal(drawn[-1], {"biased": [4, 4, 4], "unbiased": [4, 4, np.nan]})
    panel.refresh()
    assert "interrupted" not in panel.message and not panel.notice


def test_the_curves_are_the_trainers_returns(monkeypatch):
    drawn = {}
    monkeypatch.setattr(live, "curves", lambda ax, x, lines, **_: drawn.update(lines))
    config = PolicyConfig(epochs=3, episodes=2)
    panel = live.policy_panel("CartPole-v1", config)
    np.testing.assert_equal(drawn["biased"], train_policy("CartPole-v1", config).returns)
    panel.controls["gamma"].value = 1
    panel.refresh()
    assert "one curve hides the other" in panel.message


@pytest.mark.filterwarnings("error")
def test_a_non_finite_run_is_explained():
    def env():
        rewards = iter([1.0] * SHORT.max_steps)
        return Rigged(lambda: next(rewards, np.nan))

    panel = live.policy_panel(env, SHORT)
    assert "stopped with 1 of 3 epochs played, as “non-finite”" in panel.message
    assert "a number became infinite or undefined" in panel.message and "Try a lower learning rate." in panel.message
    panel.controls["lr"].value = 1e-6
    panel.refresh()
    assert "non-finite" in panel.message and "Try" not in panel.message


def test_a_tool_that_takes_one_output_gets_the_widget_and_the_still():
    bundle = live.landscape_panel(lambda x: x - x**3)._repr_mimebundle_()
    assert "application/vnd.jupyter.widget-view+json" in bundle and "<img" in bundle["text/html"]
