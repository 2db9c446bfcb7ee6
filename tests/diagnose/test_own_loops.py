"""Three single-file agents. Each ``update`` is all that its user writes. A forecast is set against the real run."""

import copy
import threading

import pytest
import torch
from torch import nn

from rlbias_core._torch.sandbox import sandbox
from rlbias_core.diagnose import diagnose_update, forecast
from rlbias_core.mdp import Transitions
from rlbias_core.value import TDUpdate


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, outputs))


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


class Loop:
    """The data always leads further out than it starts, and takes only some of the actions."""

    def __init__(self, gamma):
        torch.manual_seed(0)
        self.gamma = gamma
        states = torch.randn(200, 3)
        self.buffer = {"s": states, "a": torch.zeros(200, 1), "r": torch.rand(200), "s2": 2 * states}

    def sample(self):
        picked = torch.randint(200, (32,))
        return {name: column[picked] for name, column in self.buffer.items()}

    def train(self, steps):
        for _ in range(steps):
            self.learn()
            for own, lagged in zip(self.q.parameters(), self.lagged.parameters(), strict=True):
                lagged.data.lerp_(own.data, 0.1)
        return self


class SAC(Loop):
    def __init__(self, gamma):
        super().__init__(gamma)
        self.q, self.actor = nn.ModuleList([mlp(4, 1), mlp(4, 1)]), mlp(3, 2)
        self.lagged, self.log_alpha = copy.deepcopy(self.q), torch.full((), -2.0, requires_grad=True)
        groups = self.q.parameters(), self.actor.parameters(), [self.log_alpha]
        self.adams = [torch.optim.Adam(each, 3e-3) for each in groups]

    def act(self, states):
        mean, log_std = self.actor(states).split(1, 1)
        normal = torch.distributions.Normal(mean, log_std.clamp(-3, 1).exp())
        raw = normal.rsample()
        return raw.tanh(), (normal.log_prob(raw) - (1 - raw.tanh() ** 2 + 1e-6).log())[:, 0]

    def values(self, critics, states, actions):
        return torch.cat([critic(torch.cat([states, actions], 1)) for critic in critics], 1)

    @torch.no_grad()
    def targets(self, lagged, rows):
        actions, log_pi = self.act(rows["s2"])
        soft = self.values(lagged, rows["s2"], actions).amin(1) - self.log_alpha.exp() * log_pi
        return rows["r"] + self.gamma * soft

    def learn(self):
        rows = self.sample()
        errors = self.values(self.q, rows["s"], rows["a"]) - self.targets(self.lagged, rows)[:, None]
        descend(self.adams[0], errors.square().mean())
        actions, log_pi = self.act(rows["s"])
        least = self.values(self.q, rows["s"], actions).amin(1)
        descend(self.adams[1], (self.log_alpha.detach().exp() * log_pi - least).mean())
        descend(self.adams[2], -self.log_alpha * (log_pi.detach() - 1).mean())

    def update(self):
        return TDUpdate(
            self.q,
            self.buffer,
            predict=lambda q, rows: self.values(q, rows["s"], rows["a"])[:, 0],
            target=lambda q, lagged, rows: self.targets(lagged, rows),
            lagged=self.lagged,
            tau=0.1,
            batch_size=32,
            step=self.learn,
        )


class QuantileDQN(Loop):
    def __init__(self, gamma):
        super().__init__(gamma)
        self.q = nn.Sequential(mlp(3, 10), nn.Unflatten(1, (2, 5)))
        self.lagged, self.adams = copy.deepcopy(self.q), [torch.optim.Adam(self.q.parameters(), 3e-3)]

    def learn(self):
        rows = self.sample()
        ahead = self.lagged(rows["s2"]).detach()
        targets = rows["r"][:, None] + self.gamma * ahead[range(32), ahead.mean(2).argmax(1)]
        errors = targets[:, None] - self.q(rows["s"])[:, 0, :, None]
        descend(self.adams[0], (errors * (torch.linspace(0.1, 0.9, 5)[:, None] - (errors < 0).float())).mean())

    def update(self):
        return TDUpdate(
            self.q,
            self.buffer,
            predict=lambda q, rows: q(rows["s"]).mean(2)[:, 0],
            target=lambda q, lagged, rows: rows["r"] + self.gamma * lagged(rows["s2"]).mean(2).amax(1),
            lagged=self.lagged,
            tau=0.1,
            batch_size=32,
            step=self.learn,
        )


@pytest.mark.parametrize("kind", [SAC, QuantileDQN])
@pytest.mark.parametrize(("gamma", "diverges"), [(0.3, False), (0.9, True)])
def test_an_agent_with_its_own_step(kind, gamma, diverges):
    agent = kind(gamma).train(10)
    risk = forecast(agent.update())
    assert risk.size < 1 and risk.alarm is diverges and not risk.assumed
    assert 0.8 < risk.possible[1] * (1 - gamma) < 1.5
    looked, plain = agent.train(5), kind(gamma).train(15)  # and making the update drew nothing either
    torch.testing.assert_close(everything(looked), everything(plain), rtol=0, atol=0)
    with torch.no_grad():
        update = agent.update()
    agent.train(500)
    assert (update.predictions().abs().max() > 2 * risk.possible[1]) == diverges


def everything(agent):
    parts = [each for each in (*vars(agent).values(), *agent.adams) if hasattr(each, "state_dict")]
    return [each.state_dict() for each in parts], getattr(agent, "log_alpha", 0)


def test_a_report_on_one_leaves_out_by_name_what_it_cannot_do():
    report = diagnose_update(SAC(0.9).train(10).update())
    assert report.stability is None and "Left out: " in report.reading[-1] and "random" in report.left_out
    assert list(report.forecast.remedies) == ["layer_norm", "slower_target"] and "<img" in report._repr_html_()


@pytest.mark.parametrize(("weight", "diverges"), [(0.0, True), (1.0, False)])
def test_cql_is_a_penalty(weight, diverges):
    """The data never takes the second action, which shares the first one's features and doubles them."""
    torch.manual_seed(0)
    q = nn.Sequential(mlp(3, 2), nn.Linear(2, 2, bias=False).requires_grad_(False))
    q[1].weight[:] = torch.tensor([[1.0, 0], [2, 1]])
    lagged, adam = copy.deepcopy(q), torch.optim.Adam(q[0].parameters(), 1e-2)
    states = torch.randn(200, 3)
    batch = Transitions(states, torch.zeros(200), torch.rand(200), states.roll(1, 0), torch.zeros(200), n_actions=2)

    def conservative(q, rows):
        values = q(rows["states"])
        return weight * (values.logsumexp(1) - values.gather(1, rows["actions"][:, None])[:, 0]).mean()

    update = TDUpdate.q_learning(q, batch, 0.9, lagged, optimizer=adam, tau=0.05, batch_size=32, penalty=conservative)
    risk = forecast(update)
    for _ in range(600):
        picked = torch.randint(200, (32,))
        rows = {name: column[picked] for name, column in update.rows.items()}
        errors = q(rows["states"])[:, 0] - rows["rewards"] - 0.9 * lagged(rows["next_states"]).amax(1).detach()
        descend(adam, errors.square().mean() + conservative(q, rows))
        for own, behind in zip(q.parameters(), lagged.parameters(), strict=True):
            behind.data.lerp_(own.data, 0.05)
    assert risk.alarm == diverges == bool(q(states)[:, 0].abs().max() > 20)


@pytest.mark.parametrize("options", [{}, {"momentum": 0.9}, {"momentum": 0.5, "nesterov": True}])
def test_a_fast_step_goes_as_far_as_many_plain_ones(options):
    def distance(speed, steps):
        layer = nn.Linear(1, 1, bias=False)
        sgd = torch.optim.SGD(layer.parameters(), 0.01, **options)
        with sandbox(layer, speed):
            start = layer.weight.item()
            for _ in range(steps):
                descend(sgd, layer.weight.sum())
            return start - layer.weight.item()

    assert distance(10, 50) == pytest.approx(distance(1, 500), rel=0.2 if options.get("nesterov") else 0.02)


def test_another_threads_training_is_neither_sped_up_nor_undone():
    other = nn.Linear(1, 1, bias=False)
    start = other.weight.item()
    thread = threading.Thread(target=descend, args=(torch.optim.SGD(other.parameters(), 0.5), other(torch.ones(1))))
    with sandbox(nn.Linear(1, 1), speed=10):
        thread.start()
        thread.join()
    assert other.weight.item() == pytest.approx(start - 0.5)
