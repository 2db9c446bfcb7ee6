import copy

import gymnasium
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn.utils import parameters_to_vector

from rlbias_core.problems import zoo
from rlbias_core.problems._zoo_learners import Network
from rlbias_core.value import Phase, train_update


@pytest.mark.parametrize("options", [{}, {"layer_norm": True, "huber": True, "period": 20}])
@pytest.mark.parametrize(("critic", "double"), [(False, False), (False, True), (True, False), (True, True)])
def test_an_agent_steps_along_the_force_of_its_update(critic, double, options):
    agent = zoo.Agent(zoo.Recipe("Pendulum-v1", critic, width=16, double=double, rows=40, **options))
    agent.train(10)
    learner = agent._learner
    rows = agent._rows(np.arange(40).repeat(2))  # so that each of two critics meets every row
    force = learner.update(rows).force()
    learner.step(rows)
    gradient = np.mean([each.gradient for each in learner.critics], axis=0)
    assert_allclose(force.reshape(len(learner.critics), -1).sum(0), -gradient, atol=1e-5 * np.abs(gradient).max())


@pytest.mark.parametrize("cure", [{"mix": 0.3}, {"tdc": True, "tdc_ridge": 0.5}])
@pytest.mark.parametrize("options", [{}, {"huber": True, "period": 20}])
@pytest.mark.parametrize(("critic", "double"), [(False, False), (False, True), (True, False), (True, True)])
def test_a_correction_is_the_gradient_of_its_penalty(critic, double, options, cure):
    agent = zoo.Agent(zoo.Recipe("Pendulum-v1", critic, width=16, double=double, rows=40, **options, **cure))
    agent.train(30)
    learner = agent._learner
    rows = agent._rows(np.arange(40).repeat(2))
    update = learner.update(rows)
    critics = len(learner.critics)
    heads = torch.tensor(np.array([head.weight for head in learner.heads]), requires_grad=True)
    moments = np.array([head._moments[0] for head in learner.heads])

    columns = update.rows
    inputs = torch.cat([columns["states"], columns["actions"]], 1) if critic else columns["states"]
    features = torch.stack([each.module[:-1](inputs) for each in learner.critics]).detach()
    which = torch.arange(80) % critics
    taken = 0 if critic else columns["actions"]
    estimates = (features[which, torch.arange(80)] * heads[which, taken]).sum(1)
    errors = update.predictions().detach().flatten() - update.target(update.model, update.model, columns).detach()
    slopes = errors.clamp(-1, 1) if options else 2 * errors
    c = estimates.detach() if "tdc" in cure else 0.3 * slopes
    update.penalty = lambda q, rows: -(c * update.target(q, q, rows)).mean()
    force = critics * update.force()

    learner.step(rows)
    gradient = np.concatenate([each.gradient for each in learner.critics])
    assert_allclose(force, -gradient, atol=1e-5 * np.abs(gradient).max())
    if "tdc" in cure:
        (critics * (estimates - slopes).square().mean() / 2 + 0.5 * heads.square().sum() / 2).backward()
        expected = 0.9 * moments + 0.1 * heads.grad.flatten(1).numpy()
        assert heads.any()
        assert_allclose([head._moments[0] for head in learner.heads], expected, atol=1e-5 * np.abs(expected).max())
    with pytest.raises(ValueError, match="gives no update"):
        agent.update()


def test_an_agents_test_is_its_greedy_play_from_fixed_starts():
    agent = zoo.Agent(zoo.Recipe("CartPole-v1", gamma=0.5, reward_scale=10, rows=40))
    q, env = agent.update().model, gymnasium.make("CartPole-v1")
    state, steps, ended = env.reset(seed=zoo.TEST_SEED)[0], 0, False
    first = q(torch.tensor(state)).max().item()
    while not ended:
        state, _, ended, _, _ = env.step(q(torch.tensor(state)).argmax().item())
        steps += 1
    assert agent.test(1) == pytest.approx((steps, 20 * (1 - 0.5**steps), first))
    assert agent.test(1) == agent.test(1) and len(agent.update()) == 40


@pytest.mark.parametrize("width", [8, 128])
def test_a_network_learns_as_torch_would(width):
    torch.manual_seed(0)
    ours = Network(3, 2, width, layer_norm=True)
    theirs = copy.deepcopy(ours.module)
    optimizer = torch.optim.AdamW(theirs.parameters(), 1e-3, weight_decay=2)
    for inputs in torch.randn(5, 16, 3):
        inputs.requires_grad_()
        optimizer.zero_grad()
        theirs(inputs).square().sum().backward()
        optimizer.step()
        assert_allclose(ours.backward(2 * ours(inputs.detach().numpy())), inputs.grad, atol=1e-4)
        ours.step(1e-3, weight_decay=2)
    assert_allclose(ours.theta, parameters_to_vector(theirs.parameters()).detach(), atol=2e-5)


def test_an_actor_climbs_its_critic():
    learner = zoo.Agent(zoo.Recipe("Pendulum-v1", critic=True, rows=40))._learner
    states = torch.randn(8, 3, generator=torch.Generator().manual_seed(0))
    actor = learner.policy.module
    value = learner.critics[0].module(torch.cat([states, actor(states).tanh()], dim=1)).mean()
    expected = parameters_to_vector(torch.autograd.grad(-value, [*actor.parameters()]))
    learner.improve(states.numpy())
    assert_allclose(learner.policy.gradient, expected, atol=1e-7)


@pytest.mark.parametrize(("critic", "double"), [(False, True), (True, True)])
def test_its_update_takes_the_agents_own_next_steps(critic, double):
    """With one transition in the buffer, every minibatch is the same."""
    recipe = zoo.Recipe("Pendulum-v1", critic, width=16, double=double, rows=1, huber=True, period=10)
    agent, twin = zoo.Agent(recipe), zoo.Agent(recipe)
    agent.train(6)
    twin.train(4)
    update = twin.update()
    for _ in range(2):
        if critic:
            update.step()
        else:
            train_update(update, [Phase("semi", 1)])
    for ours, theirs in zip(*([*each._learner.critics, each._learner.policy] for each in (agent, twin)), strict=True):
        assert_allclose(ours.theta, theirs.theta, atol=1e-5)


def test_an_agent_forgets_just_the_transitions_that_it_is_told_to():
    agent = zoo.Agent(zoo.Recipe("CartPole-v1", rows=5))
    before = agent.update().rows["states"]
    agent.forget(np.array([3, 0]))
    assert torch.equal(agent.update().rows["states"], before[[1, 2, 4]])


def test_three_step_returns_add_up_the_one_step_ones():
    one, three = (zoo.Agent(zoo.Recipe("CartPole-v1", data="random", rows=60, n_steps=n, gamma=0.5)) for n in (1, 3))
    one, three = one._rows(slice(60)), three._rows(slice(60))
    end = np.flatnonzero(one["discounts"] == 0)[0]
    assert three["rewards"][end - 3 : end + 2].tolist() == [1.75, 1.75, 1.5, 1, 1.75]
    assert three["discounts"][end - 3 : end + 2].tolist() == [0.125, 0, 0, 0, 0.125]
    assert np.array_equal(three["next_states"][0], one["next_states"][2])
