"""No band of a stored study reaches past its task's best return, and each has its line's colour."""

import numpy as np
import pytest
from matplotlib.colors import to_hex

from rlbias_core import views
from rlbias_core.problems import control
from rlbias_core.results import STORED, load
from rlbias_core.views.explorers import results_explorer


def top_of_the_bands(ax):
    return max(path.vertices[:, 1].max() for band in ax.collections for path in band.get_paths())


@pytest.mark.parametrize(
    ("settings", "gamma", "bounds"),
    [
        ({"task": control.PENDULUM, "max_steps": 200}, 1, (0, 200)),
        ({"task": "Acrobot-v1"}, 0.5, (-2, 0)),
        ({"task": "Reacher-v5", "max_steps": None}, 0.99, (-np.inf, 0)),
        ({"task": ["one's own"]}, 1, (-np.inf, np.inf)),
        ({}, 1, (-np.inf, np.inf)),
    ],
)
def test_the_bounds_of_a_return(settings, gamma, bounds):
    assert control.return_bounds(settings, gamma) == pytest.approx(bounds)


@pytest.mark.parametrize(("name", "draw"), [("off-policy", views.off_policy), ("corrections", views.corrections)])
def test_the_pendulums_bands_stop_at_200(name, draw):
    study = load(STORED / f"{name}.npz")
    assert max(map(top_of_the_bands, draw(study).axes)) == 200


def test_the_explorers_intervals_stop_at_the_best_of_each_return():
    arms = results_explorer(load(STORED / "off-policy.npz")).data["arms"]
    highest = np.max([[max(*each["high"], *each["final"]) for each in arm["measures"]] for arm in arms], axis=0)
    assert (highest <= [200, 86.61]).all() and (highest > [199, 86]).all()


def test_cartpoles_bands_stop_at_its_best_returns():
    discounted, _, _, undiscounted, _, _ = views.ppo_tasks(load(STORED / "ppo-tasks.npz")).axes
    assert 99 < top_of_the_bands(discounted) < 99.35 and 450 < top_of_the_bands(undiscounted) <= 500


@pytest.mark.parametrize("measure", ["returns", "distances", "dis%"])
def test_each_band_of_the_five_tasks_has_its_lines_colour_and_contains_it(measure):
    key, *tasks = views.five_tasks(load(STORED / "tasks.npz"), measure).axes
    assert key.get_legend() and len(tasks) == 5
    for ax in tasks:
        assert ax.collections and not ax.get_legend()
        for band, line in zip(ax.collections, ax.lines, strict=False):
            assert to_hex(band.get_facecolor()[0]) == to_hex(line.get_color())
            assert band.get_paths()[0].contains_points(line.get_xydata()[1:-1]).mean() > 0.95


def test_an_unknown_measure_of_the_five_tasks_is_refused():
    with pytest.raises(ValueError, match="'distances'"):
        views.five_tasks(load(STORED / "tasks.npz"), "EARD")


def test_only_the_two_updates_are_drawn_in_blue_or_orange():
    _, ax = views.panels()
    views.draw_runs(ax, dict.fromkeys(["Hopper-v5: biased", "unbiased", *"abcdef"], np.eye(3)))
    biased, unbiased, *others = (line.get_color() for line in ax.lines)
    assert (biased, unbiased) == (views.style.BLUE, views.style.VERMILION)
    assert not {biased, unbiased, views.style.SKY, views.style.ORANGE} & set(others)
