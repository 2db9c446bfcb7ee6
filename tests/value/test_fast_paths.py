"""Each fast path really runs where it should, and gives what the plain one gives."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from rlbias_core.diagnose import diagnose_q
from rlbias_core.problems import four_states, switching
from rlbias_core.value import Phase, TDUpdate, spectrum, train_q, train_q_ensemble, trajectories
from rlbias_core.value._fast import merged
from rlbias_core.value.linear import _fast as linear_fast
from rlbias_core.value.linear import paths
from rlbias_core.value.stability import _fast as stability_fast
from rlbias_core.value.stability import jacobian
from rlbias_core.value.training import _fast as training_fast
from rlbias_core.value.training._fast.compiled import CompiledStepper
from rlbias_core.value.training._fast.dense import DenseStepper
from rlbias_core.value.training._fast.live import LiveUnitStepper
from rlbias_core.value.training._fast.stacked import StackedStepper
from rlbias_core.value.training._fast.table import TableStepper
from rlbias_core.value.training.stepper import Stepper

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
        (relu(400, 400), LiveUnitStepper, "backward"),
        (with_layer(nn.LayerNorm(8)), TableStepper, "evaluate"),
    ],
)
def test_each_stepper_gives_the_plain_steps(q, stepper, method, spy, monkeypatch):
    twin = copy.deepcopy(q)
    fast_calls, plain_calls = spy(stepper, method), spy(Stepper, "evaluate")
    fast = train_q(q, BATCH, 0.9, PHASES)
    assert fast_calls and not plain_calls
    monkeypatch.setattr(training_fast, "stepper_for", lambda update: None)
    plain = train_q(twin, BATCH, 0.9, PHASES)
    assert len(plain_calls) == 50
    assert_allclose(fast.loss, plain.loss, rtol=1e-9)
    assert_allclose(fast.values, plain.values, atol=1e-10)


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
    ("q", "expected"),
    [
        (hooked(), type(None)),
        (replaced_forward(), TableStepper),
        (with_layer(nn.Dropout(1e-6)), type(None)),
        (with_layer(nn.Dropout()).eval(), TableStepper),
        (with_layer(nn.BatchNorm1d(8)), type(None)),
        (with_layer(Centred()), type(None)),
    ],
)
def test_the_probe_allows_only_a_path_that_is_the_modules_own(q, expected):
    before = copy.deepcopy(q.state_dict())
    assert type(training_fast.stepper_for(TDUpdate.q_learning(q, BATCH, 0.9))) is expected
    assert all(torch.equal(before[name], value) for name, value in q.state_dict().items())


@pytest.mark.parametrize("option", [{"lagged": relu(8)}, {"loss": torch.cosh}])
def test_backpropagation_by_hand_is_only_for_the_plain_update(option):
    assert not isinstance(training_fast.stepper_for(TDUpdate.q_learning(relu(8), BATCH, 0.9, **option)), DenseStepper)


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
    monkeypatch.setattr(linear_fast, "COMPILED_UP_TO", 0)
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
    monkeypatch.setattr(stability_fast.kernels, "HEIGHT", 7)  # several blocks
    calls = spy(jacobian, "kernels_of")
    fast = spectrum(update)
    assert bool(calls) != factorises
    monkeypatch.setattr(stability_fast, "kernels_of", lambda update: None)
    monkeypatch.setattr(jacobian, "BLOCK", 2000)  # several blocks
    assert_allclose(np.sort(fast.real), np.sort(spectrum(update).real), atol=1e-9)
    assert calls


def test_a_report_merges_repeated_states_and_is_the_same(spy, monkeypatch):
    q, plane = with_layer(nn.Identity()), np.eye(164)[-2:]
    calls = spy(merged.Merged, "sides")
    fast = diagnose_q(q, BATCH, 0.9, probes=3, plane=plane)
    assert calls
    calls.clear()
    monkeypatch.setattr(merged, "PAYS_BELOW", 0)
    plain = diagnose_q(q, BATCH, 0.9, probes=3, plane=plane)
    assert not calls
    assert_allclose(fast.growth, plain.growth, atol=1e-8)
    assert_allclose(fast.landscape.potential, plain.landscape.potential, atol=1e-8)
