import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from rlbias_core.mdp import Transitions
from rlbias_core.problems import switching
from rlbias_core.value import Phase, bellman_loss, train_q, training

PHASES = [
    Phase("residual", 60, 0.05, momentum=0.8, dampening=0.1),
    Phase("semi", 25, 0.05),
    Phase("semi", 25, 0.02, 0.5),
]


def random_batch(seed=0, n=12):
    rng = np.random.default_rng(seed)
    pool = rng.normal(size=(6, 3))
    states, ahead = pool[rng.integers(4, size=n)], pool[rng.integers(6, size=n)]
    return Transitions(states, np.arange(n) % 2, rng.normal(size=n), ahead, rng.random(n) < 0.2, 2, rng.random(n))


def plain_loop(q, batch, gamma, phases):
    s, s2, r, w = (torch.tensor(a) for a in (batch.states, batch.next_states, batch.rewards, batch.weights))
    actions, going, losses = torch.tensor(batch.actions), torch.tensor(~batch.terminated), []
    for phase in phases:
        optimizer = torch.optim.SGD(q.parameters(), phase.lr, phase.momentum, phase.dampening)
        for _ in range(phase.steps):
            taken, best = q(s)[range(len(s)), actions], q(s2).max(1).values * going
            loss = w @ (taken - r - gamma * (best.detach() if phase.method == "semi" else best)) ** 2
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses


def frozen_first():
    q = switching.relu_network((3, 8, 2), 0)
    q[0].requires_grad_(False)
    return q


NETWORKS = {
    "linear": lambda: nn.Linear(3, 2, bias=False),
    "affine": lambda: nn.Linear(3, 2),
    "relu": lambda: switching.relu_network((3, 20, 12, 2), 1),
    "no bias": lambda: nn.Sequential(nn.Linear(3, 9, bias=False), nn.ReLU(), nn.Linear(9, 2, bias=False)),
    "tanh": lambda: nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)),
    "frozen": frozen_first,
    "batch norm": lambda: nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 2)),
}


def make(name):
    torch.manual_seed(0)
    return NETWORKS[name]().double()


@pytest.mark.parametrize("name", NETWORKS)
def test_every_path_matches_a_plain_autograd_loop(name):
    q, twin, batch = make(name), make(name), random_batch()
    run = train_q(q, batch, 0.9, PHASES, watch=lambda q: 0, watch_every=17)
    assert_allclose(run.loss, plain_loop(twin, batch, 0.9, PHASES), rtol=1e-9)
    for ours, theirs in zip(q.state_dict().values(), twin.state_dict().values(), strict=True):
        assert_allclose(ours, theirs, atol=1e-10)
    assert_array_equal(run.watched_steps, np.arange(0, 110, 17))


@pytest.mark.parametrize("name", NETWORKS)
def test_values_and_actions_are_those_before_each_step(name):
    q, twin, batch = make(name), make(name), random_batch()
    run = train_q(q, batch, 0.9, [Phase("semi", 6, 0.05)])
    train_q(twin, batch, 0.9, [Phase("semi", 5, 0.05)])
    best, greedy = twin.eval()(torch.tensor(run.states)).detach().max(1)
    assert_allclose(run.values[5], best, atol=1e-12)
    assert_array_equal(run.actions[5], greedy)


def test_dropout_sees_every_row_and_its_own_randomness():
    q, sizes = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.5), nn.Linear(8, 2)), set()
    copies, before = [copy.deepcopy(q) for _ in range(3)], torch.get_rng_state()
    copies[0].register_forward_hook(lambda m, x, y: sizes.add(len(y)) if m.training else None)
    losses = [train_q(each, random_batch(), 0.9, PHASES[1:], seed=k // 2).loss for k, each in enumerate(copies)]
    assert sizes == {12} and copies[0].training and torch.equal(before, torch.get_rng_state())
    assert_array_equal(losses[0], losses[1])
    assert not np.allclose(losses[0], losses[2])


def test_the_linear_switch_has_its_known_path():
    problem = switching.linear()
    run = train_q(problem.q, problem.batch, problem.gamma, problem.phases)
    assert run.peak == 34_505 == run.crossings[-1] and not run.diverged
    assert run.loss[run.peak] == pytest.approx(0.0120209, abs=1e-7)
    assert_allclose(problem.q.weight.detach().ravel(), [-2.2210789, -4.2192080], atol=1e-7)


def test_the_grid_world_starts_with_its_known_losses():
    problem = switching.grid_world()
    run = train_q(problem.q, problem.batch, problem.gamma, [Phase("residual", 11, 0.3, 0.8, 0.1)])
    assert_allclose(run.loss[[0, 1, 2, 10]], [0.105484, 0.101149, 0.097923, 0.069558], atol=2e-6)
    assert len(problem.batch) == 44 and len(run.states) == 15


@pytest.mark.parametrize("lr", [3.0, 1e300])
@pytest.mark.parametrize("name", ["linear", "relu", "tanh"])
def test_divergence_keeps_the_history_and_a_finite_network(name, lr):
    q, batch = make(name), random_batch()
    run = train_q(q, batch, 0.9, [Phase("residual", 5, 0.01), Phase("semi", 5000, lr, 0.9)])
    assert run.diverged and 5 < len(run.loss) == len(run.values) < 5005 and np.isfinite(run.loss).all()
    assert bellman_loss(q, batch, 0.9) == pytest.approx(run.loss[-1])


def test_long_histories_are_thinned(monkeypatch):
    whole = train_q(make("affine"), random_batch(), 0.9, [Phase("semi", 700, 0.01)])
    monkeypatch.setattr(training, "MAX_VALUES", 700)
    thin = train_q(make("affine"), random_batch(), 0.9, [Phase("semi", 700, 0.01)])
    assert len(thin.loss) == 700 and thin.values.size <= 710 and thin.peak == whole.peak
    assert_allclose(thin.values, whole.values[thin.steps])


def test_progress_is_shown_on_request(capsys):
    train_q(make("linear"), random_batch(), 0.9, PHASES, progress=True)
    assert "110/110" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Phase("semigradient", 1, 0.1), "method must be one of"),
        (lambda: Phase("semi", 1.5, 0.1), "steps must be a whole"),
        (lambda: Phase("semi", 1, 0), "lr must be positive"),
        (lambda: train_q(make("linear"), random_batch(), 0.9, []), "phases must"),
        (lambda: train_q(make("linear"), random_batch(), 0.9, [("semi", 1, 0.1)]), "phases must"),
        (lambda: train_q(nn.Linear(3, 1), random_batch(), 0.9, PHASES), "one value for each state and action"),
        (lambda: train_q(make("linear"), random_batch(), 0.9, PHASES, device="cuda:99"), "absent"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
