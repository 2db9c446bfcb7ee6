import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from rlbias_core.diagnose import features, forecast
from rlbias_core.diagnose.features import headroom
from rlbias_core.diagnose.forecasting import bounds, rewards_and_discounts
from rlbias_core.mdp import Transitions
from rlbias_core.problems import counterexamples
from rlbias_core.value import TDUpdate, linear_q


def random_batch(rows=40, reward=1.0):
    rng = np.random.default_rng(0)
    states = rng.standard_normal((2, rows, 3))
    ended = np.arange(rows) % 9 == 0
    return Transitions(states[0], rng.integers(2, size=rows), reward * rng.random(rows), 1.5 * states[1], ended)


def network(middle=nn.Identity):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 12), middle(), nn.Tanh(), nn.Linear(12, 2)).double()


def gradients(outputs, q):
    rows = [torch.autograd.grad(each, [*q.parameters()], retain_graph=True) for each in outputs]
    return torch.stack([nn.utils.parameters_to_vector(row) for row in rows]).numpy()


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("middle", [nn.Identity, lambda: nn.LayerNorm(12)])
@pytest.mark.parametrize("huber", [False, True])
def test_the_score_is_its_formula(monkeypatch, fast, middle, huber):
    q = network(middle)
    loss = nn.HuberLoss(reduction="none") if huber else None
    update = TDUpdate.q_learning(q, random_batch(reward=4), 0.96, loss=loss)
    assert features.factorised_ntks(update) is not None
    if not fast:
        monkeypatch.setattr(features, "factorised_ntks", lambda update: None)
    own, ahead = gradients(update.predictions(), q), gradients(update.targets(), q)
    weights = 1 / update.errors().detach().abs().clamp(min=1).numpy() if huber else np.ones(40)
    rates = np.linalg.eigvals((own.T * weights) @ (1.03 * ahead - own))
    risk = forecast(update)
    assert risk.score == pytest.approx(rates.real.max() / np.trace((own.T * weights) @ own), rel=5e-3)
    assert risk.pushes.sum() == pytest.approx(risk.score)


@pytest.mark.parametrize(("gamma", "alarm"), [(0.0, False), (0.49, False), (0.5001, True), (1.0, True)])
def test_a_linear_model_gets_no_margin(gamma, alarm):
    example = counterexamples.w_to_2w()
    risk = forecast(TDUpdate.q_learning(example.q, example.batch, gamma))
    assert risk.score == pytest.approx(2 * gamma - 1) and risk.alarm is alarm
    assert risk.remedies["smaller_gamma"] == pytest.approx(1.8 * gamma - 1)
    assert risk.remedies["target_held_still"] == pytest.approx(-1)


def test_a_table_of_tied_values_is_safe():
    batch = Transitions.from_gymnasium("FrozenLake-v1", 600, 0)
    q = nn.Linear(16, 4, bias=False)
    nn.init.zeros_(q.weight)
    assert forecast(TDUpdate.q_learning(q, batch, 0.99)).score < 0


def test_one_bad_row_among_many_is_named_and_leaving_it_out_helps():
    states = np.eye(8)[np.arange(64) % 8]
    next_states = 0.5 * states
    next_states[21] = 30 * states[21]
    batch = Transitions(states, np.zeros(64), np.zeros(64), next_states, np.zeros(64))
    risk = forecast(TDUpdate.q_learning(linear_q(batch, np.ones(8)), batch, 0.9))
    assert risk.alarm and risk.drivers.tolist() == [21] and risk.remedies["without_drivers"] < 0


def test_the_score_has_no_units():
    q = network()
    larger = nn.Sequential(q, nn.Linear(2, 2, bias=False).double().requires_grad_(False))
    larger[1].weight[:] = 100 * torch.eye(2)
    plain = forecast(TDUpdate.q_learning(q, random_batch(), 0.99))
    scaled = forecast(TDUpdate.q_learning(larger, random_batch(reward=100), 0.99, loss=lambda e: 7 * e**2))
    assert scaled.score == pytest.approx(plain.score, rel=1e-6) and scaled.size == pytest.approx(plain.size)


def test_the_model_stands_in_for_its_target_network_and_is_left_alone():
    q, lagged = network().float(), network().float()
    nn.init.zeros_(lagged[-1].weight)
    before, randomness = copy.deepcopy(q.state_dict()), torch.get_rng_state()
    with torch.no_grad():
        risk = forecast(TDUpdate.q_learning(q, random_batch(), 0.99, lagged))
    assert risk.score == forecast(TDUpdate.q_learning(q, random_batch(), 0.99)).score
    assert all(map(torch.equal, before.values(), q.state_dict().values())) and q.training
    assert torch.equal(randomness, torch.get_rng_state()) and all(each.grad is None for each in q.parameters())


@pytest.mark.parametrize("value", [9e14, np.inf, np.nan])
def test_values_that_have_diverged_set_off_the_alarm(value):
    q = network()
    q[-1].bias.data[:] = value
    risk = forecast(TDUpdate.q_learning(q, random_batch(), 0.0))
    assert risk.alarm is True and risk.reason.startswith("The alarm is on")
    assert risk.as_dict()["alarm"] == 1 and np.isfinite([*risk.as_dict().values()]).all()


def test_rows_that_missed_every_reward_do_not_condemn_modest_values():
    q = network()
    q[-1].bias.data[:] = 50
    assert not forecast(TDUpdate.q_learning(q, random_batch(reward=0), 0.9)).diverged


def own_update(target):
    rows = {"s": torch.eye(3), "pay": [2.0, -1.0, 50.0], "over": [0.0, 0.0, 1.0]}
    return TDUpdate(nn.Linear(3, 1), rows, lambda q, rows: q(rows["s"]), target, nn.Linear(3, 1))


def test_the_range_of_a_users_own_target_is_found():
    def target(q, lagged, rows):
        return rows["pay"] + 0.9 * (1 - rows["over"]) * lagged(rows["s"])[:, 0].detach()

    assert_allclose(bounds(rewards_and_discounts(own_update(target))), (-10, 50), rtol=1e-5)
    squashed = own_update(lambda *arguments: target(*arguments).tanh())
    assert bounds(rewards_and_discounts(squashed)) == (-np.inf, np.inf)


def test_a_target_that_ignores_the_model_is_called_out():
    risk = forecast(own_update(lambda q, lagged, rows: rows["pay"]))
    assert not risk.alarm and "no target moves with the model" in risk.reason


def test_anything_but_an_update_is_refused():
    with pytest.raises(ValueError, match="must be a TDUpdate"):
        forecast(network())


@pytest.mark.parametrize("lag", [False, True])
@pytest.mark.parametrize("options", [{}, {"momentum": 0.8, "dampening": 0.3}, {"momentum": 0.8, "nesterov": True}])
def test_torchs_own_steps_overshoot_just_past_the_headroom(options, lag):
    batch = Transitions([[1, 0], [1, 2]], [0, 0], [0, 0], [[0, 1], [0.5, 0]], [0, 0])

    def update_at(lr):
        q = linear_q(batch, [1, 1])
        optimizer = torch.optim.SGD(q.parameters(), lr, **options)
        return TDUpdate.q_learning(q, batch, 0.9, linear_q(batch, [0, 0]) if lag else None, optimizer=optimizer)

    limit = 0.01 * headroom(update_at(0.01), np.random.default_rng(0))
    for factor in (0.95, 1.05):
        update = update_at(factor * limit)
        for _ in range(200):
            update.optimizer.zero_grad()
            update.objective().backward()
            update.optimizer.step()
        assert (update.model.weight.norm() > 1) == (factor > 1)


@pytest.mark.parametrize(("kind", "limit"), [(torch.optim.Adam, 38), (torch.optim.RMSprop, 2 * 0.1)])
def test_an_adaptive_optimiser_is_judged_by_its_present_scale(kind, limit):
    """Adam's limit of 38 / lr is that of Cohen et al. (arXiv 2207.14484). The curvature is 2, and the gradient 6."""
    batch = Transitions([[1.0]], [0], [0], [[0.0]], [1])
    q = linear_q(batch, [3])
    update = TDUpdate.q_learning(q, batch, 0.9, optimizer=kind(q.parameters(), 0.01))
    assert np.isnan(headroom(update, np.random.default_rng(0)))
    update.objective().backward()
    update.optimizer.step()
    assert headroom(update, np.random.default_rng(0)) == pytest.approx(limit * 6 / 2 / 0.01, rel=0.01)
