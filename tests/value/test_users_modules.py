"""Networks as people write them give the results of the plain one, or an error that names the cause."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from rlbias_core.diagnose import diagnose_q
from rlbias_core.mdp import Transitions
from rlbias_core.problems.switching import relu_network
from rlbias_core.value import Phase, bellman_force, spectrum, stability, train_q, train_q_ensemble
from rlbias_core.views import explorers

BATCH, PLAN = Transitions.from_gymnasium("CartPole-v1", 12), [Phase("semi", 4, 0.1)]


class Custom(nn.Module):
    def __init__(self, forward, mix=None):
        super().__init__()
        self.net, self.mix, self.run = relu_network((4, 5, 2), 0), torch.eye(4) if mix is None else mix, forward

    def forward(self, x):
        return self.run(self, x)


def scales_in_place(self, x):
    x *= 4
    return self.net(x / 4)


def keeps_an_activation(self, x):
    self.last = self.net(x)
    return self.last


@pytest.mark.parametrize(
    "forward",
    [
        scales_in_place,
        keeps_an_activation,
        lambda self, x: self.net(x.float() @ self.mix).float(),
        lambda self, x: self.net(x.to(torch.float32)).squeeze(),
    ],
)
def test_habits_change_nothing(forward):
    q, plain = Custom(forward), relu_network((4, 5, 2), 0)
    assert_allclose(train_q(q, BATCH, 0.9, PLAN).loss, train_q(plain, BATCH, 0.9, PLAN).loss, rtol=1e-5)
    with torch.inference_mode():
        ours, theirs = (diagnose_q(each, BATCH, 0.9, probes=3) for each in (q, plain))
    assert_allclose(ours.stability.eigenvalues, theirs.stability.eigenvalues, atol=1e-5)
    assert_allclose(spectrum(q, BATCH, 0.9)[-3:], spectrum(plain, BATCH, 0.9)[-3:], atol=1e-5)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, x: self.net(x + torch.randn_like(x)), "random even in evaluation mode"),
        (lambda self, x: self.net(x) - self.net(x).mean(), "depend on the other states"),
        (lambda self, x: self.net(x).cumsum(0), "depend on the other states"),
        (lambda self, x: self.net(x) * (1 if x.dtype == torch.float32 else 2), "other outputs in float64"),
    ],
)
def test_values_must_be_a_function_of_the_state(forward, message):
    with pytest.raises(ValueError, match=message):
        stability(Custom(forward), BATCH, 0.9)


def test_an_ensemble_refuses_members_that_differ_outside_their_state():
    qs = [Custom(lambda self, x: self.net(x @ self.mix), k * torch.eye(4)) for k in (1, 2)]
    with pytest.raises(ValueError, match="differ in 'mix'"):
        train_q_ensemble(qs, BATCH, 0.9, PLAN)


@pytest.mark.parametrize("watch", [lambda q: q[2].bias, lambda q: q[2].bias.detach().numpy()])
def test_a_watch_records_each_moment(watch):
    watched = train_q(relu_network((4, 5, 2), 0), BATCH, 0.9, PLAN, watch=watch, watch_every=1).watched
    assert len(np.unique(watched, axis=0)) == 4


def test_a_watch_of_changing_shape_loses_nothing():
    sizes = iter(range(4))
    run = train_q(relu_network((4, 5, 2), 0), BATCH, 0.9, PLAN, watch=lambda _: np.ones(next(sizes)), watch_every=1)
    assert (
        list(map(len, run.watched)) == [0, 1, 2, 3]
        and '"watched":{"steps":[]}' in explorers.switch_explorer(run).html()
    )


class Closure(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = relu_network((4, 5, 2), 0)[::2]
        self.features = lambda x: self.body(x).relu()

    def forward(self, x):
        return self.head(self.features(x))


def logged():
    q = relu_network((4, 5, 2), 0)
    q[0].weight.register_hook(lambda gradient: gradient.clamp(-100, 100))
    q[2].register_forward_hook(lambda *_: None)
    return q


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        Closure,
        logged,
        lambda: torch.jit.script(relu_network((4, 5, 2), 0)),
        lambda: torch.compile(relu_network((4, 5, 2), 0), backend="aot_eager"),
    ],
    ids=["closure", "hooks", "scripted", "compiled"],
)
def test_the_module_itself_is_called(make):
    q, plain = make(), relu_network((4, 5, 2), 0)
    ours, theirs = (diagnose_q(each, BATCH, 0.9, probes=3) for each in (q, plain))
    assert_allclose(ours.semi, theirs.semi, atol=1e-12)
    assert_allclose(ours.stability.eigenvalues, theirs.stability.eigenvalues, atol=1e-7)
    assert_allclose(train_q(q, BATCH, 0.9, PLAN).loss, train_q(plain, BATCH, 0.9, PLAN).loss, rtol=1e-5)


class Counting(nn.Module):
    """Has a layer under two names, and changes a buffer and an attribute whenever it is called."""

    def __init__(self):
        super().__init__()
        self.net = relu_network((4, 5, 2), 0)
        self.head = self.net[2]
        self.register_buffer("calls", torch.zeros(()))
        self.last = None

    def forward(self, x):
        self.calls += 1
        self.last = self.net(x)
        return self.last


@pytest.mark.parametrize("call", [bellman_force, spectrum, partial(diagnose_q, probes=3)])
def test_a_module_that_is_read_keeps_its_own_tensors_and_modes(call):
    q = Counting()
    q.net[1].eval()
    tensors = [*q.parameters(), q.calls]
    values = [tensor.clone() for tensor in tensors]
    call(q, BATCH, 0.9)
    assert list(map(id, [*q.parameters(), q.calls])) == list(map(id, tensors))
    assert all(map(torch.equal, tensors, values)) and q.last is None
    assert q.training and q.net[0].training and not q.net[1].training


def test_a_gradient_hook_acts_in_training_and_is_named_by_the_analysis():
    q = relu_network((4, 5, 2), 0)
    q[0].weight.register_hook(torch.zeros_like)
    before = copy.deepcopy(q)
    assert not bellman_force(q, BATCH, 0.9)[:20].any()
    train_q(q, BATCH, 0.9, PLAN)
    assert torch.equal(q[0].weight, before[0].weight) and not torch.equal(q[0].bias, before[0].bias)
    with pytest.raises(ValueError, match="hook that alters a gradient"):
        stability(q, BATCH, 0.9)


def test_bytes_reach_a_network_that_takes_them():
    frames = np.random.default_rng(0).integers(256, size=(6, 4), dtype=np.uint8)
    q = Custom(lambda self, x: self.net(x / 255 if x.dtype == torch.uint8 else x))
    as_bytes, scaled = (Transitions(x[:5], [0, 1, 0, 1, 1], [1] * 5, x[1:], [0] * 5) for x in (frames, frames / 255))
    assert_allclose(bellman_force(q, as_bytes, 0.9), bellman_force(q, scaled, 0.9), atol=1e-6)
    assert_allclose(spectrum(q, as_bytes, 0.9), spectrum(q, scaled, 0.9), atol=1e-6)


def test_a_terminal_placeholder_never_reaches_the_network():
    batch = Transitions([0, 1], [0, 1], [1, 2], [1, -1], [False, True])
    q = nn.Embedding.from_pretrained(torch.tensor([[1.0, 0], [0, 4]]), freeze=False, sparse=True)
    assert bellman_force(q, batch, 0.5, "residual").tolist() == [2, 0, 0, -3]
    assert_allclose(stability(q, batch, 0.5).eigenvalues, [0, 0, -1, -1], atol=1e-7)


def test_bytes_do_not_wrap_around_in_a_network_that_expects_floats():
    frames = np.random.default_rng(0).integers(256, size=(6, 4), dtype=np.uint8)
    q = Custom(lambda self, x: self.net((x - 128) / 128))
    as_bytes, as_floats = (Transitions(x[:5], [0, 1, 0, 1, 1], [1] * 5, x[1:], [0] * 5) for x in (frames, 1.0 * frames))
    assert_allclose(bellman_force(q, as_bytes, 0.9), bellman_force(q, as_floats, 0.9), atol=1e-6)
