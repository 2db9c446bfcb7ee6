"""The forecast on updates whose fate is known: from a closed form, or from the plain run at its own speed."""

import copy
import random

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from rlbias_core import _waiting
from rlbias_core.diagnose import forecast
from rlbias_core.mdp import Transitions
from rlbias_core.problems import counterexamples
from rlbias_core.value import TDUpdate, linear_q
from rlbias_core.value.data import Data


def random_batch(rows=40, reward=1.0):
    rng = np.random.default_rng(0)
    states = rng.standard_normal((2, rows, 3))
    ended = np.arange(rows) % 9 == 0
    return Transitions(states[0], rng.integers(2, size=rows), reward * rng.random(rows), 1.5 * states[1], ended)


def network(middle=nn.Identity):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 12), middle(), nn.Tanh(), nn.Linear(12, 2))


def star(gamma=0.99, sgd=None, start=None, **schedule):
    example = counterexamples.baird()
    q = example.q if start is None else linear_q(example.batch, start)
    optimizer = None if sgd is None else torch.optim.SGD(q.parameters(), **sgd)
    lagged = copy.deepcopy(q) if schedule else None
    return TDUpdate.q_learning(q, example.batch, gamma, lagged, optimizer=optimizer, **schedule)


@pytest.mark.parametrize(
    ("settings", "diverges"),
    [
        ({"gamma": 0.8}, False),
        ({}, True),
        ({"start": np.zeros(8)}, True),
        ({"sgd": {"lr": 0.01}, "refresh_every": 10}, True),
        ({"sgd": {"lr": 0.01}, "refresh_every": 50}, False),  # the first stable period is 39
        ({"sgd": {"lr": 0.01}, "refresh_every": 10**9}, False),
        ({"sgd": {"lr": 0.01}, "tau": 0.1}, True),
        ({"sgd": {"lr": 0.01}, "tau": 0.03}, False),
        ({"sgd": {"lr": 0.05, "weight_decay": 0.3}}, True),  # the top eigenvalue is 0.4785
        ({"sgd": {"lr": 0.05, "weight_decay": 0.6}}, False),
        ({"gamma": 0.8, "sgd": {"lr": 0.01, "momentum": 0.9}}, True),  # momentum turns a spiral outwards
        ({"gamma": 0.5, "sgd": {"lr": 1.0}}, False),  # ten times this rate would overshoot
        ({"gamma": 0.5, "sgd": {"lr": 2.0}}, True),
    ],
)
def test_bairds_star_meets_its_known_fate(settings, diverges):
    assert forecast(star(**settings)).alarm is diverges


def test_a_penalty_is_seen():
    update = star(sgd={"lr": 0.05})
    update.penalty = lambda q, rows: 0.3 * q.weight.square().sum()
    assert not forecast(update).alarm


def alarm_and_truth(seed):
    """Return the alarm on a random linear problem, and the size that plain SGD reaches within its horizon."""
    rng = np.random.default_rng(seed)
    features, rewards = rng.standard_normal((5, 3)), rng.uniform(-1, 1, 5)
    ahead = features[rng.integers(5, size=5)] * rng.uniform(0.5, 2)
    lr, period = 10 ** rng.uniform(-2.3, -0.3), int(rng.choice([1, 20, 100]))
    batch = Transitions(features, np.zeros(5), rewards, ahead, np.zeros(5))
    q, lagged = linear_q(batch, np.zeros(3)), linear_q(batch, np.zeros(3))
    sgd = torch.optim.SGD(q.parameters(), lr)
    risk = forecast(TDUpdate.q_learning(q, batch, 0.9, lagged, optimizer=sgd, refresh_every=period))
    theta, target, largest = np.zeros(3), np.zeros(3), 0.0
    for step in range(1, risk.horizon + 1):
        theta = theta - 2 * lr * features.T @ (features @ theta - rewards - 0.9 * ahead @ target) / 5
        target = theta if step % period == 0 else target
        largest = max(largest, np.abs(features @ theta).max() / (np.abs(rewards).max() / 0.1))
        if largest > 10:
            break
    return risk.alarm, largest


def test_the_alarm_agrees_with_plain_sgd_at_its_own_speed():
    """Long steps are not quite the real ones, so a few verdicts in a hundred may differ."""
    alarms, largest = np.array([alarm_and_truth(seed) for seed in range(60)]).T
    assert (largest > 3).sum() > 10 and (largest < 1.3).sum() > 30
    assert alarms[largest > 3].all() and alarms[largest < 1.3].mean() < 0.03


def test_the_onset_is_when_the_closed_form_says():
    """A step multiplies w by 1 + 2 lr (2γ − 1), and the size is 1 at w plus ten TD errors."""
    example = counterexamples.w_to_2w()
    sgd = torch.optim.SGD(example.q.parameters(), 0.001)
    risk = forecast(TDUpdate.q_learning(example.q, example.batch, 0.9, optimizer=sgd))
    assert 0 <= risk.onset - np.log(2 * 9) / np.log(1.0016) < 200
    assert_allclose(risk.sizes, 1.0016**risk.steps / 9, rtol=0.05)
    assert f"in about {float(f'{risk.onset:.2g}'):,.0f} to " in risk.reason and not risk.assumed


def test_the_contributions_are_the_leading_eigenvectors():
    update = star(sgd={"lr": 0.01}, start=np.zeros(8))
    own, ahead = update.rows["states"].numpy(), 0.99 * update.rows["next_states"].numpy()
    rates, modes = np.linalg.eig(own.T @ (ahead - own))
    mode = modes[:, rates.real.argmax()].real
    expected = (own @ mode) * ((ahead - own) @ mode) / ((own @ mode) ** 2).sum()
    assert_allclose(forecast(update).pushes, expected, atol=2e-3)


def test_one_bad_transition_among_many_is_named():
    states = np.eye(8)[np.arange(64) % 8]
    next_states = 0.5 * states
    next_states[21] = 30 * states[21]
    batch = Transitions(states, np.zeros(64), np.zeros(64), next_states, np.zeros(64))
    risk = forecast(TDUpdate.q_learning(linear_q(batch, np.ones(8)), batch, 0.9))
    assert risk.alarm and risk.drivers.tolist() == [21]


def test_a_table_of_tied_values_is_safe():
    q = nn.Linear(16, 4, bias=False)
    nn.init.zeros_(q.weight)
    risk = forecast(TDUpdate.q_learning(q, Transitions.from_gymnasium("FrozenLake-v1", 600, 0), 0.99))
    assert risk.score < 1 and risk.horizon == 3200 and "next 3,200 gradient steps" in risk.reason


def test_what_was_not_given_is_named():
    q = network()
    reason = forecast(TDUpdate.q_learning(q, random_batch(600), 0.9, copy.deepcopy(q))).reason
    assert all(words in reason for words in ("Adam at", "minibatches of 64", "no refresh_every or tau"))
    wide = Transitions(np.ones((100, 2000)), np.zeros(100), np.ones(100), np.ones((100, 2000)), np.ones(100))
    assert "minibatches of 64" in forecast(TDUpdate.q_learning(nn.Linear(2000, 1), wide, 0.9)).reason
    assert "SGD at" in forecast(star()).reason


@pytest.mark.parametrize("middle", [nn.Dropout, lambda: nn.BatchNorm1d(12)])
def test_everything_is_put_back_and_a_seed_repeats(middle):
    q, lagged = network(middle), network(middle)
    adam = torch.optim.Adam(q.parameters(), 1e-3, amsgrad=True)
    update = TDUpdate.q_learning(q, random_batch(), 0.99, lagged, optimizer=adam, tau=0.1, batch_size=8)
    update.objective().backward()
    adam.step()

    def state():
        gradients = [each.grad for each in q.parameters()]
        generators = torch.get_rng_state(), np.random.get_state()[1].tolist(), random.getstate()[1]  # noqa: NPY002
        return copy.deepcopy([q.state_dict(), lagged.state_dict(), adam.state_dict(), gradients, generators])

    before = state()
    with torch.inference_mode():
        first = forecast(update)
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    assert q.training and update.steps_taken == 0
    assert np.array_equal(forecast(update).sizes, first.sizes)
    assert not np.array_equal(forecast(update, seed=1).sizes, first.sizes)


def test_an_interrupted_run_is_undone_too():
    q = network()
    before, calls = copy.deepcopy(q.state_dict()), iter(range(100))

    def penalty(q, rows):
        if next(calls) == 50:
            raise KeyboardInterrupt
        return torch.zeros(())

    adam = torch.optim.Adam(q.parameters())
    with pytest.raises(KeyboardInterrupt):
        forecast(TDUpdate.q_learning(q, random_batch(), 0.9, optimizer=adam, penalty=penalty))
    torch.testing.assert_close(q.state_dict(), before, rtol=0, atol=0)
    assert not adam.state and not nn.modules.module._global_forward_pre_hooks


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("change", [nn.Module.half, nn.Module.bfloat16, torch.compile])
def test_another_precision_or_a_compiler_changes_little(change):
    plain, changed = (forecast(TDUpdate.q_learning(q, random_batch(), 0.3)) for q in (network(), change(network())))
    assert changed.score == pytest.approx(plain.score, rel=0.3)


def test_it_costs_under_500_steps_and_never_takes_the_whole_buffer(monkeypatch, spy):
    monkeypatch.setattr("rlbias_core.diagnose.ahead.LARGE", 1000)
    q, seen, conversions = network(), [], spy(Data, "rows_for")
    rows = {"s": torch.randn(50_000, 3), "r": torch.rand(50_000)}
    q.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0]) * (3 if torch.is_grad_enabled() else 1)))
    target = lambda q, lagged, rows: rows["r"] + 0.5 * lagged(rows["s"])[:, 1]  # noqa: E731
    update = TDUpdate(q, rows, lambda q, rows: q(rows["s"])[:, 0], target, batch_size=32)
    assert forecast(update).horizon == 3200
    assert max(seen) <= 128 and sum(seen) < 500 * 4 * 32 and len(conversions) > 320


def test_a_long_run_shows_its_progress(monkeypatch, capsys):
    forecast(star(0.5))
    assert not capsys.readouterr().err
    monkeypatch.setattr(_waiting, "PATIENCE", 0)
    forecast(star(0.5))
    assert "20/20" in capsys.readouterr().err


@pytest.mark.parametrize("value", [9e14, np.inf, np.nan])
def test_values_that_have_diverged_set_off_the_alarm(value):
    q = network()
    q[-1].bias.data[:] = value
    risk = forecast(TDUpdate.q_learning(q, random_batch(), 0.0))
    assert risk.alarm is True and risk.reason.startswith("The values have already diverged")
    assert risk.as_dict()["alarm"] == 1 and np.isfinite([*risk.as_dict().values()]).all()


def test_values_that_start_far_off_and_come_back_do_not():
    q = network()
    q[-1].bias.data[:] = 6
    risk = forecast(TDUpdate.q_learning(q, random_batch(), 0.2))
    assert risk.size > 4 and not risk.alarm


def test_rows_that_missed_every_reward_do_not_condemn_modest_values():
    q = network()
    q[-1].bias.data[:] = 50
    assert not forecast(TDUpdate.q_learning(q, random_batch(reward=0), 0.9)).alarm


def test_a_target_that_ignores_the_model_is_called_out():
    rows = {"s": torch.eye(3), "pay": [2.0, -1.0, 50.0]}
    risk = forecast(TDUpdate(nn.Linear(3, 1), rows, lambda q, rows: q(rows["s"]), lambda q, _, rows: rows["pay"]))
    assert not risk.alarm and "no target moves with the model" in risk.reason


def test_anything_but_an_update_is_refused():
    with pytest.raises(ValueError, match="must be a TDUpdate"):
        forecast(network())
