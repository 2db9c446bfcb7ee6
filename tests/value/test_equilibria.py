import numpy as np
import pytest
from numpy.testing import assert_allclose

from rlbias_core.mdp import Transitions
from rlbias_core.problems import four_states
from rlbias_core.value import fixed_points, linear_force, segment_cosine, trajectories


def two_rows(phi, successor, reward=-0.1):
    return Transitions(phi, [0, 1], [reward] * 2, successor, [False] * 2)


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ((1, 1), [(-20 / 9, -38 / 9, "stable"), (2 / 9, 20 / 9, "saddle")]),
        ((1, 2), [(-19 / 10, -18 / 11, "stable")]),
        ((1, 3), [(-389 / 290, -18 / 29, "stable")]),
        ((2, 1), [(18 / 11, 20 / 9, "saddle")]),
        ((2, 2), [(45 / 13, -18 / 11, "saddle"), (-2448 / 605, -18 / 11, "stable")]),
        ((2, 3), [(45 / 13, -18 / 29, "saddle"), (-4068 / 1595, -18 / 29, "stable")]),
        ((3, 1), [(-45 / 32, -389 / 128, "stable"), (18 / 29, 20 / 9, "saddle")]),
        ((3, 2), [(-45 / 32, -18 / 11, "stable")]),
        ((3, 3), [(-4068 / 4205, -18 / 29, "stable")]),
    ],
)
def test_the_nine_batches(states, expected):
    points = fixed_points(four_states.batch(*states), 0.9)
    assert [point.kind for point in points] == [kind for *_, kind in expected]
    assert_allclose([point.theta for point in points], [theta for *theta, _ in expected], rtol=1e-12)


def test_eigenvalues_lead_with_the_largest():
    found = [point.eigenvalues for point in fixed_points(four_states.batch(1, 1), 0.9)]
    assert_allclose(found, [[-0.0045, -0.01], [0.0045, -0.01]])


@pytest.mark.parametrize("seed", range(40))
def test_lemmas_5_2_and_5_4_on_random_problems(seed):
    rng = np.random.default_rng(seed)
    (phi, successor), gamma = rng.uniform(0.05, 1, (2, 2)), rng.uniform(0.5, 1)
    batch, gap = two_rows(phi, successor, -1), phi - gamma * successor
    expected = [(-1 - gamma * successor / gap[i]) / phi for i in (0, 1) if gap[1 - i] / gap[i] <= 1]
    assert expected
    assert_allclose([point.theta for point in fixed_points(batch, gamma)], expected, rtol=1e-9)
    sides = rng.normal() + 1e-10 * np.eye(2)
    assert abs(np.diff(linear_force(batch, gamma)(sides), axis=0)).max() < 1e-9
    assert abs(np.diff(linear_force(batch, gamma, "residual")(sides), axis=0)).max() > 1e-4


@pytest.mark.parametrize("seed", range(20))
def test_theorem_5_6_on_random_problems(seed):
    rng = np.random.default_rng(seed)
    phi, gamma, sign = rng.uniform(0.1, 1), rng.uniform(0.5, 1), (-1) ** seed
    successor = phi / gamma * np.array([rng.uniform(0, 0.95), rng.uniform(1.05, 3)])[::sign]
    assert_allclose(segment_cosine(two_rows([phi, phi], successor), gamma, rng.uniform(0.01, 0.99, 9)), sign)


def test_the_cosine_outside_the_hypothesis():
    assert segment_cosine(four_states.batch(3, 1), 0.9) == pytest.approx(0.914, abs=5e-4)
    with pytest.raises(ValueError, match="exactly two isolated solutions, but has 1"):
        segment_cosine(four_states.batch(1, 2), 0.9)


def ends_of_the_flow(batch):
    starts = np.random.default_rng(0).normal(size=(5, 2 * batch.n_actions))
    return trajectories(batch, 0.5, starts, steps=1_000_000, lr=0.2, every=1_000_000).theta[:, -1]


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 5, 6, 8])
def test_many_actions_and_features_agree_with_the_flow(seed, random_batch):
    batch = random_batch(seed, rows=6, features=2, actions=2 + seed % 2)
    points = fixed_points(batch, 0.5)
    (stable,) = [point.theta for point in points if point.kind == "stable"]
    assert_allclose(linear_force(batch, 0.5)([point.theta for point in points]), 0, atol=1e-10)
    assert_allclose(ends_of_the_flow(batch), [stable] * 5, atol=1e-5)


@pytest.mark.parametrize("seed", [7, 9])
def test_without_a_fixed_point_every_path_diverges(seed, random_batch):
    batch = random_batch(seed, rows=6, features=2, actions=3)
    assert fixed_points(batch, 0.5) == [] and np.isnan(ends_of_the_flow(batch)).all()


@pytest.mark.parametrize(("successor", "kind"), [(0.5, "stable"), (1.5, "saddle")])
def test_a_solution_on_the_boundary_is_reported_once(successor, kind):
    (point,) = fixed_points(two_rows([1, 1], [successor] * 2), 1)
    assert (point.on_boundary, point.kind) == (True, kind)
    assert_allclose(point.theta, -0.1 / (1 - successor))


def test_a_singular_policy_has_no_solution_or_a_continuum():
    assert fixed_points(two_rows([1, 1], [1, 1]), 1) == []
    (line,) = fixed_points(two_rows([1, 1], [1, 1], reward=0), 1)
    assert line.kind == "marginal"
    assert_allclose(abs(line.directions), [[0.5**0.5] * 2])


def test_an_action_never_taken_leaves_half_lines():
    batch = Transitions([1.0], [0], [-1], [0.5], [False], n_actions=2)
    points = fixed_points(batch, 1)
    assert [(point.kind, len(point.directions), point.policy[0]) for point in points] == [
        ("marginal", 1, 0),
        ("marginal", 1, 1),
    ]
    for point in points:
        assert_allclose(linear_force(batch, 1)(point.theta + 0.01 * point.directions), 0, atol=1e-14)


def test_rows_that_disagree_leave_a_loss():
    (point,) = fixed_points(Transitions([1, 1], [0, 0], [0, 2], [0, 0], [True, True]), 0.9)
    assert (point.theta[0], point.loss, point.kind) == (pytest.approx(1), pytest.approx(1), "stable")


@pytest.mark.parametrize("scale", [1e-7, 1e7])
def test_the_features_units_do_not_matter(scale):
    points = fixed_points(four_states.batch(1, 1, np.array(four_states.FEATURES) * scale), 0.9)
    assert [point.kind for point in points] == ["stable", "saddle"]
    assert_allclose(points[1].theta * scale, [2 / 9, 20 / 9])


def test_too_many_policies_are_refused(random_batch):
    with pytest.raises(ValueError, match="past the limits of 4096"):
        fixed_points(random_batch(0, rows=100), 0.9)


@pytest.mark.parametrize("rounded", [np.float32, lambda x: x.round(7)], ids=["float32", "seven places"])
@pytest.mark.parametrize("seed", range(30))
def test_rounded_features_that_sum_to_their_bias_give_what_exact_ones_do(seed, rounded):
    rng = np.random.default_rng(seed)
    features = np.column_stack([rng.dirichlet(np.ones(3), 8), np.ones(8)])
    actions, rewards, following = np.arange(8) % (1 + seed % 2), rng.normal(size=8), rng.integers(4, size=8)

    def solutions(features):
        points = fixed_points(Transitions(features, actions, rewards, features[following], np.zeros(8)), 0.9)
        values = [features @ point.theta.reshape(-1, 4).T for point in points]
        return [(point.kind, len(point.directions)) for point in points], values

    (kinds, values), (exact_kinds, exact_values) = solutions(rounded(features)), solutions(features)
    assert kinds == exact_kinds and (seed % 2 or len(kinds) == 1)
    assert_allclose(values, exact_values, rtol=1e-3, atol=1e-3)
