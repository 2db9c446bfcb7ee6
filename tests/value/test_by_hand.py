"""The Jacobian and the force of a dense network, written by hand, are autograd's."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from rlbias_core._torch import flatten, trainable
from rlbias_core.diagnose import diagnose_q, values
from rlbias_core.mdp import Transitions
from rlbias_core.problems import switching
from rlbias_core.value import Phase, TDUpdate, stability, train_update
from rlbias_core.value.stability import Scales, _fast, precisely, section
from rlbias_core.value.stability._fast import chain, leading, plane
from rlbias_core.value.stability.derivatives import Autograd, jacobian_of
from rlbias_core.value.update import altered

simulated = runpy.run_path(str(Path(__file__).parent.parent / "devices" / "simulated.py"))["simulated"]


@pytest.fixture(autouse=True)
def small_work_is_enough(monkeypatch):
    monkeypatch.setattr(chain, "PAYS_FROM", 0)


def network(seed, *activations, width=9):
    q = switching.relu_network((3, *[width] * len(activations), 3), seed).double()
    for k, activation in enumerate(activations):
        q[2 * k + 1] = activation()
    return q


def with_dead_units(seed, dead=4):
    q = network(seed, nn.ReLU, nn.ReLU)
    q[0].bias.data[:2] = q[2].bias.data[:dead] = -100
    return q


def with_a_tanh_at_zero(seed):
    q = network(seed, nn.Tanh)
    q[0].weight.data[0] = q[0].bias.data[0] = 0
    return q


NETWORKS = [
    network,
    lambda seed: network(seed, nn.ReLU, nn.ReLU),
    lambda seed: network(seed, nn.Tanh, partial(nn.ReLU, inplace=True), nn.Tanh),
    with_dead_units,
    partial(with_dead_units, dead=9),
    with_a_tanh_at_zero,
]
OPTIONS = [{}, {"loss": nn.HuberLoss(reduction="none"), "double": True}, {"loss": torch.cosh}]


def random_plane(q, seed):
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(len(flatten(trainable(q))), 2))).Q.T


@pytest.mark.parametrize("targets_as_in", ["semi", "residual"])
@pytest.mark.parametrize(("seed", "options"), list(enumerate(OPTIONS)))
@pytest.mark.parametrize("make", NETWORKS)
def test_products_and_row_terms(make, seed, options, targets_as_in, random_batch):
    def compare(update):
        scales = Scales.of(update)
        fast = jacobian_of(update, scales, targets_as_in)
        plain = Autograd(update, targets_as_in)
        vector = scales.nudge(1.0, np.random.default_rng(7))
        assert type(fast) is _fast.ByHand
        assert_allclose(fast.times(vector), plain.times(vector), rtol=1e-10, atol=1e-12)
        assert_allclose(fast.row_terms(vector), plain.row_terms(vector), rtol=1e-10, atol=1e-12)

    precisely(TDUpdate.q_learning(make(seed), random_batch(seed, rows=40), 0.9, **options), compare)


def both_sections(update, radius, spy, monkeypatch):
    """Return the fast section, the precision that it used, and the plain one."""
    work = partial(section, basis=random_plane(update.model, 0), radius=radius, probes=5)
    calls = spy(plane.ChainForce, "__call__")
    fast = precisely(update, work)
    monkeypatch.setattr(_fast, "force_for", lambda *_: None)
    assert len(calls) > 25
    return fast, calls[-1][0].states.dtype, precisely(update, work)


@pytest.mark.parametrize(("seed", "options"), list(enumerate(OPTIONS)))
@pytest.mark.parametrize("make", NETWORKS)
def test_a_section_in_float32(make, seed, options, random_batch, spy, monkeypatch):
    update = TDUpdate.q_learning(make(seed), random_batch(seed, rows=40), 0.9, **options)
    fast, dtype, plain = both_sections(update, None, spy, monkeypatch)
    assert dtype == torch.float32 and fast.leak == pytest.approx(plain.leak, rel=1e-6)
    assert_allclose(fast.force, plain.force, atol=1e-5 * np.abs(plain.force).max())


@pytest.mark.parametrize("seed", range(6))
def test_a_unit_is_left_out_only_if_it_is_off_all_over_the_square(seed, random_batch):
    q = network(seed, nn.ReLU, nn.ReLU, width=30)
    q[2].bias.data -= torch.linspace(0, 4, 30)
    dense = chain.Chain.of(TDUpdate.q_learning(q, random_batch(seed), 0.9))
    square = torch.cartesian_prod(*[torch.linspace(-3, 3, 15, dtype=torch.float64)] * 2)
    places = flatten(dense.parameters) + square @ torch.tensor(random_plane(q, seed))
    _, live = plane._live_units(dense, places[[0, 14, -15, -1]])
    states = torch.cat(dense.states(torch.float64), dim=1)
    ever_on = torch.stack([dense.forward(dense.layers(place), states)[2].any(1) for place in places]).any(0)
    assert ever_on.any() and live[ever_on].all() and not live.all()


def test_a_unit_that_is_on_only_in_the_middle_is_kept():
    q = switching.relu_network((1, 2, 1, 1), 0).double()
    dense = chain.Chain.of(TDUpdate.q_learning(q, Transitions([0.0], [0], [0.0], [0.0], [False]), 0.9))
    ends = [[0, 0, u, -u, -1, -1, 0.5, 1, 0] for u in (-1, 1)]  # its input is ½ − |u|
    assert plane._live_units(dense, torch.tensor(ends, dtype=torch.float64))[1].all()


def solved_by(q, batch):
    now, then = (q(torch.tensor(states)).detach().numpy() for states in (batch.states, batch.next_states))
    rewards = now[range(len(batch)), batch.actions] - 0.9 * ~batch.terminated * then.max(1)
    return Transitions(batch.states, batch.actions, rewards, batch.next_states, batch.terminated)


def test_a_section_that_float32_would_lose_takes_float64(random_batch, spy, monkeypatch):
    q = network(0, nn.Tanh)
    update = TDUpdate.q_learning(q, solved_by(q, random_batch(0, rows=40)), 0.9)
    fast, dtype, plain = both_sections(update, 1e-6, spy, monkeypatch)
    assert dtype == torch.float64
    assert_allclose(fast.force, plain.force, atol=1e-8 * np.abs(plain.force).max())


def hook(q):
    q[0].register_forward_hook(lambda layer, inputs, outputs: outputs.clamp(max=100))  # idle on these states


def replace_forward(q):
    q.forward = lambda states: 2 * nn.Sequential.forward(q, states)


@pytest.mark.parametrize(
    "alter",
    [
        hook,
        replace_forward,
        lambda q: q[0].requires_grad_(False),
        lambda q: setattr(q[2], "bias", None),
        lambda q: setattr(q[4], "weight", q[2].weight),
        lambda q: q.append(nn.Tanh()),
        lambda q: q.insert(1, nn.ReLU()),
        lambda q: q.__setitem__(1, nn.ELU()),
    ],
)
def test_any_other_network_takes_the_plain_route(alter, random_batch):
    q = network(0, nn.ReLU, nn.Tanh, width=3)
    assert chain.Chain.of(TDUpdate.q_learning(q, random_batch(0), 0.9)) is not None
    alter(q)
    assert chain.Chain.of(TDUpdate.q_learning(q, random_batch(0), 0.9)) is None


def test_the_probes_see_a_layer_that_is_not_what_its_class_says(random_batch, spy, monkeypatch):
    monkeypatch.setattr(nn.Tanh, "forward", lambda self, inputs: torch.sin(inputs))
    products = spy(_fast.ByHand, "times")
    forces = spy(plane.ChainForce, "__call__")
    diagnose_q(network(0, nn.Tanh), random_batch(0, rows=40), 0.9, probes=5)
    assert len(products) == 3 and len(forces) == 10  # the probes' own


@pytest.mark.parametrize("seed", range(2))
def test_a_report_is_the_same(seed, spy, monkeypatch):
    q, batch = switching.relu_network((4, 24, 24, 2), seed), Transitions.from_gymnasium("CartPole-v1", 300, seed)
    products = spy(_fast.ByHand, "times")
    fast = diagnose_q(q, batch, 0.99, probes=5)
    assert len(products) > 40
    monkeypatch.setattr(chain, "PAYS_FROM", np.inf)
    plain = diagnose_q(q, batch, 0.99, probes=5)
    assert str(fast) == str(plain) and fast.as_dict() == pytest.approx(plain.as_dict(), rel=1e-5)
    assert_allclose(fast.stability.eigenvalues, plain.stability.eigenvalues, atol=1e-8)
    assert_allclose(fast.growth, plain.growth, atol=1e-8)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_fast_paths_and_the_landscape_stay_on_the_networks_device(device, random_batch, spy, monkeypatch):
    monkeypatch.setenv("RLBIAS_DEVICE", "")
    monkeypatch.setattr(leading, "PAYS_FROM", 0)
    q = network(0, nn.Tanh, nn.ReLU, width=20)
    batch = solved_by(q, random_batch(0, rows=120))
    expected = diagnose_q(q, batch, 0.9, probes=3, device="cpu")
    assert expected.stability.is_deferred
    asked = []
    solve = values.solve_landscape
    monkeypatch.setattr(values, "solve_landscape", lambda *a, device: asked.append(device) or solve(*a, device=device))
    with simulated() as devices:
        q.to(device)
        report = diagnose_q(q, batch, 0.9, probes=3)
    assert [each.type for each in asked] == [device] and set(devices.products) == {device}
    assert_allclose(report.stability.eigenvalues, expected.stability.eigenvalues)
    assert_allclose(report.landscape.potential, expected.landscape.potential, atol=1e-6)


def test_no_tensor_strays_to_the_default_device(random_batch, monkeypatch):
    monkeypatch.setattr(leading, "PAYS_FROM", 0)
    q = network(0, nn.Tanh, nn.ReLU, width=20)
    batch = solved_by(q, random_batch(0, rows=120))
    with torch.device("meta"):
        report = diagnose_q(q, batch, 0.9, probes=3, device="cpu")
        assert report.stability.is_deferred
        assert_allclose(report.stability.eigenvalues, stability(q, batch, 0.9, device="cpu").eigenvalues)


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
        update = change(TDUpdate.q_learning(network(0, nn.ReLU), batch, 0.9))
        top = stability(update).eigenvalues[0].real
        return [top, train_update(update, [Phase("semi", 3, 0.01)]).loss[-1]]

    expected = outcomes(lambda update: TDUpdate(update.model, update.rows, update.predict, clipped))
    assert_allclose(outcomes(changed), expected, rtol=1e-6)
    assert not np.isclose(outcomes(lambda update: update), expected, rtol=0.01).any()


@pytest.mark.parametrize("scale", [1e17, 1e19, 1e20])
def test_forces_near_the_top_of_float32_are_taken_in_float64(scale):
    rng = np.random.default_rng(0)
    states, next_states = scale * rng.normal(size=(2, 60, 3))
    batch = Transitions(states, rng.integers(3, size=60), np.ones(60), next_states, np.zeros(60))
    update = TDUpdate.q_learning(network(0, nn.ReLU, nn.ReLU), batch, 0.9)
    home = flatten(trainable(update.model))
    axes = torch.eye(2, len(home), dtype=home.dtype)

    def plain(_):
        return torch.tensor(update.force())

    assert plane.force_for(update, plain, home[None], axes).states.dtype == torch.float64
