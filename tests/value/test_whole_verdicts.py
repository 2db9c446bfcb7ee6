"""``stability`` judges the update that is run. A plain torch loop says what that update does."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from plain_loops import Agent, random_sgd_agent
from torch import nn
from torch.optim import SGD, Adam
from torch.utils._pytree import tree_map_only

from rlbias_core.mdp import Transitions
from rlbias_core.problems import counterexamples, four_states
from rlbias_core.value import Phase, TDUpdate, linear_q, stability, train_update

GROWS = ("saddle", "unstable")


def star(make=lambda parameters: SGD(parameters, 0.01), lags=False, **settings):
    """Baird's star, at its solution."""
    batch = counterexamples.baird().batch
    q = linear_q(batch, [0] * 8)
    lagged = copy.deepcopy(q) if lags or {"tau", "refresh_every"} & set(settings) else None
    return TDUpdate.q_learning(q, batch, 0.99, lagged, optimizer=make and make(q.parameters()), **settings)


def mirror(make=lambda parameters: SGD(parameters, 0.1), **settings):
    """One state, whose successor's feature is −2. A full fit to the target multiplies the error by −1.8."""
    batch = Transitions([[1.0]], [0], [1.0], [[-2.0]], [False])
    q = linear_q(batch, [1 / 2.8])
    return TDUpdate.q_learning(q, batch, 0.9, copy.deepcopy(q), optimizer=make and make(q.parameters()), **settings)


@pytest.mark.parametrize("seed", range(60))
def test_the_multiplier_is_that_of_a_plain_loop(seed):
    agent = random_sgd_agent(seed)
    found = stability(agent.update())
    multipliers = agent.period_multipliers()
    largest = np.abs(multipliers[np.abs(multipliers - 1) > 1e-6]).max()  # directions that change no value have 1
    assert found.multiplier ** agent.schedule.get("refresh_every", 1) == pytest.approx(largest, rel=1e-4)
    assert found.verdict in (("stable",) if largest < 1 else GROWS)


@pytest.mark.parametrize(("period", "verdict"), [(38, "saddle"), (39, "stable")])
def test_bairds_star_converges_from_a_period_of_39(period, verdict):
    assert stability(star(refresh_every=period)).verdict == verdict


@pytest.mark.parametrize(("period", "verdicts"), [(1, ("stable",)), (100, GROWS)])
def test_a_long_period_can_diverge_where_a_short_one_does_not(period, verdicts):
    update = mirror(refresh_every=period)
    assert stability(update).verdict in verdicts
    for network in (update.model, update.lagged):
        network.weight.data += 1e-3
    assert train_update(update, [Phase("semi", 5000)]).diverged == (period == 100)


@pytest.mark.parametrize(
    ("update", "wanted"),
    [
        (mirror(), "Give the update refresh_every or tau."),
        (mirror(None, refresh_every=100), "Give the update its optimizer."),
        (mirror(None), "Give the update refresh_every or tau, and its optimizer."),
        (star(lags=True), "Give the update refresh_every or tau."),
        (mirror(lambda parameters: Adam(parameters)), "Give the update refresh_every or tau."),
    ],
)
def test_a_verdict_that_depends_on_what_was_not_given_asks_for_it(update, wanted):
    found = stability(update)
    assert found.verdict == "undecided" and wanted in found.reason and np.isnan(found.multiplier)


def test_a_verdict_that_holds_for_every_lag_needs_no_schedule():
    batch = Transitions(np.eye(2), [0, 0], [1, 0], np.eye(2)[::-1], [False, True])
    q = linear_q(batch, [1, 0])
    assert stability(TDUpdate.q_learning(q, batch, 0.9, copy.deepcopy(q))).verdict == "stable"


def test_a_ridge_penalty_and_weight_decay_are_one_update():
    decayed = stability(star(lambda parameters: SGD(parameters, 0.01, weight_decay=0.6)))
    penalised = stability(star(penalty=lambda q, rows: 0.3 * q.weight.square().sum()))
    assert decayed.verdict == penalised.verdict == "stable"
    assert decayed.multiplier == pytest.approx(penalised.multiplier) == pytest.approx(1 + 0.01 * (0.4785 - 0.6), 1e-6)


def test_a_run_that_weight_decay_keeps_from_zero_td_error_is_at_a_fixed_point():
    example = counterexamples.baird()
    sgd = SGD(example.q.parameters(), 0.02, weight_decay=1.0)
    update = TDUpdate.q_learning(example.q, replace(example.batch, rewards=np.ones(7)), 0.99, optimizer=sgd)
    assert stability(update).verdict == "not a fixed point"
    train_update(update, [Phase("semi", 4000)])
    found = stability(update)
    assert found.verdict == "stable" and found.residual > 0.1


def test_parameters_that_the_optimiser_never_moves_are_no_modes():
    batch = Transitions(np.eye(2), [0, 0], [0, 0], [[0, 0], [0, 2]], [True, False])  # the second weight would grow

    class Split(nn.Module):
        def __init__(self):
            super().__init__()
            self.stable, self.unstable, self.unused = (
                nn.Parameter(torch.zeros(1, dtype=torch.float64)) for _ in range(3)
            )

        def forward(self, states):
            return states[:, :1] * self.stable + states[:, 1:] * self.unstable

    q = Split()
    groups = {
        "saddle": [{"params": q.parameters()}],
        "stable": [{"params": [q.stable, q.unused], "weight_decay": 0.1}, {"params": [q.unstable], "lr": 0}],
    }
    for verdict, settings in groups.items():
        found = stability(TDUpdate.q_learning(q, batch, 0.9, optimizer=SGD(settings, 0.1)))
        assert found.verdict == verdict and found.modes.shape[1] == 3


def test_a_target_that_reaches_its_network_by_a_closure_has_the_same_lag():
    given = mirror(refresh_every=100)
    closed = TDUpdate(
        given.model,
        {"s": [[1.0]], "next": [[-2.0]], "rewards": [1.0]},
        predict=lambda q, rows: q(rows["s"]),
        target=lambda q, _, rows: rows["rewards"] + 0.9 * given.lagged(rows["next"])[:, 0],
        lagged=given.lagged,
        optimizer=given.optimizer,
        refresh_every=100,
    )
    assert stability(closed).multiplier ** 100 == pytest.approx(1.8)


@pytest.mark.parametrize(("lr", "verdicts"), [(0.01, ("stable",)), (0.15, GROWS)])
def test_minibatch_noise_can_overturn_a_stable_mean(lr, verdicts):
    """At 0.15 the mean step multiplies the error by 0.25, but single ones by 2.5 or −4.4."""
    batch = Transitions([[1.0]] * 2, [0, 0], [0, 0], [[6.0], [-17.0]], [False] * 2, weights=[13, 10])
    q = linear_q(batch, [0])
    update = TDUpdate.q_learning(q, batch, 1, optimizer=SGD(q.parameters(), lr / 2), batch_size=1)
    found = stability(update, flow_steps=100)
    assert found.multiplier < 1 and found.verdict in verdicts
    q.weight.data += 1e-3
    assert train_update(update, [Phase("semi", 1000)]).diverged == (verdicts == GROWS)


def adam(**settings):
    return lambda parameters: Adam(parameters, 1e-3, **settings)


def four_states_with_adam(theta):
    batch = four_states.batch()
    q = linear_q(batch, theta)
    return TDUpdate.q_learning(q, batch, 0.9, optimizer=Adam(q.parameters(), 1e-3))


@pytest.mark.parametrize(
    ("update", "verdicts"),
    [
        (star(adam()), GROWS),
        (star(adam(), refresh_every=100), ("stable", "undecided")),  # its shaking is chaotic, so rounding picks which
        (star(adam(weight_decay=0.6)), ("stable",)),
        (mirror(adam(), refresh_every=100), GROWS),
        (four_states_with_adam([2 / 9, 20 / 9]), GROWS),
        (four_states_with_adam([-20 / 9, -38 / 9]), ("stable",)),
    ],
)
def test_an_adaptive_optimiser_is_run(update, verdicts):
    found = stability(update)
    assert found.verdict in verdicts and "run for" in found.reason


def test_a_slowly_growing_mode_does_not_pass_for_stable():
    """The second weight grows, but so slowly beside Adam's shaking that the run ends about where it began."""
    batch = Transitions([[1.0, 1.0], [1.0, 1.1]], [0, 0], [0, 0], [[0, 0], [0, 0.25]], [True, False])
    q = linear_q(batch, [0, 0])
    found = stability(TDUpdate.q_learning(q, batch, 0.9, optimizer=Adam(q.parameters(), 1e-4)))
    assert found.eigenvalues[0].real > 0 and found.verdict != "stable"


@pytest.mark.parametrize(("tau", "verdict"), [(1e-4, "stable"), (1e-8, "stable"), (1e-12, "undecided")])
def test_a_very_small_tau_does_not_pass_for_no_lag(tau, verdict):
    """As τ falls the update becomes fitted Q-iteration, damped by τ, which converges on both."""
    assert stability(star(tau=tau), flow_steps=10).verdict == verdict
    assert stability(mirror(tau=tau), flow_steps=10).verdict == verdict


@pytest.mark.parametrize("size", [lambda w: w.abs().sum(), torch.linalg.norm], ids=["lasso", "norm"])
def test_a_penalty_with_a_corner_has_no_multiplier(size):
    """Near the origin these hold the star's weights, though they add nothing to its Jacobian there."""
    found = stability(star(penalty=lambda q, rows: 0.1 * size(q.weight)), flow_steps=100)
    assert found.on_kink and found.verdict == "undecided"


def test_an_optimiser_that_needs_a_closure_is_refused():
    with pytest.raises(ValueError, match="LBFGS"):
        star(torch.optim.LBFGS)


def test_a_run_too_short_to_span_the_lag_is_undecided():
    found = stability(star(adam(), refresh_every=1000), flow_steps=100)
    assert found.verdict == "undecided" and "raise flow_steps" in found.reason


def test_a_run_that_adam_shakes_about_its_fixed_point_is_judged_there():
    rng = np.random.default_rng(0)
    states, next_states = rng.normal(size=(2, 12, 2))
    batch = Transitions(states, [0] * 12, states @ [2, -1] + rng.normal(0, 0.1, 12), 0.2 * next_states, [False] * 12)
    q = linear_q(batch, [2, -1])
    agent = Agent(q, batch, Adam(q.parameters(), 1e-3))
    agent.train(2000, lambda: rng.integers(12, size=4))
    assert stability(agent.update(batch_size=4), flow_steps=300).verdict == "stable"
    assert stability(agent.update(optimizer=None)).verdict == "not a fixed point"  # small, exact steps would go on


@pytest.mark.parametrize("make", [lambda parameters: Adam(parameters, 1e-9), partial(SGD, lr=0.01, momentum=0.5)])
def test_judging_changes_nothing(make):
    update = star(make, refresh_every=300, batch_size=2)
    update.model.weight.data += 1e-9
    train_update(update, [Phase("semi", 4)])

    def everything():
        parts = [part.state_dict() for part in (update.model, update.lagged, update.optimizer)]
        return tree_map_only(torch.Tensor, torch.Tensor.tolist, [*parts, update.steps_taken, torch.get_rng_state()])

    before = everything()
    assert "run for" in stability(update, flow_steps=20).reason
    assert everything() == before
