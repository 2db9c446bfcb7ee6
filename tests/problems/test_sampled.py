import numpy as np
import pytest
from numpy.testing import assert_allclose

from rlbias_core.landscape import Grid, first_passage
from rlbias_core.mdp import Transitions
from rlbias_core.problems import four_states, sampled, survey
from rlbias_core.problems.sampled import SampledQ

ODD = Transitions([0.1, -0.2, 0.3], [0, 1, 1], [0.5, -1, 0], [0.2, -0.1, 0.4], [0, 0, 1], weights=[1, 2, 3])
GRID = Grid([(-16, 16), (-20, 8)], (128, 112))
GONE = GRID.points[..., 1] > 7


def step(batch, theta, lr, noise, rng):
    """One step of each of many runs, written out."""
    rows = rng.choice(len(batch), len(theta), p=batch.weights)
    phi, actions = batch.states[rows], batch.actions[rows]
    best = (batch.next_states[rows, None] * theta).max(1) * ~batch.terminated[rows]
    errors = phi * theta[range(len(theta)), actions] - rng.normal(batch.rewards[rows], noise) - 0.9 * best
    return -2 * lr * (errors * phi)[:, None] * np.eye(2)[actions]


def test_the_force_and_the_diffusion_are_the_moments_of_a_step():
    theta, learner = np.array([1.5, -2]), SampledQ(ODD, 0.9, 0.3, 0.7)
    moves = step(ODD, np.tile(theta, (10**6, 1)), 0.3, 0.7, np.random.default_rng(0))
    assert_allclose(moves.mean(0), 0.3 * learner.force(theta), rtol=0.02)
    assert_allclose(moves.T @ moves / len(moves), np.diag(2 * 0.3**2 * learner.diffusion(theta)), rtol=0.02)


def test_runs_end_as_those_written_out_do():
    rng, theta = np.random.default_rng(0), np.zeros((20_000, 2))
    ends = np.full(len(theta), -1)
    for _ in range(12):
        theta += step(ODD, theta, 2, 0.7, rng) * (ends < 0)[:, None]
        ends = np.select([theta[:, 1] > 1, theta[:, 0] > 1], [0, 1], -1)
    x, y = np.moveaxis(GRID.points, -1, 0)
    runs = SampledQ(ODD, 0.9, 2, 0.7).run(np.zeros((100, 200, 2)), GRID, [y > 1, (x > 1) & (y < 1)], max_steps=12)
    assert runs.steps.shape == (100, 200) and (runs.steps[runs.target < 0] == 12).all()
    assert_allclose(np.bincount(runs.target.ravel() + 1) / 20_000, np.bincount(ends + 1) / 20_000, atol=0.015)


def test_the_predicted_stay_is_that_of_real_runs():
    learner, start = SampledQ(four_states.batch(), 0.9, 4, 0.6), (-20 / 9, -38 / 9)
    passage = first_passage(learner.force, GRID, 4, [GONE], diffusion=learner.diffusion)
    steps = learner.run(np.tile(start, (4000, 1)), GRID, [GONE]).steps
    assert np.exp(passage.log_time[GRID.cell_of(start)]) / 4 == pytest.approx(steps.mean(), rel=0.08)


def test_a_seed_gives_the_same_runs_and_leaves_the_starts_alone():
    starts, learner = np.zeros((5, 2)), SampledQ(four_states.batch(), 0.9, 8, 0.6)
    first, again, other = (learner.run(starts, GRID, GONE, seed=seed).steps.tolist() for seed in (1, 1, 2))
    assert first == again != other and not starts.any()


def test_runs_that_outlast_a_call_of_the_kernel_or_overflow_reach_nothing():
    limit = sampled.STEPS_AT_ONCE + 5
    calm = SampledQ(four_states.batch(), 0.9, 1, 0).run([(0, 0), (0, 9)], GRID, GONE, max_steps=limit)
    assert (calm.steps.tolist(), calm.target.tolist()) == ([limit, 0], [-1, 0])
    spot = np.linalg.norm(GRID.points - 5, axis=-1) < 0.2
    wild = SampledQ(four_states.batch(), 0.9, 1e9, 0).run((0, 0), GRID, spot)
    assert wild.target == -1 and wild.steps < 1000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SampledQ(ODD, 0.9, 0, 1), "lr must be positive"),
        (lambda: SampledQ(ODD, 0.9, 1, -1), "reward_noise must be at least 0"),
        (lambda: SampledQ(survey.random_problem(0).batch, 0.9, 1, 1), "2 actions and 1 feature"),
        (lambda: SampledQ(ODD, 0.9, 1, 1).run([1, 2, 3], GRID, GONE), "starts must end in"),
        (lambda: SampledQ(ODD, 0.9, 1, 1).run([1, 2], Grid([(0, 1)], 5), GONE), "Grid of the plane"),
        (lambda: SampledQ(ODD, 0.9, 1, 1).run([1, 2], GRID, GONE, max_steps=1e14), "past the limit"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
