"""Each fast path really runs where it should, and gives what the plain one gives."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from rlbias_core.mdp import Transitions
from rlbias_core.problems import four_states, switching
from rlbias_core.value import (
    Phase,
    TDUpdate,
    _factorised,
    paths,
    spectra,
    spectrum,
    stability,
    train_q,
    train_q_ensemble,
    train_update,
    training,
    trajectories,
)
from rlbias_core.value._fast_steps import CompiledStepper, DenseStepper, fastest_stepper
from rlbias_core.value.ensemble import StackedStepper, _depends_on_state_alone
from rlbias_core.value.steps import Rule, Stepper
from rlbias_core.value.update import altered

BATCH = switching.grid_world().batch
PHASES = [Phase("residual", 30, 0.05, 0.8, 0.1), Phase("semi", 20, 0.02)]


def relu(*widths):
    return switching.relu_network((15, *widths, 4), 0).double()


def with_layer(layer):
    q = relu(8)
    return nn.Sequential(q[0], layer, nn.Tanh(), q[2]).double()


@pytest.mark.parametrize(
    ("q", "stepper", "method"),
    [
        (relu(), CompiledStepper, "run"),
        (relu(9, 7), DenseStepper, "step"),
    ],
)
def test_each_stepper_gives_the_plain_steps(q, stepper, method, spy, monkeypatch):
    twin = copy.deepcopy(q)
    fast_calls, plain_calls = spy(stepper, method), spy(Stepper, "step")
    fast = train_q(q, BATCH, 0.9, PHASES)
    assert fast_calls and not plain_calls
    monkeypatch.setattr(training, "fastest_stepper", Stepper)
    plain = train_q(twin, BATCH, 0.9, PHASES)
    assert len(plain_calls) == 50
    assert_allclose(fast.loss, plain.loss, rtol=1e-9)
    assert_allclose(fast.values, plain.values, atol=1e-10)


def test_thousands_of_actions_take_plain_steps_that_keep_one_value_a_state():
    batch = Transitions(BATCH.states, BATCH.actions, BATCH.rewards, BATCH.next_states, BATCH.terminated, 2000)
    stepper = fastest_stepper(TDUpdate.q_learning(switching.relu_network((15, 8, 2000), 0), batch, 0.9))
    _, (values, actions) = stepper.run(Rule("semi", 0.01), 3, slice(None))
    assert type(stepper) is Stepper and values.shape == actions.shape == (3, 15)


@pytest.mark.parametrize(("width", "stacked"), [(9, True), (500, False)])
def test_a_cpu_stacks_only_small_networks(width, stacked, spy):
    calls = spy(StackedStepper, "run")
    together, _ = train_q_ensemble([relu(width, width), relu(width, width)], BATCH, 0.9, PHASES)
    assert bool(calls) == stacked
    assert_allclose(together.loss, train_q(relu(width, width), BATCH, 0.9, PHASES).loss, rtol=1e-9)


@pytest.mark.parametrize("widths", [(), (9, 7)])
def test_backpropagation_by_hand_takes_the_updates_own_loss(widths, monkeypatch):
    def losses():
        return train_update(TDUpdate.q_learning(relu(*widths), BATCH, 0.9, loss=torch.cosh), PHASES).loss

    assert type(fastest_stepper(TDUpdate.q_learning(relu(*widths), BATCH, 0.9, loss=torch.cosh))) is DenseStepper
    fast = losses()
    monkeypatch.setattr(training, "fastest_stepper", Stepper)
    assert_allclose(fast, losses(), rtol=1e-9)


def hooked():
    q = relu(8)
    q[0].register_forward_hook(lambda layer, inputs, outputs: outputs.clamp(max=100))  # idle on these states
    return q


def replaced_forward(scale=2):
    q = relu(8)
    q.forward = lambda x: scale * nn.Sequential.forward(q, x)
    return q


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean()


@pytest.mark.parametrize(
    ("q", "stacks"),
    [
        (replaced_forward(), True),
        (with_layer(nn.Dropout(1e-6)), False),
        (with_layer(nn.Dropout()).eval(), True),
        (with_layer(nn.BatchNorm1d(8)), False),
        (with_layer(Centred()), False),
    ],
)
def test_the_probe_allows_only_a_path_that_is_the_modules_own(q, stacks):
    before = copy.deepcopy(q.state_dict())
    update = TDUpdate.q_learning(q, BATCH, 0.9)
    assert type(fastest_stepper(update)) is Stepper and _depends_on_state_alone(update) == stacks
    assert all(torch.equal(before[name], value) for name, value in q.state_dict().items())


def test_a_hook_rules_out_backpropagation_by_hand():
    assert type(fastest_stepper(TDUpdate.q_learning(hooked(), BATCH, 0.9))) is Stepper


@pytest.mark.parametrize(
    "option", [{"lagged": relu(8)}, {"batch_size": 5}, {"penalty": lambda q, rows: q[0].bias.sum()}]
)
def test_backpropagation_by_hand_is_only_for_the_plain_update(option):
    assert not isinstance(fastest_stepper(TDUpdate.q_learning(relu(8), BATCH, 0.9, **option)), DenseStepper)


@pytest.mark.parametrize(
    ("make", "stacked"),
    [
        (lambda member: relu(8), True),
        (lambda member: replaced_forward(), True),
        (lambda member: replaced_forward(scale=member + 1), False),
        (lambda member: hooked(), False),
    ],
)
def test_an_ensemble_is_stacked_only_if_that_gives_each_members_own_steps(make, stacked, spy):
    def members():
        qs = [make(0), make(1)]
        nn.init.constant_(qs[1][2].bias, 0.1)
        return qs

    calls = spy(StackedStepper, "run")
    together = train_q_ensemble(members(), BATCH, 0.9, PHASES)
    assert bool(calls) == stacked
    assert_allclose([run.loss for run in together], [train_q(q, BATCH, 0.9, PHASES).loss for q in members()], rtol=1e-9)


@pytest.mark.parametrize("method", ["semi", "residual"])
def test_compiled_trajectories_are_the_plain_ones(method, spy, monkeypatch):
    def run():
        return trajectories(four_states.batch(), 0.9, [(-2, 1), (-2, 3)], steps=800, lr=20, method=method, every=7)

    calls = spy(paths, "plain_follow")
    fast = run()
    assert not calls and fast.diverged.tolist() == [False, method == "semi"]
    monkeypatch.setattr(paths, "COMPILED_UP_TO", 0)
    plain = run()
    assert calls
    assert_allclose(fast.theta, plain.theta, rtol=1e-6)
    assert_allclose(fast.loss, plain.loss, rtol=1e-6, atol=1e-20)


def shared_layer():
    q, layer = relu(8), nn.Linear(8, 8)
    return nn.Sequential(q[0], layer, nn.Tanh(), layer, nn.Tanh(), q[2]).double()


@pytest.mark.parametrize(
    ("make", "factorises"),
    [
        (lambda: relu(9, 7), True),
        (shared_layer, True),
        (lambda: with_layer(nn.LayerNorm(8)), True),
        (lambda: with_layer(nn.RMSNorm(8)), False),
    ],
)
def test_factorised_kernels_are_those_of_each_rows_own_gradient(make, factorises, spy, monkeypatch):
    torch.manual_seed(0)
    update = TDUpdate.q_learning(make(), BATCH, 0.9, double=True)
    monkeypatch.setattr(_factorised, "HEIGHT", 7)  # several blocks
    calls = spy(spectra, "empirical_ntks")
    fast = spectrum(update)
    assert bool(calls) != factorises
    monkeypatch.setattr(spectra, "factorised_ntks", lambda update: None)
    monkeypatch.setattr(spectra, "BLOCK", 2000)  # several blocks
    assert_allclose(np.sort(fast.real), np.sort(spectrum(update).real), atol=1e-9)
    assert calls


def clipped(q, lagged, rows):
    return rows["rewards"] + rows["discounts"] * lagged(rows["next_states"]).amax(1).clamp(-1, 1)


class Clipped(TDUpdate):
    def targets(self):
        return clipped(self.model, self.model, self.rows)


@pytest.mark.parametrize(
    "changed",
    [
        lambda update: TDUpdate(update.model, update.data, update.predict, clipped),
        lambda update: altered(update, target=clipped),
        lambda update: Clipped(update.model, update.data, update.predict, update.target),
    ],
)
def test_a_target_that_differs_on_a_few_rows_is_not_taken_for_q_learnings(changed):
    rng = np.random.default_rng(0)
    states, next_states = rng.normal(size=(2, 60, 3))
    next_states[7:10] *= 100
    batch = Transitions(states, rng.integers(3, size=60), rng.normal(size=60), next_states, np.zeros(60))

    def outcomes(change):
        update = change(TDUpdate.q_learning(switching.relu_network((3, 9, 3), 0).double(), batch, 0.9))
        top = stability(update).eigenvalues[0].real
        return [top, train_update(update, [Phase("semi", 3, 0.01)]).loss[-1]]

    expected = outcomes(lambda update: TDUpdate(update.model, update.rows, update.predict, clipped))
    assert_allclose(outcomes(changed), expected, rtol=1e-6)
    assert not np.isclose(outcomes(lambda update: update), expected, rtol=0.01).any()
