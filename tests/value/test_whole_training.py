"""``train_update`` takes the steps of a plain torch loop, with every part of the update."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from plain_loops import GAMMA, Agent, random_schedule, solved
from torch.nn.utils import parameters_to_vector

from rlbias_core.mdp import Transitions
from rlbias_core.problems import counterexamples, switching
from rlbias_core.value import Phase, TDUpdate, linear_q, stability, train_q, train_update

OPTIMIZERS = [
    lambda parameters: torch.optim.SGD(parameters, 0.02, momentum=0.8, weight_decay=0.1),
    lambda parameters: torch.optim.SGD(parameters, 0.02, momentum=0.5, nesterov=True),
    lambda parameters: torch.optim.Adam(parameters, 0.01, weight_decay=0.1),
    lambda parameters: torch.optim.AdamW(parameters, 0.01, weight_decay=0.1),
]


def conservative(q, rows):
    """CQL's penalty, with a detach that changes its gradient."""
    values = q(rows["states"])
    return 0.3 * (values.logsumexp(1) * values.detach().tanh().mean(1)).mean()


def agent_of(seed, penalty=None):
    rng = np.random.default_rng(seed)
    q, batch = solved(rng, transitions=9, features=3, hidden=4)
    agent = Agent(q, batch, OPTIMIZERS[seed % 4](q.parameters()), random_schedule(rng), penalty)
    agent.perturb(0.3, rng)
    return agent


def state_of(agent):
    return parameters_to_vector([*agent.q.parameters(), *(agent.lagged or agent.q).parameters()]).detach()


@pytest.mark.parametrize("seed", range(16))
def test_it_takes_a_plain_loops_steps_however_the_run_is_cut(seed):
    ours, theirs = (agent_of(seed, conservative if seed % 3 else None) for _ in range(2))
    update = ours.update()
    first = train_update(update, [Phase("semi", 7)])
    train_update(update, [Phase("semi", 10), Phase("semi", 23)])
    assert first.loss[0] == pytest.approx(theirs.loss().item())
    theirs.train(40)
    assert_allclose(state_of(ours), state_of(theirs), atol=1e-10)


def test_a_minibatch_step_is_a_plain_step_on_the_transitions_that_the_penalty_saw():
    seen = []

    def recording(q, rows):
        seen.append(rows["states"])
        return conservative(q, rows)

    ours, theirs = agent_of(1, recording), agent_of(1, conservative)
    train_update(ours.update(batch_size=4), [Phase("semi", 30)])
    minibatches = (torch.cdist(states, theirs.states).argmin(1) for states in seen if len(states) == 4)
    theirs.train(30, minibatches.__next__)
    assert_allclose(state_of(ours), state_of(theirs), atol=1e-10)


def test_minibatches_are_drawn_by_weight_and_by_seed():
    batch = Transitions(np.eye(3), [0, 0, 0], [0, 0, 0], np.eye(3), [True] * 3, weights=[1, 0, 3])

    def draws(seed):
        seen = []

        def recording(q, rows):
            seen.extend(rows["states"].argmax(1).tolist())
            return torch.zeros(())

        update = TDUpdate.q_learning(linear_q(batch, [1, 1, 1]), batch, 0.9, batch_size=2, penalty=recording)
        train_update(update, [Phase("semi", 500, 0.001)], seed=seed)
        return seen

    assert draws(0) == draws(0) != draws(1)
    assert_allclose(np.bincount(draws(0)), [250, 0, 750], rtol=0.2)


@pytest.mark.parametrize("seed", [0, 2])
def test_the_force_is_the_gradient_that_the_optimiser_steps_along(seed):
    agent = agent_of(seed, conservative)
    agent.loss().backward()
    expected = [-(each.grad + 0.1 * each.detach()).flatten() for each in agent.q.parameters()]
    assert_allclose(agent.update().force(), torch.cat(expected), atol=1e-12)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lagged": None, "refresh_every": 5}, "refresh_every needs a target network"),
        ({"lagged": torch.nn.Linear(8, 1), "tau": 0.5}, "tau needs a target network with the model's own shapes"),
        ({"refresh_every": 0}, "refresh_every must be at least 1"),
        ({"refresh_every": 2.5}, "refresh_every must be a whole number"),
        ({"tau": 0}, "tau must be positive"),
        ({"tau": 5}, "tau must be between 0 and 1"),
        ({"batch_size": -1}, "batch_size must be at least 1"),
        ({"penalty": 0.1}, "penalty must be a function"),
        ({"penalty": lambda q, rows: q.weight**2}, r"penalty must return .* one number.* shape \(1, 8\)"),
    ],
)
def test_bad_settings_are_named(settings, message):
    star = counterexamples.baird()
    with pytest.raises(ValueError, match=message):
        TDUpdate.q_learning(star.q, star.batch, GAMMA, **{"lagged": copy.deepcopy(star.q)} | settings).force()


def test_a_run_that_rounding_keeps_on_a_saddle_says_so():
    example = switching.small_network()
    q = example.q.double()
    train_q(q, example.batch, example.gamma, [Phase("residual", 30_000, example.phases[0].lr)])
    found = stability(q, example.batch, example.gamma)
    assert found.verdict == "saddle" and "rounding may keep a run there" in found.reason
    with pytest.warns(UserWarning, match="within rounding"):
        run = train_q(q, example.batch, example.gamma, [Phase("semi", 2000, example.phases[1].lr)])
    assert "Perturb" in run.note and run.loss[-1] < 1e-20


def test_a_run_that_stays_at_a_stable_point_has_no_note():
    star = counterexamples.baird()
    assert train_q(linear_q(star.batch, [0] * 8), star.batch, 0.5, [Phase("semi", 100, 0.01)]).note == ""
