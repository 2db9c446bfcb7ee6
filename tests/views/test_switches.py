"""Figures of runs that switch from one update to the other."""

import numpy as np
import pytest

from rlbias_core import results, views
from rlbias_core.experiments.value_studies import escaped
from rlbias_core.problems import switching
from rlbias_core.value import Phase, train_q
from rlbias_core.views.diagrams import state_names


@pytest.mark.parametrize(
    ("name", "labels"),
    [("escapes", ["seeds of Yin et al.", "escaped", "did not escape"]), ("stretched", ["escaped"])],
)
def test_a_legend_names_only_what_is_drawn(name, labels):
    study = results.load(results.STORED / f"{name}.npz")
    figure = views.escape_study(study, {arm: escaped(runs) for arm, runs in study.arms.items()})
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == labels


def test_each_state_value_is_named_at_its_end_and_no_names_overlap():
    world = switching.grid_world()
    history = train_q(switching.relu_network((15, 8, 4), seed=0), world.batch, world.gamma, [Phase("semi", 5, 0.1)])
    figure = views.switch_run(history)
    figure.draw_without_rendering()
    labels = figure.axes[1].texts
    ends = {f"V({name})": value for name, value in zip(state_names(15), history.values[-1], strict=True)}
    assert {label.get_text(): label.xy[1] for label in labels} == ends
    points_apart = np.diff([label.get_position()[1] for label in labels]) * figure.axes[1].bbox.height * 72 / figure.dpi
    assert points_apart.min() > labels[0].get_fontsize() >= 8
