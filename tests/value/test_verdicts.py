"""A verdict does not depend on the units of a feature, on a mask's value or on the precision of training."""

import mpmath
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from rlbias_core.diagnose import diagnose_q
from rlbias_core.mdp import Transitions
from rlbias_core.problems import four_states
from rlbias_core.value import Phase, TDUpdate, fixed_points, linear_q, spectra, spectrum, stability, train_q

PRECISIONS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]


def one_action(states, rewards, next_states):
    return Transitions(states, np.zeros(len(states)), rewards, next_states, np.zeros(len(states)))


def two_features(size, stretch):
    """An ordinary row, and w → stretch · w on a feature of some size. Its rate is (0.9 stretch − 1) size²."""
    batch = one_action([[1, 0], [0, size]], [1, 0], [[0, 0], [0, stretch * size]])
    return linear_q(batch, [1, 0]), batch, 0.9


@pytest.mark.parametrize("size", [1e-30, 1e-7, 1e-4, 1e9])
@pytest.mark.parametrize(("stretch", "verdict"), [(2, "saddle"), (0.5, "stable"), (1 / 0.9, "marginal")])
def test_the_size_of_a_feature(size, stretch, verdict):
    problem = two_features(size, stretch)
    assert stability(*problem).verdict == verdict == fixed_points(*problem[1:])[0].kind
    if verdict != "marginal":
        assert_allclose(np.sort(spectrum(*problem).real), np.sort([-1, (0.9 * stretch - 1) * size**2]), rtol=1e-6)


@pytest.mark.parametrize("residual", [0, 1])
@pytest.mark.parametrize("seed", range(8))
def test_mixed_units_against_exact_arithmetic(seed, residual):
    rng = np.random.default_rng(seed)
    states, ahead = np.eye(5)[rng.integers(5, size=(2, 20))] if seed % 2 else rng.normal(size=(2, 6, 5))
    states[:5] += np.eye(5)
    theta, units = rng.normal(size=5), 2.0 ** rng.integers(-35, 20, size=5)
    rewards = (states - 0.9 * ahead) @ theta
    twice = [np.vstack([each * units] * 2) for each in (states, ahead)]
    batch = one_action(twice[0], np.append(rewards + residual, rewards - residual), twice[1])
    report = stability(linear_q(batch, theta / units), batch, 0.9)
    with mpmath.workdps(80):
        now, then = (mpmath.matrix((each * units).tolist()) for each in (states, ahead))
        exact = np.array(mpmath.eig(-2 * now.T * (now - 0.9 * then) / len(states), right=False), dtype=complex)
    assert [point.kind for point in fixed_points(batch, 0.9)] == [report.verdict]
    assert report.verdict == ("stable" if exact.real.max() < 0 else "saddle")
    if report.verdict == "stable":
        assert_allclose(np.sort(report.eigenvalues.real), np.sort(exact.real), rtol=1e-3)


def test_two_features_that_are_nearly_one():
    batch = one_action([[1, 1], [1e-8, -1e-8], [1 + 1e-8, 1 - 1e-8]], [0, 0, 0], [[0, 0], [9e-8, -9e-8], [0, 0]])
    assert stability(linear_q(batch, [0, 0]), batch, 0.9).verdict == "saddle"


@pytest.mark.parametrize("seed", range(3))
def test_a_feature_that_repeats_others_but_for_its_rounding(seed):
    rng = np.random.default_rng(seed)
    celsius = rng.normal(size=40)
    states = np.column_stack([celsius, 1.8 * celsius + 32, np.ones(40)]).astype(np.float32).astype(float)
    batch = one_action(states, rng.random(40), np.roll(states, 1, 0))  # on-policy, and so stable
    theta = np.linalg.pinv(states.T @ (states - 0.9 * batch.next_states), 1e-10) @ states.T @ batch.rewards
    assert stability(linear_q(batch, theta).float(), batch, 0.9).verdict == "stable"


@pytest.mark.parametrize("size", [1, 1e-8, 1e8])
@pytest.mark.parametrize(("successor", "kind"), [(0.5, "stable"), (1.5, "saddle")])
def test_a_tie_on_a_small_feature(size, successor, kind):
    states = np.array([[1, 0], [1, 0], [0, size], [0, size]])
    batch = Transitions(states, [0, 1, 0, 1], [1, 2, 0, 0], successor * states, [1, 1, 0, 0])
    (point,) = fixed_points(batch, 0.9)
    assert (point.on_boundary, point.kind) == (True, kind)


@pytest.mark.parametrize("precision", PRECISIONS[:2])
@pytest.mark.parametrize("penalty", [-1e4, -1e9])
def test_a_large_penalty_does_not_hide_the_other_rows(penalty, precision):
    batch = Transitions(np.eye(4), [0] * 4, [1, 1, 1, penalty], np.roll(np.eye(4), 1, 1), [0, 0, 1, 1])
    assert stability(linear_q(batch, [0, 0, 0, penalty]).to(precision), batch, 0.9).verdict == "not a fixed point"
    assert stability(linear_q(batch, [2.71, 1.9, 1, penalty]).to(precision), batch, 0.9).verdict == "stable"


def test_a_small_feature_that_is_still_learning_is_not_at_a_fixed_point():
    batch = one_action([[1, 0], [1, 0], [0, 1e-9]], [0, 2, 1], np.zeros((3, 2)))
    assert stability(linear_q(batch, [1, 0]), batch, 0.9).verdict == "not a fixed point"
    assert stability(linear_q(batch, [1, 1e9]), batch, 0.9).verdict == "stable"


def test_modes_that_were_not_computed_leave_it_undecided(monkeypatch):
    monkeypatch.setattr(spectra, "MAX_NUMBERS", 1)
    report = stability(*two_features(1e-7, 2))
    assert report.verdict == "undecided" and "not every eigenmode" in report.reason


@pytest.mark.parametrize("width", [3, 60])
def test_parameters_that_change_no_prediction_are_no_modes(width):
    batch = one_action(np.eye(width)[[0, 0]], [0, 2], np.zeros((2, width)))
    report = stability(linear_q(batch, np.ones(width)), batch, 0.9)
    assert report.verdict == "stable" and report.eigenvalues == pytest.approx([-2])


@pytest.mark.parametrize("precision", PRECISIONS)
def test_yin_et_als_solutions_in_any_precision(precision):
    batch = four_states.batch()
    for point in fixed_points(batch, 0.9):
        assert stability(linear_q(batch, point.theta).to(precision), batch, 0.9).verdict == point.kind
        assert stability(linear_q(batch, 1.1 * point.theta).to(precision), batch, 0.9).verdict == "not a fixed point"


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("value", "verdict"), [(100, "stable"), (110, "not a fixed point")])
def test_an_error_as_small_as_rounding_may_be_far_from_the_solution(precision, value, verdict):
    ring = one_action(np.eye(3), np.ones(3), np.roll(np.eye(3), 1, 0))
    assert stability(linear_q(ring, [value] * 3).to(precision), ring, 0.99).verdict == verdict


def test_a_float32_run_has_converged_once_its_steps_are_lost():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(31, 2))
    batch = one_action(states[:-1], 5 + rng.random(30), states[1:])
    features, ahead = (np.column_stack([each, np.ones(30)]) for each in (states[:-1], states[1:]))
    solution = np.linalg.solve(features.T @ (features - 0.9 * ahead), features.T @ batch.rewards)
    q = nn.Linear(2, 1)
    q.register_forward_hook(lambda *_: None)  # keeps every step in float32
    q.weight.data[0], q.bias.data[0] = torch.tensor(solution[:2]), solution[2] - 0.5
    assert stability(q, batch, 0.9).verdict == "not a fixed point"
    values = train_q(q, batch, 0.9, [Phase("semi", 5000, 0.01)]).values
    assert (values[-1] == values[-100]).all() and abs(q.bias.item() - solution[2]) > 1e-4
    assert stability(q, batch, 0.9).verdict == "stable"


class Masked(nn.Linear):
    def __init__(self, fill):
        super().__init__(1, 1, bias=False)
        self.fill = fill
        self.weight.data[:] = 1 / 0.55

    def forward(self, x):
        return nn.functional.pad(super().forward(x), (0, 1), value=self.fill)


@pytest.mark.parametrize("fill", [-1e9, torch.finfo().min, -torch.inf])
def test_a_masked_actions_value_changes_nothing_in_the_report(fill):
    batch = Transitions([[1.0]], [0], [1], [[0.5]], [False], n_actions=2)
    report, reference = (diagnose_q(Masked(value), batch, 0.9) for value in (fill, -10))
    assert report.stability.verdict == "stable" and report.reading == reference.reading
    assert_allclose(report.landscape.potential, reference.landscape.potential)


@pytest.mark.parametrize("fill", [-10, -1e9])
def test_a_terminal_state_with_every_action_masked_is_differentiable(fill):
    def target(q, lagged, rows):
        best = lagged(rows["next"]).masked_fill(rows["ended"][:, None], fill).amax(1)
        return rows["rewards"] + 0.5 * ~rows["ended"] * best

    q = nn.Linear(2, 2, bias=False)
    q.weight.data[:] = torch.tensor([[1.0, 2.0], [0.0, 0.0]])
    rows = {"now": np.eye(2), "next": np.eye(2)[::-1], "rewards": [0.0, 2.0], "ended": [False, True]}
    report = stability(TDUpdate(q, rows, lambda q, rows: q(rows["now"])[:, 0], target))
    assert report.verdict == "stable" and not report.on_kink


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("bend", [lambda: nn.Hardtanh(0, 9), lambda: torch.jit.script(nn.ReLU())])
def test_a_non_differentiable_point_that_a_trace_misses_is_found(bend):
    q = nn.Sequential(nn.Linear(2, 1, bias=False), bend())
    q[0].weight.data[:] = torch.tensor([1.0, 0.0])
    report = stability(q, one_action([[1, 1], [0, 1]], [1, 0], [[-1, 0], [0, 2]]), 0.9, flow_steps=20)
    assert report.on_kink and report.verdict != "stable"


def test_impossible_values_are_the_first_thing_said():
    batch = one_action(np.eye(2), [1, -0.5], np.eye(2))
    diverged, sound = (diagnose_q(linear_q(batch, theta), batch, 0.9, probes=3) for theta in ([1e13, 0], [12, 0]))
    assert diverged.possible == pytest.approx((-5, 10)) and "allow -5 to 10" in diverged.reading[0]
    assert diverged.reading[0].startswith("The values have already diverged") and not sound.forecast.alarm


@pytest.mark.parametrize("unit", [1e-25, 1e-19, 1e21, 1e25])
def test_the_features_units_only_rescale_the_modes(unit):
    def judged(unit):
        rng = np.random.default_rng(0)
        states = unit * np.diag(10 ** rng.uniform(-1, 1, 60))
        q = nn.Linear(60, 1, bias=False).double()
        nn.init.zeros_(q.weight)
        zeros = np.zeros(60, int)
        return stability(q, Transitions(states, zeros, zeros, rng.permutation(states), zeros), 0.9)

    scaled, usual = judged(unit), judged(1)
    assert scaled.verdict == usual.verdict
    assert_allclose(scaled.leading / unit**2, usual.leading, rtol=1e-6)
