import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn.utils import parameters_to_vector

from rlbias_core.problems import zoo
from rlbias_core.problems._zoo_learners import Network


@pytest.mark.parametrize("options", [{}, {"layer_norm": True, "huber": True, "period": 20}])
@pytest.mark.parametrize(("critic", "double"), [(False, False), (False, True), (True, False), (True, True)])
def test_an_agent_steps_along_the_force_of_its_update(critic, double, options):
    agent = zoo.Agent(zoo.Recipe("Pendulum-v1", critic, width=16, double=double, rows=40, **options))
    agent.train(10)
    learner = agent._learner
    rows = agent._rows(np.arange(40).repeat(2))  # so that each of two critics meets every row
    force = learner.update(rows).force()
    learner.step(rows)
    gradient = np.mean([each._gradient for each in learner.critics], axis=0)
    assert_allclose(force.reshape(len(learner.critics), -1).sum(0), -gradient, atol=1e-5 * np.abs(gradient).max())


@pytest.mark.parametrize("width", [8, 128])
def test_a_network_learns_as_torch_would(width):
    torch.manual_seed(0)
    ours = Network(3, 2, width, layer_norm=True)
    theirs = copy.deepcopy(ours.module)
    optimizer = torch.optim.Adam(theirs.parameters(), 1e-3)
    for inputs in torch.randn(5, 16, 3):
        inputs.requires_grad_()
        optimizer.zero_grad()
        theirs(inputs).square().sum().backward()
        optimizer.step()
        assert_allclose(ours.backward(2 * ours(inputs.detach().numpy())), inputs.grad, atol=1e-4)
        ours.step(1e-3)
    assert_allclose(ours.theta, parameters_to_vector(theirs.parameters()).detach(), atol=2e-5)


def test_an_actor_climbs_its_critic():
    learner = zoo.Agent(zoo.Recipe("Pendulum-v1", critic=True, rows=40))._learner
    states = torch.randn(8, 3, generator=torch.Generator().manual_seed(0))
    actor = learner.policy.module
    value = learner.critics[0].module(torch.cat([states, actor(states).tanh()], dim=1)).mean()
    expected = parameters_to_vector(torch.autograd.grad(-value, [*actor.parameters()]))
    learner.improve(states.numpy())
    assert_allclose(learner.policy._gradient, expected, atol=1e-7)
