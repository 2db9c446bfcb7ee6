"""Each change that a report tries is the change that a user would make, and leaves no trace."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from rlbias_core.diagnose import diagnose_update, forecast, remedies
from rlbias_core.mdp import Transitions
from rlbias_core.value import TDUpdate, bellman_force

STATES = np.random.default_rng(0).normal(size=(40, 4))
OUTWARDS = Transitions(STATES, np.arange(40) % 2, np.ones(40), 2 * STATES, [False] * 40)


def norm(*shape):
    return nn.LayerNorm(shape, elementwise_affine=False)


def layers(between=lambda *_: nn.Identity()):
    torch.manual_seed(0)
    picture = [nn.Unflatten(1, (1, 2, 2)), nn.Conv2d(1, 3, 1), between(3, 2, 2), nn.ReLU(inplace=True), nn.Flatten()]
    return nn.Sequential(*picture, nn.Linear(12, 16), between(16), nn.ReLU(), nn.Linear(16, 2)).double()


class Dueling(nn.Module):
    """Its activation is a function, its heads come first, and one layer is never used."""

    def __init__(self):
        super().__init__()
        self.value, self.advantage, self.spare = nn.Linear(8, 1), nn.Linear(8, 2), nn.Linear(8, 8)
        self.body = nn.Linear(4, 8)

    def forward(self, states):
        hidden = self.body(input=states).relu()
        return self.value(hidden) + self.advantage(hidden)


def update_of(q, **settings):
    adam = torch.optim.Adam(q.parameters(), 3e-3)
    return TDUpdate.q_learning(q, OUTWARDS, 0.9, copy.deepcopy(q), optimizer=adam, refresh_every=2, **settings)


def test_layer_norm_is_tried_as_if_it_were_built_in_and_then_removed():
    update = update_of(layers())
    before = update.values().detach(), update.targets().detach()
    risk = diagnose_update(update, probes=3).forecast
    assert risk.alarm and next(iter(risk.remedies)) in ("layer_norm", "residual_mix")
    assert risk.remedies["layer_norm"] == pytest.approx(forecast(update_of(layers(norm))).score, rel=1e-6)
    assert risk.remedies["layer_norm"] < 2
    assert torch.equal(update.values(), before[0]) and torch.equal(update.targets(), before[1])


def test_an_interrupt_leaves_no_layer_norm_behind():
    def look(*_):
        raise KeyboardInterrupt

    update = update_of(layers())
    before = update.values().detach()
    with pytest.raises(KeyboardInterrupt) as kept:  # a notebook keeps the traceback, and all that it refers to
        remedies.try_remedies(update, forecast(update), False, look)
    assert kept.traceback and torch.equal(update.values(), before)


def test_hidden_layers_are_those_that_feed_another():
    update = update_of(Dueling())
    nn.utils.parametrizations.weight_norm(update.model.spare)  # which normalises no features
    update.lagged = copy.deepcopy(update.model)
    with torch.inference_mode():
        assert set(remedies._hidden_layers(update)) == {update.model.body, update.lagged.body}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Linear(4, 2),
        lambda: nn.Sequential(nn.Linear(4, 1), nn.Linear(1, 2)),
        lambda: layers(norm),
        lambda: torch.jit.script(layers()),
    ],
)
def test_no_layer_norm_is_offered_where_none_can_be_added(make):
    assert remedies._hidden_layers(update_of(make())) == []


@pytest.mark.parametrize("weights", [None, np.arange(1, 41)])
def test_the_mix_is_bairds_and_keeps_a_penalty(weights):
    q = layers()
    batch = Transitions(STATES, OUTWARDS.actions, OUTWARDS.rewards, 2 * STATES, [False] * 40, weights=weights)
    update = TDUpdate.q_learning(q, batch, 0.9, copy.deepcopy(q), penalty=lambda q, _: q[-1].bias.sum())
    expected = 0.2 * bellman_force(q, batch, 0.9) + 0.8 * bellman_force(q, batch, 0.9, "residual")
    expected[-2:] -= 1
    assert_allclose(remedies._with_residual_mix(update).force(), expected, atol=1e-12)


def test_no_mix_is_offered_if_the_targets_come_from_another_kind_of_network():
    teacher = nn.Linear(4, 2).double()
    assert remedies._with_residual_mix(TDUpdate.q_learning(layers(), OUTWARDS, 0.9, teacher)) is None


def test_a_delay_ranks_after_the_other_changes_that_end_the_alarm():
    scores = iter([1.5, 9.0, 0.1, 0.7, 3.0])  # in the order in which they are tried

    def look(*_):
        return SimpleNamespace(score=(score := next(scores)), alarm=score > 2)

    update = update_of(layers())
    ranked = remedies.try_remedies(update, forecast(update), False, look)
    assert list(ranked) == ["residual_mix", "layer_norm", "slower_target", "without_drivers", "smaller_gamma"]
