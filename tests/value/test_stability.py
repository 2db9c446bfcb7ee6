import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from rlbias_core.mdp import Transitions
from rlbias_core.problems import four_states, switching
from rlbias_core.value import bellman_force, fixed_points, linear_q, spectra, spectrum, stability, train_q


class Handwritten(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 9), nn.Linear(9, 2)

    def forward(self, x):
        return self.second(torch.relu_(self.first(x.float())))


class Tied(Handwritten):
    def forward(self, x):
        return self.second(torch.tanh(self.first(torch.tanh(self.first(x)) @ self.first.weight)))


NETWORKS = [
    lambda: nn.Sequential(nn.Linear(3, 9), nn.Tanh(), nn.Linear(9, 2)).double(),
    lambda: nn.Sequential(nn.Linear(3, 9), nn.LayerNorm(9), nn.ELU(), nn.Linear(9, 2)).double(),
    lambda: switching.relu_network((3, 7, 6, 2), 3).double(),
    lambda: Tied().double(),
]


def batch_for(q, solved, seed=0, n=5):
    rng = np.random.default_rng(seed)
    states, ahead, actions, ended = (
        rng.normal(size=(n, 3)),
        rng.normal(size=(n, 3)),
        np.arange(n) % 2,
        np.arange(n) == 1,
    )
    now, then = (q(torch.tensor(x)).detach().numpy() for x in (states, ahead))
    rewards = now[range(n), actions] - 0.9 * ~ended * then.max(1) + (0 if solved else rng.normal(size=n))
    return Transitions(states, actions, rewards, ahead, ended, 2, rng.random(n) + 0.2)


def full_jacobian(q, batch):
    q, theta = copy.deepcopy(q), parameters_to_vector(q.parameters()).detach()

    def force(shift):
        vector_to_parameters(theta + shift, q.parameters())
        return bellman_force(q, batch, 0.9)

    return np.array([(force(h) - force(-h)) / 2e-6 for h in 1e-6 * torch.eye(len(theta), dtype=float)]).T


@pytest.mark.parametrize("solved", [True, False])
@pytest.mark.parametrize("network", NETWORKS)
def test_eigenvalues_and_modes_match_the_full_jacobian(network, solved, monkeypatch):
    monkeypatch.setattr(spectra, "BLOCK", 200)  # several blocks
    torch.manual_seed(1)
    q = network()
    batch = batch_for(q, solved)
    report, matrix = stability(q, batch, 0.9), full_jacobian(q, batch)
    truth = np.linalg.eigvals(matrix)
    if solved:
        assert_allclose(np.sort(report.eigenvalues.real), np.sort(truth[abs(truth) > 1e-6].real), atol=1e-6)
        assert report.verdict == ("saddle" if truth.real.max() > 1e-6 else "stable")
    else:
        assert_allclose(report.eigenvalues.real[:2], np.sort(truth.real)[::-1][:2], atol=1e-6)
        assert report.verdict == "not a fixed point"
    assert_allclose(report.modes @ matrix.T, report.eigenvalues[:2, None] * report.modes, atol=1e-5)


@pytest.mark.parametrize("states", four_states.FIGURES.values())
def test_agrees_with_the_linear_closed_form(states):
    batch = four_states.batch(*states)
    points = fixed_points(batch, 0.9)
    assert points
    for point in points:
        report = stability(linear_q(batch, point.theta), batch, 0.9)
        assert report.verdict == point.kind and not report.on_kink and report.flow is None
        assert_allclose(report.eigenvalues, point.eigenvalues, atol=1e-12)


def test_repeated_rows_change_nothing():
    batch = four_states.batch(1, 2)
    columns = (batch.states, batch.actions, batch.rewards, batch.next_states, batch.terminated)
    many = Transitions(*(np.repeat(column, 40, axis=0) for column in columns))
    q = linear_q(batch, fixed_points(batch, 0.9)[0].theta)
    assert stability(q, many, 0.9).verdict == "stable"
    assert_allclose(spectrum(q, many, 0.9), spectrum(q, batch, 0.9))


@pytest.mark.parametrize(
    ("gamma", "verdict"), [(0.4, "stable"), (0.5, "marginal"), (0.5 + 1e-12, "marginal"), (0.6, "unstable")]
)
def test_eigenvalues_near_zero_count_as_zero(gamma, verdict):
    batch = Transitions([1.0], [0], [0.0], [2.0], [False])
    assert stability(linear_q(batch, [0.0]), batch, gamma).verdict == verdict


def test_zero_force_with_td_errors_is_a_fixed_point():
    batch = Transitions([1.0, 1.0], [0, 0], [0.0, 2.0], [0.0, 0.0], [True, True])
    assert stability(linear_q(batch, [1.0]), batch, 0.9).verdict == "stable"
    assert stability(linear_q(batch, [1.1]), batch, 0.9).verdict == "not a fixed point"


@pytest.mark.parametrize("seed", range(4))
def test_a_tie_that_hides_a_way_out_is_found_by_the_flow(seed):
    batch = Transitions([1.0, 1.0], [0, 1], [0.0, 0.0], [0.5, 2.0], [False, False])
    q = linear_q(batch, [0.0, 0.0])
    report = stability(q, batch, 0.9, seed=seed)
    assert report.eigenvalues.real.max() < 0  # the first way to break the tie looks stable
    assert report.on_kink and report.ties == 2 and report.verdict == "saddle" and report.flow.left


def test_a_non_differentiable_point_is_never_called_stable():
    batch = Transitions([1.0, 1.0], [0, 1], [0.0, 0.0], [0.5, 0.5], [False, False])
    report = stability(linear_q(batch, [0.0, 0.0]), batch, 0.9)
    assert report.verdict == "undecided" and report.flow.loss[-1] < report.flow.loss[0]


def test_relu_inputs_at_zero_are_found_and_the_network_is_untouched():
    torch.manual_seed(0)
    q = Handwritten()
    q.first.weight.data[0], q.first.bias.data[0] = 0, 0
    before, batch = copy.deepcopy(q.state_dict()), batch_for(q, True)
    report = stability(q, batch, 0.9, flow_steps=20)
    assert report.bends == 9 and report.ties == 0 and report.verdict in ("undecided", "saddle")
    assert all(torch.equal(value, before[key]) for key, value in q.state_dict().items())
    assert q.training and all(p.grad is None and p.dtype == torch.float32 for p in q.parameters())


def test_the_small_network_is_a_saddle_at_the_switch():
    problem = switching.small_network(torch.float64)
    train_q(problem.q, problem.batch, 0.9, [replace(problem.phases[0], steps=7000)])
    report = stability(problem.q, problem.batch, 0.9)
    assert report.verdict == "saddle"
    assert_allclose(report.eigenvalues, [1.0445, -3.5259], atol=2e-3)


def test_refusals():
    n = spectra.MAX_ROWS + 1
    batch = Transitions(np.ones(n), np.zeros(n), np.ones(n), np.ones(n), np.zeros(n))
    for call in (stability, spectrum):
        with pytest.raises(ValueError, match="limit of 5,000"):
            call(nn.Linear(1, 1), batch, 0.9)
    q = nn.Linear(1, 2)
    q.weight.data[:] = torch.nan
    with pytest.raises(ValueError, match="not finite"):
        stability(q, four_states.batch(), 0.9)
