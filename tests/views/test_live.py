"""Widgets swallow exceptions, so each callback is called here at its extremes."""

import ipywidgets as widgets
import numpy as np
import pytest

from rlbias_core.mdp import Transitions
from rlbias_core.policy import PolicyConfig
from rlbias_core.problems import four_states
from rlbias_core.views import live


def extremes(control):
    if isinstance(control, widgets.Dropdown):
        return [o[1] if isinstance(o, tuple) else o for o in (control.options[1], control.options[-1])]
    if isinstance(control, widgets.FloatLogSlider):
        return [control.base**control.min, control.base**control.max]
    return [getattr(control, "min", -20), getattr(control, "max", 20)]


@pytest.mark.parametrize("source", [None, lambda x: x - x**3], ids=["example", "force"])
def test_every_landscape_control_redraws_at_its_extremes(source):
    panel = live.landscape_panel(source, sigma=0.1)
    assert {"sigma", "width", "arrows"} <= panel.controls.keys()
    for name, control in panel.controls.items():
        start, pictures = control.value, {panel.picture}
        for value in extremes(control):
            control.value = value
            assert panel.picture, f"{name} = {control.value}: {panel.message}"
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


def test_a_readers_error_stays_text():
    def force(_):
        raise KeyError("<b>")

    still = live.landscape_panel(force)._repr_mimebundle_()["text/html"]
    assert "KeyError" in still and "&lt;b&gt;" in still and "<b>" not in still


def test_every_policy_control_trains_at_its_extremes():
    panel = live.policy_panel(config=PolicyConfig(epochs=2, episodes=2, max_steps=5))
    assert len(panel.controls) == 6
    for name, control in panel.controls.items():
        start = control.value
        for value in extremes(control):
            control.value = value
            panel.refresh()
            assert panel.picture and "is recorded as" in panel.message, name
        control.value = start
