import copy
import json
import re

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from rlbias_core.diagnose import diagnose_q, diagnose_update, forecast, values
from rlbias_core.landscape import solve_landscape
from rlbias_core.mdp import Transitions
from rlbias_core.problems import counterexamples, four_states, switching
from rlbias_core.value import TDUpdate, linear_force, linear_q

BATCH = four_states.batch()


def test_the_saddle_of_yin_et_al():
    report = diagnose_q(linear_q(BATCH, [2 / 9, 20 / 9]), BATCH, 0.9)
    assert report.stability.verdict == "saddle" and np.isnan(report.angle) and report.leak < 1e-9
    assert report.drivers.tolist() == [1, 0] and report.growth.sum() == pytest.approx(0.0045)
    assert "bootstrapping is what makes it grow" in str(report)
    assert all(word in report._repr_html_() for word in ("<table", "<img", "target network", "Huber", "Adam"))


@pytest.mark.filterwarnings("ignore::rlbias_core.landscape.LandscapeWarning")
def test_the_landscape_of_a_given_plane_is_the_solvers():
    theta, force = np.array([-2.0, -4.0]), linear_force(BATCH, 0.9)
    report = diagnose_q(linear_q(BATCH, theta), BATCH, 0.9, plane=[[3, 0], [1, 1]], radius=0.5, sigma=1e-4)
    direct = solve_landscape(lambda u: force(theta + u), report.landscape.grid, 1e-4)
    assert_allclose(report.landscape.potential, direct.potential, atol=1e-9)
    semi, residual = force(theta), linear_force(BATCH, 0.9, "residual")(theta)
    assert np.cos(np.radians(report.angle)) == pytest.approx(semi @ residual / np.hypot(*semi) / np.hypot(*residual))


def test_the_share_that_leaves_the_plane():
    star, plane = counterexamples.baird(), np.eye(8)[:2]
    report = diagnose_q(star.q, star.batch, star.gamma, plane=plane, radius=1e-6)
    assert report.leak == pytest.approx(np.linalg.norm(report.semi[2:]) / np.linalg.norm(report.semi))


def test_one_parameter_gives_a_line():
    example = counterexamples.w_to_2w()
    report = diagnose_q(example.q, example.batch, example.gamma)
    assert report.angle == pytest.approx(180) and report.landscape.potential.shape == (80,)
    assert (np.diff(report.landscape.potential) < 0).all() and "<img" in report._repr_html_()


@pytest.mark.parametrize("seed", range(3))
def test_a_network_far_from_any_solution(seed):
    batch, q = Transitions.from_gymnasium("CartPole-v1", 300, seed), switching.relu_network((4, 16, 16, 2), seed)
    before = [p.clone() for p in q.parameters()]
    report = diagnose_q(q, batch, 0.99, max_rows=100, probes=5)
    assert report.stability.verdict == "not a fixed point" and "sample of 100" in str(report)
    assert report.growth.sum() == pytest.approx(report.stability.eigenvalues[0].real, rel=1e-6)
    assert set(report.drivers) <= set(report.rows) and report.rows.max() >= 100
    assert_allclose(report.plane @ report.plane.T, np.eye(2), atol=1e-9)
    assert all(map(torch.equal, before, q.parameters())) and q.training


def test_images_and_a_network_with_dropout():
    rng = np.random.default_rng(0)
    frames = rng.integers(256, size=(13, 1, 6, 6), dtype=np.uint8)
    batch = Transitions(frames[:-1], rng.integers(2, size=(12, 1)), rng.random(12), frames[1:], np.zeros(12))
    torch.manual_seed(0)
    q = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(), nn.Linear(8, 2))
    first, second = (diagnose_q(q, batch, 0.9, probes=3) for _ in range(2))
    assert first.angle == second.angle and np.isfinite(first.landscape.potential).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"plane": [[1, 0], [2, 0]]}, "parallel"),
        ({"plane": [1, 0]}, r"shape \(2, 2\)"),
        ({"radius": 0}, "radius must be positive"),
        ({"max_rows": 6000}, "between 1 and 5000"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        diagnose_q(linear_q(BATCH, [0, 1]), BATCH, 0.9, **options)


@pytest.fixture(scope="module")
def moving():
    batch, q = Transitions.from_gymnasium("CartPole-v1", 300, 0), switching.relu_network((4, 16, 16, 2), 0)
    update = TDUpdate.q_learning(q, batch, 0.99, optimizer=torch.optim.SGD(q.parameters(), 1e-4))
    return update, diagnose_update(update, max_rows=100, probes=3, plane=np.eye(386)[:2])


def test_a_moving_network_hears_of_its_bounds_and_alarm_and_not_of_its_jacobian(moving):
    update, report = moving
    assert report.reading[0].startswith("The values are unlikely to diverge in the next 3,200 gradient steps. In a")
    assert "the rewards allow 0 to 100" in report.reading[0] and not report.forecast.remedies
    assert "doubles" not in str(report) and "eigenvalue" not in str(report)
    assert report.forecast.score == forecast(update, max_rows=100).score


def titles(report):
    return [ax.get_title() for ax in report.figure().axes]


def test_a_leaky_landscape_is_not_drawn(moving):
    _, report = moving
    assert report.leak > 0.9 and "landscape" not in str(report) and "slice" not in str(report)
    assert titles(report) == ["Look-ahead run: no alarm"]


def test_away_from_a_fixed_point_the_portrait_is_drawn_only_if_the_force_turns_round():
    near, far = (diagnose_q(linear_q(BATCH, [-2, 1.5]), BATCH, 0.9, radius=radius) for radius in (0.01, 3))
    assert near.leak < 1e-9 and titles(near) == ["Look-ahead run: no alarm"] and "slice" not in str(near)
    assert titles(far)[1].startswith("Phase portrait") and "slice" in str(far)


def test_the_landscape_is_left_out_of_a_portrait_if_a_wall_shapes_it():
    saddle = diagnose_q(linear_q(BATCH, [2 / 9, 20 / 9]), BATCH, 0.9)
    assert saddle.landscape.held_by_a_wall and titles(saddle)[0] == "Phase portrait of the semi-gradient"
    assert "top eigenvector" in [text.get_text() for text in saddle.figure().axes[0].texts]


@pytest.mark.parametrize("has_target_network", [False, True])
def test_eigenvalues_are_said_to_ignore_a_target_networks_lag(has_target_network):
    q = linear_q(BATCH, [2 / 9, 20 / 9])
    update = TDUpdate.q_learning(q, BATCH, 0.9, copy.deepcopy(q) if has_target_network else None)
    assert ("caught up with the model" in str(diagnose_update(update, probes=3))) == has_target_network


def test_with_no_reward_the_peak_is_not_called_a_multiple_of_the_value_bound(moving):
    report = star_report(0.01)
    assert "value bound" not in str(report) and "reference value" in report.figure().axes[0].get_ylabel()
    assert report.forecast.sizes[0] * report.forecast.scale == pytest.approx(report.values[1])
    assert "times the value bound (100, " in str(moving[1])


def test_the_spread_is_that_of_other_seeds(moving):
    update, report = moving
    scores = [forecast(update, max_rows=100, seed=seed).score for seed in range(5)]
    assert report.spread["score"] == (min(scores), max(scores)) and min(scores) < max(scores)
    assert report.spread["angle"][0] < report.spread["angle"][1] and "over five samples" in str(report)


def test_a_report_is_a_dictionary_and_a_page(moving, tmp_path):
    _, report = moving
    figures = json.loads(json.dumps(report.as_dict(), allow_nan=False))
    assert figures["score"] == report.forecast.score and figures["headroom_low"] <= figures["headroom"]
    assert {type(figure) for figure in report.as_dict().values()} == {int, float}
    report.save(tmp_path / "new" / "report.html")
    page = (tmp_path / "new" / "report.html").read_text(encoding="utf-8")
    assert 'charset="utf-8"' in page and "TD error δ" in page and 'src="data:' in page and "http" not in page


def star_report(lr, gamma=0.99, **schedule):
    star = counterexamples.baird()
    lagged = copy.deepcopy(star.q) if schedule else None
    sgd = torch.optim.SGD(star.q.parameters(), lr)
    return diagnose_update(TDUpdate.q_learning(star.q, star.batch, gamma, lagged, optimizer=sgd, **schedule), probes=3)


def test_each_remedy_is_the_forecast_of_the_changed_update():
    report = star_report(0.01, refresh_every=10)
    remedies = report.forecast.remedies
    assert remedies["slower_target"] == star_report(0.01, refresh_every=100).forecast.score < 2
    assert remedies["smaller_gamma"] == pytest.approx(star_report(0.01, 0.891, refresh_every=10).forecast.score)
    assert "smaller_lr" not in remedies and "squared_loss" not in remedies
    assert list(remedies) == ["residual_mix", "without_drivers", "smaller_gamma", "slower_target"]
    advice = r"First try 80% of the residual gradient.*also off with .*ten times the target-update period"
    assert re.search(advice, str(report))


def test_steps_that_overshoot_are_told_apart_from_the_triad():
    report = star_report(3.0, gamma=0.5, refresh_every=10**6)
    assert "learning rate is too large" in str(report) and "target-update" not in str(report)
    assert report.forecast.remedies["smaller_lr"] < 2 < report.forecast.remedies["smaller_gamma"]


def test_the_drivers_are_described():
    """Only the transitions with action 1 and a large first feature lead outwards."""
    rng = np.random.default_rng(0)
    states = np.column_stack([rng.uniform(0, 1, 200), rng.uniform(0, 1, 200)])
    actions = rng.integers(2, size=200)
    outwards = (actions == 1) & (states[:, 0] > 0.7)
    batch = Transitions(states, actions, np.ones(200), states * np.where(outwards, 4, 0.1)[:, None], np.zeros(200))
    report = diagnose_q(linear_q(batch, np.zeros(4)), batch, 0.9, probes=3)
    assert report.forecast.alarm and outwards[report.forecast.drivers].all()
    assert "actions is 1 in 100%" in report.reading[1] and "states[0] averages" in report.reading[1]


def test_what_would_take_minutes_is_left_out_by_name(monkeypatch):
    monkeypatch.setattr(values, "AFFORDABLE", 1e6)
    q = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 2))  # 8 × 9 × 16 + 2 × 8 multiplications
    batch = Transitions(torch.rand(9, 1, 4, 4), np.arange(9) % 2, np.ones(9), torch.rand(9, 1, 4, 4), np.zeros(9))
    report = diagnose_q(q, batch, 0.5, probes=3)
    assert report.landscape is None and report.forecast.horizon == 3200 and "<img" in report._repr_html_()
    assert "stability verdict" in report.left_out and "max_rows=2 " in report.left_out
    assert diagnose_q(q, batch, 0.5, probes=3, max_rows=2).landscape is not None


def test_a_force_that_is_zero_everywhere_has_no_portrait():
    batch = Transitions(np.zeros((2, 2)), [0, 0], [0, 0], np.zeros((2, 2)), [1, 1])
    assert titles(diagnose_q(linear_q(batch, [1, 0]), batch, 0.9, probes=3)) == ["Look-ahead run: no alarm"]
