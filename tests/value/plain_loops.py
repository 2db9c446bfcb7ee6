"""Q-learning as people write it, with nothing from the package, and random problems to run it on."""

import copy
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from rlbias_core.mdp import Transitions
from rlbias_core.value import TDUpdate

GAMMA = 0.95


@dataclass
class Agent:
    q: nn.Module
    batch: Transitions
    optimizer: torch.optim.Optimizer
    schedule: dict = field(default_factory=dict)
    penalty: object = None

    def __post_init__(self):
        self.lagged = copy.deepcopy(self.q) if self.schedule else None
        self.taken = 0
        self.states, self.next_states = torch.tensor(self.batch.states), torch.tensor(self.batch.next_states)
        self.actions, self.rewards = torch.tensor(self.batch.actions), torch.tensor(self.batch.rewards)

    def update(self, **others):
        given = {"optimizer": self.optimizer, "penalty": self.penalty} | self.schedule | others
        return TDUpdate.q_learning(self.q, self.batch, GAMMA, self.lagged, **given)

    def values(self):
        return self.q(self.states).gather(1, self.actions[:, None])[:, 0]

    def loss(self, picked=slice(None)):
        with torch.no_grad():
            targets = self.rewards + GAMMA * (self.lagged or self.q)(self.next_states).max(1).values
        loss = (self.values() - targets)[picked].square().mean()
        if self.penalty:
            loss = loss + self.penalty(self.q, {"states": self.states[picked]})
        return loss

    def train(self, steps, minibatch=None):
        for _ in range(steps):
            self.optimizer.zero_grad()
            self.loss(minibatch() if minibatch else slice(None)).backward()
            self.optimizer.step()
            self.taken += 1
            if self.schedule and self.taken % self.schedule.get("refresh_every", 1) == 0:
                tau = self.schedule.get("tau", 1)
                for old, new in zip(self.lagged.parameters(), self.q.parameters(), strict=True):
                    old.data = (1 - tau) * old.data + tau * new.data

    def perturb(self, size, rng):
        theta = parameters_to_vector(self.q.parameters())
        vector_to_parameters(theta + size * torch.tensor(rng.normal(size=len(theta))), self.q.parameters())

    def period_multipliers(self):
        """Return the eigenvalues of one period of SGD, by differences in everything that the loop carries."""
        carried = [*self.q.parameters(), *(self.lagged.parameters() if self.lagged else [])]
        for group in self.optimizer.param_groups:
            for parameter in group["params"] if group["momentum"] else []:
                carried.append(torch.zeros_like(parameter))
                self.optimizer.state[parameter]["momentum_buffer"] = carried[-1]
        home = parameters_to_vector(carried).detach()

        def after_a_period(start):
            vector_to_parameters(start.clone(), carried)
            self.train(self.schedule.get("refresh_every", 1))
            return parameters_to_vector(carried).detach()

        shifts = 1e-7 * torch.eye(len(home), dtype=torch.float64)
        columns = [(after_a_period(home + shift) - after_a_period(home - shift)) / 2e-7 for shift in shifts]
        return np.linalg.eigvals(torch.stack(columns, 1).numpy())


def solved(rng, transitions, features, actions=2, hidden=0):
    """Return a random network, and a batch whose rewards make every TD error zero."""
    q = nn.Linear(features, actions, bias=False)
    if hidden:
        q = nn.Sequential(nn.Linear(features, hidden), nn.Tanh(), nn.Linear(hidden, actions, bias=False))
    size = len(parameters_to_vector(q.parameters()))
    vector_to_parameters(torch.tensor(rng.normal(size=size)), q.double().parameters())
    states = rng.normal(size=(transitions, features))
    next_states = rng.uniform(0.5, 2.5) * rng.normal(size=states.shape)
    taken = np.arange(transitions) % actions
    with torch.no_grad():
        values, next_values = q(torch.tensor(states)).numpy(), q(torch.tensor(next_states)).numpy()
    rewards = values[np.arange(transitions), taken] - GAMMA * next_values.max(1)
    return q, Transitions(states, taken, rewards, next_states, np.zeros(transitions), actions)


def random_schedule(rng, longest=12):
    period, tau = int(rng.integers(2, longest)), float(10 ** rng.uniform(-2, -0.3))
    return [{}, {"refresh_every": period}, {"tau": tau}, {"refresh_every": period, "tau": tau}][rng.integers(4)]


def random_sgd_agent(seed):
    """Return an agent at a fixed point. With weight decay, that is the origin of a problem with no rewards."""
    rng = np.random.default_rng(seed)
    decay = rng.choice([0, 0, rng.uniform(0.05, 1)])
    shape = {"actions": 1} if decay else {"hidden": rng.choice([0, 2])}
    q, batch = solved(rng, transitions=rng.integers(2, 7), features=rng.integers(1, 4), **shape)
    if decay:
        q.weight.data.zero_()
        batch = Transitions(batch.states, batch.actions, 0 * batch.rewards, batch.next_states, batch.terminated)
    momenta = [{}, {"momentum": 0.9}, {"momentum": 0.5, "nesterov": True}, {"momentum": 0.7, "dampening": 0.3}]
    lr = 10 ** rng.uniform(-2, -0.5)
    groups = [{"params": [each], "lr": lr * rng.choice([1, 1, 0.2])} for each in q.parameters()]
    sgd = torch.optim.SGD(groups, weight_decay=decay, **momenta[rng.integers(4)])
    return Agent(q, batch, sgd, random_schedule(rng))


def random_adaptive_agent(seed):
    rng = np.random.default_rng(seed)
    q, batch = solved(rng, transitions=rng.integers(2, 7), features=rng.integers(1, 5), hidden=rng.choice([0, 0, 3]))
    kind = [torch.optim.Adam, torch.optim.Adam, torch.optim.RMSprop][rng.integers(3)]
    return Agent(q, batch, kind(q.parameters(), lr=rng.choice([1e-4, 1e-3])), random_schedule(rng, longest=100))
