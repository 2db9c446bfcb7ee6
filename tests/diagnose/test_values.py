import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from stable_baselines3 import DQN
from torch import nn

from rlbias_core.diagnose import diagnose_q
from rlbias_core.landscape import solve_landscape
from rlbias_core.mdp import Transitions
from rlbias_core.problems import counterexamples, four_states, switching
from rlbias_core.value import linear_force, linear_q

BATCH = four_states.batch()


def test_the_papers_saddle():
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


def test_stable_baselines():
    """These are the lines that Chapter 12 gives."""
    model = DQN("MlpPolicy", "CartPole-v1", seed=0, device="cpu").learn(400)
    rows = model.replay_buffer.sample(200)
    batch = Transitions(rows.observations, rows.actions, rows.rewards, rows.next_observations, rows.dones)
    report = diagnose_q(model.q_net, batch, model.gamma, probes=5)

    target = rows.rewards + model.gamma * (1 - rows.dones) * model.q_net(rows.next_observations).amax(1, keepdim=True)
    loss = (model.q_net(rows.observations).gather(1, rows.actions) - target.detach()).square().mean()
    gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*model.q_net.parameters()])])
    assert_allclose(report.semi, -gradient, atol=1e-5)
