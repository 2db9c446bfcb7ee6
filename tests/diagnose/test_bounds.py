import copy
import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from rlbias_core.diagnose import forecast
from rlbias_core.diagnose.bounds import bounds_of
from rlbias_core.mdp import Transitions
from rlbias_core.value import TDUpdate

ROWS = {"s": torch.eye(3), "pay": [2.0, -1.0, 50.0], "over": [0.0, 0.0, 1.0]}


def plain(lagged, rows, gamma=0.9, bonus=0.0):
    return rows["pay"] + gamma * (1 - rows["over"]) * (lagged(rows["s"])[:, 0].detach() + bonus)


def possible(target, model=None, rows=ROWS, predict=lambda q, rows: q(rows["s"])):
    model = nn.Linear(3, 1) if model is None else model
    update = TDUpdate(model, rows, predict, lambda q, lagged, rows: target(lagged, rows), copy.deepcopy(model))
    found = bounds_of(update, np.arange(3))
    return found.low, found.high


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (plain, (-10, 50)),
        (lambda *given: plain(*given, bonus=10), (0, 110)),
        (lambda *given: plain(*given).clamp(-4, 30), (-4, 30)),
        (lambda *given: plain(*given).clamp(-500, 500), (-10, 50)),
        (lambda *given: plain(*given).clamp(max=0), (-10, 0)),
        (lambda *given: plain(*given, gamma=1), (-1, 52)),
        (lambda lagged, rows: rows["pay"], (-math.inf, math.inf)),
    ],
)
def test_the_range_of_a_users_own_target(target, expected):
    assert_allclose(possible(target), expected, rtol=1e-4)


def test_a_rescaled_target_has_the_rescaled_range():
    def target(lagged, rows):
        return plain(lambda states: lagged(states).sinh(), rows).asinh()

    assert_allclose(possible(target), np.arcsinh([-10, 50]), rtol=1e-4)


@pytest.mark.parametrize("holder", [lambda pair: nn.ModuleList(pair), lambda pair: nn.ModuleDict(zip("ab", pair))])  # noqa: B905
def test_critics_in_a_container_that_is_never_called(holder):
    critics = holder([nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1)) for _ in range(2)])

    def least(critics):
        return lambda states: torch.minimum(*(critic(states) for critic in critics.children()))

    found = possible(lambda lagged, rows: plain(least(lagged), rows), critics, predict=lambda q, r: least(q)(r["s"]))
    assert_allclose(found, (-10, 50), rtol=1e-4)


def test_values_that_are_a_scaled_sum_of_the_outputs():
    def value(q):
        return lambda states: 20 * q(states).sum(1, keepdim=True) - 7

    found = possible(lambda q, rows: plain(value(q), rows), nn.Linear(3, 2), predict=lambda q, r: value(q)(r["s"]))
    assert_allclose(found, (-10, 50), rtol=1e-4)


def test_a_rare_reward_counts_though_it_is_not_sampled():
    pay = np.full(100_000, -0.01)
    pay[77_777] = 100
    rows = {"s": torch.zeros(len(pay), 3), "pay": pay, "over": 1.0 * (pay > 0)}
    assert_allclose(possible(plain, rows=rows), (-0.1, 100), rtol=1e-4)


def test_outputs_that_are_not_values_give_no_range_and_the_forecast_says_so():
    def value(q, rows):
        return q(rows["s"]).softmax(1) @ torch.linspace(-50, 50, 11)

    update = TDUpdate(nn.Linear(3, 11), ROWS, value, lambda q, lagged, rows: rows["pay"] + 0.5 * value(lagged, rows))
    risk = forecast(update)
    assert risk.possible == (-math.inf, math.inf) and not risk.alarm and "gave no bound" in risk.reason


def undiscounted(value, ends, length=4):
    """Each step costs 1, on a ring, or on a chain that ends."""
    states = np.eye(length)
    last = ends * (np.arange(length) == length - 1)
    batch = Transitions(states, np.zeros(length), -np.ones(length), np.roll(states, -1, 0), last, n_actions=1)
    q = nn.Linear(length, 1, bias=False)
    nn.init.constant_(q.weight, value)
    return forecast(TDUpdate.q_learning(q, batch, 1.0, optimizer=torch.optim.SGD(q.parameters(), 0.025 * length)))


def test_undiscounted_values_diverge_only_with_no_end():
    assert undiscounted(0, ends=False).alarm and undiscounted(-1000, ends=False).diverged
    chain = undiscounted(0, ends=True, length=30)
    assert not chain.alarm and chain.possible == pytest.approx((-30, 0)) and chain.score == pytest.approx(1, abs=0.01)


def test_undiscounted_costs_are_not_worth_much_however_many_there_are():
    rows = 100_000
    batch = Transitions(np.ones((rows, 1)), np.zeros(rows), -np.ones(rows), np.ones((rows, 1)), np.arange(rows) == 0)
    q = nn.Linear(1, 1)
    nn.init.constant_(q.bias, 2e4)
    assert forecast(TDUpdate.q_learning(q, batch, 1.0)).diverged
