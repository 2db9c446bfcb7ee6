import numpy as np
import pytest
from numpy.testing import assert_allclose

from rlbias_core.problems import survey, switching
from rlbias_core.value import fixed_points, trajectories


def test_the_toll_gate_by_hand():
    gate = survey.Problem(survey.toll_gate().mdp, [[1], [2]], held=[[1, 1], [0, 0]])
    assert (gate.held == survey.toll_gate().held).all() and (gate.features == survey.toll_gate().features).all()
    assert_allclose(gate.optimal, [[0, 1], [0, 2]])
    measures = {name: values[0].tolist() for name, values in survey.census(gate).items()}
    assert measures == {
        "solutions": 2,
        "unstable": 1,
        "neighbours": 1,
        "calm_neighbours": 0,
        "best": pytest.approx(1),
        "aimless": pytest.approx((-0.8 + 0.9) / 2),
        "level": pytest.approx([-0.4, 0.5]),
        "error": pytest.approx([1.8 * np.sqrt(5) / 2, 0]),
        "earned": pytest.approx([0, 1]),
        "possible": [1, 1],
    }


@pytest.mark.parametrize("seed", range(10))
def test_optimal_values_are_those_of_value_iteration_and_fitted_rewards_make_them_a_solution(seed):
    problem = survey.random_problem(seed, rewards="fitted", signed=seed % 2)
    q = np.zeros((8, 2))
    for _ in range(400):
        q = problem.mdp.rewards + 0.9 * q.max(1)[problem.mdp.transitions.argmax(2)]
    assert_allclose(problem.optimal, q, atol=1e-9)
    assert sum(np.allclose(problem.values(point.theta), q) for point in fixed_points(problem.batch, 0.9)) == 1


def test_the_semi_gradient_returns_to_the_stable_solutions_and_leaves_the_others():
    kinds = set()
    for seed in range(30):
        batch = survey.random_problem(seed, rewards="negative", signed=True).batch
        for point in fixed_points(batch, 0.9):
            rate = abs(point.eigenvalues[0].real)
            if rate > 1e-3:
                path = trajectories(batch, 0.9, point.theta + 1e-6, steps=int(100 / rate), lr=0.1, every=10**6).theta
                assert (np.linalg.norm(path[-1] - point.theta) < 1e-6) == (point.kind not in survey.UNSTABLE)
                kinds.add(point.kind)
    assert kinds >= {"stable", "saddle"}


def test_the_batch_holds_what_was_asked_for():
    held = survey.random_problem(0, states=5, both=1, single=3).held
    assert held.astype(int).tolist() == [[1, 1], [1, 0], [0, 1], [1, 0], [0, 0]]


def test_stretching_lengthens_only_the_states_that_the_batch_never_leaves():
    plain, stretched = switching.grid_world().batch, switching.grid_world(stretch=2).batch
    outside = ~(plain.next_states[:, None] == plain.states).all(2).any(1)
    assert_allclose(stretched.states, plain.states)
    assert_allclose(np.linalg.norm(stretched.next_states, axis=1), 1 + outside)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: survey.random_problem(0, both=5, single=4), "between 1 and states=8"),
        (lambda: survey.random_problem(0, rewards="sparse"), "rewards must be one of"),
        (lambda: survey.random_problem(0, states=10**6), "past the limit"),
        (lambda: survey.census([survey.toll_gate().batch]), "holds a Transitions"),
        (lambda: survey.random_problem(0).values([1, 2]), "2 actions × 2 features"),
        (lambda: survey.Problem(survey.toll_gate().mdp, [1, 2], [[1, 1], [0, 0]]), r"shapes \(2, F\)"),
        (lambda: survey.census([]), "at least one problem"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
