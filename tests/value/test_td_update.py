"""``TDUpdate`` against autograd that is written out by hand, for the updates that people run."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from rlbias_core.diagnose import diagnose_q, diagnose_update
from rlbias_core.mdp import Transitions
from rlbias_core.value import Phase, TDUpdate, spectrum, stability, train_update
from rlbias_core.value.data import QData

N = 7
EVERY = torch.arange(N)


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 5), nn.Tanh(), nn.Linear(5, outputs)).double()


class Critic(nn.Module):
    """Twin heads, which are reached through methods of its own."""

    def __init__(self):
        super().__init__()
        self.first = mlp(5, 1)
        self.second = mlp(5, 1)

    def value(self, state, action):
        return self.first(torch.cat([state, action], 1))[:, 0]

    def lower(self, state, action):
        return torch.minimum(self.value(state, action), self.second(torch.cat([state, action], 1))[:, 0])


def sample():
    torch.manual_seed(0)
    s, s2 = torch.randn(2, N, 3, dtype=torch.float64)
    return s, EVERY % 3, 2 * torch.randn(N, dtype=torch.float64), s2, EVERY == 2


def taken(q, rows):
    return q(rows["s"]).gather(1, rows["a"][:, None])


# Each case has the update, and the same by hand: `sides(model, lagged)` gives predictions and targets, and
# `loss(predictions, targets)` the number that is descended.


def double_q():
    s, a, r, s2, done = sample()
    q, lagged = mlp(3, 3), mlp(3, 3)
    assert (q(s2).argmax(1) != lagged(s2).argmax(1)).any()

    def sides(q, lagged):
        return q(s)[EVERY, a], r + 0.9 * lagged(s2)[EVERY, q(s2).argmax(1)] * ~done

    update = TDUpdate.q_learning(q, Transitions(s, a, r, s2, done), 0.9, lagged, double=True)
    return SimpleNamespace(update=update, sides=sides, loss=F.mse_loss)


def huber():
    s, a, r, s2, done = sample()
    weights = torch.linspace(1, 3, N, dtype=torch.float64)

    def sides(q, lagged):
        return q(s)[EVERY, a], r + 0.9 * lagged(s2).amax(1) * ~done

    def loss(predictions, targets):
        return weights @ F.smooth_l1_loss(predictions, targets, reduction="none") / weights.sum()

    batch = Transitions(s, a, r, s2, done)
    update = TDUpdate.q_learning(mlp(3, 3), batch, 0.9, loss=nn.SmoothL1Loss(reduction="none"), weights=weights)
    assert update.errors().abs().min() < 1 < update.errors().abs().max()
    return SimpleNamespace(update=update, sides=sides, loss=loss)


def n_step():
    s, a, r, s2, done = sample()
    discounts = 0.9 ** (1 + EVERY % 3).double() * ~done

    def sides(q, lagged):
        return q(s)[EVERY, a], r + discounts * lagged(s2).amax(1)

    def target(q, lagged, rows):
        with torch.no_grad():  # as people write it
            return rows["r"] + rows["discount"] * lagged(rows["s2"]).amax(1).detach()

    rows = {"s": s.numpy(), "a": a.tolist(), "r": r, "s2": s2, "discount": discounts}
    return SimpleNamespace(update=TDUpdate(mlp(3, 3), rows, taken, target), sides=sides, loss=F.mse_loss)


def masked():
    s, a, r, s2, _ = sample()
    q = mlp(3, 3)
    legal = F.one_hot(q(s2).argmax(1), 3) == 0  # the best action is never allowed

    def sides(q, lagged):
        best = torch.stack([values[allowed].max() for values, allowed in zip(lagged(s2), legal, strict=True)])
        return q(s)[EVERY, a], r + 0.9 * best

    def target(q, lagged, rows):
        return rows["r"] + 0.9 * lagged(rows["s2"]).masked_fill(~rows["legal"], -torch.inf).amax(1)

    update = TDUpdate(q, {"s": s, "a": a, "r": r, "s2": s2, "legal": legal}, taken, target, loss=torch.cosh)
    return SimpleNamespace(update=update, sides=sides, loss=lambda p, t: torch.cosh(p - t).mean())


def continuous():
    s, _, r, s2, _ = sample()
    a, actor = torch.randn(N, 2, dtype=torch.float64), mlp(3, 2)

    def sides(critic, lagged):
        return critic.value(s, a), r + 0.9 * lagged.lower(s2, actor(s2))

    update = TDUpdate(
        Critic(),
        {"s": s, "a": a, "rewards": r, "s2": s2},
        predict=lambda critic, rows: critic.value(rows["s"], rows["a"]),
        target=lambda critic, lagged, rows: rows["rewards"] + 0.9 * lagged.lower(rows["s2"], actor(rows["s2"])),
        lagged=Critic(),
    )
    return SimpleNamespace(update=update, sides=sides, loss=F.mse_loss)


@pytest.fixture(params=[double_q, huber, n_step, masked, continuous])
def case(request):
    return request.param()


def force_by_hand(case, model, lagged, method="semi"):
    predictions, targets = case.sides(model, model if lagged is None else lagged)
    loss = case.loss(predictions, targets.detach() if method == "semi" else targets)
    return -parameters_to_vector(torch.autograd.grad(loss, [*model.parameters()], materialize_grads=True)).numpy()


def jacobian_by_hand(case):
    """Central differences of the force, with a target that follows the model."""
    model = copy.deepcopy(case.update.model)
    theta = parameters_to_vector(model.parameters()).detach()

    def force(shift):
        vector_to_parameters(theta + shift, model.parameters())
        return force_by_hand(case, model, None)

    return np.array([(force(h) - force(-h)) / 2e-6 for h in 1e-6 * torch.eye(len(theta), dtype=torch.float64)]).T


@pytest.mark.parametrize("method", ["semi", "residual"])
def test_the_force_is_autograds(case, method):
    update = case.update
    expected = force_by_hand(case, update.model, update.lagged, method)
    assert np.abs(expected).max() > 0.01
    assert_allclose(update.force(method), expected, atol=1e-13)
    assert update.model.training and all(p.grad is None for p in update.model.parameters())


def test_the_modes_are_those_of_the_jacobian(case):
    jacobian = jacobian_by_hand(case)
    report = stability(case.update)
    assert report.verdict == "not a fixed point"
    assert_allclose(report.eigenvalues.real[:2], np.sort(np.linalg.eigvals(jacobian).real)[::-1][:2], atol=1e-6)
    assert_allclose(report.modes @ jacobian.T, report.eigenvalues[:2, None] * report.modes, atol=1e-5)


@pytest.mark.parametrize("loss", [None, torch.cosh, nn.HuberLoss(reduction="none")])
def test_at_a_solution_the_rows_give_the_whole_spectrum(loss):
    s, _, _, s2, _ = sample()
    a, critic = torch.randn(N, 2, dtype=torch.float64), Critic()
    r = (critic.value(s, a) - 0.9 * critic.lower(s2, a)).detach()
    update = TDUpdate(
        critic,
        {"s": s, "a": a, "r": r, "s2": s2},
        predict=lambda critic, rows: critic.value(rows["s"], rows["a"]),
        target=lambda critic, lagged, rows: rows["r"] + 0.9 * lagged.lower(rows["s2"], rows["a"]),
        lagged=copy.deepcopy(critic),
        loss=loss,
    )
    by_hand = SimpleNamespace(
        update=update,
        sides=lambda critic, lagged: (critic.value(s, a), r + 0.9 * lagged.lower(s2, a)),
        loss=lambda p, t: F.mse_loss(p, t) / (1 if loss is None else 2),  # near 0, the other two are ½δ²
    )
    truth = np.linalg.eigvals(jacobian_by_hand(by_hand))
    truth = np.sort(truth[abs(truth) > 1e-7].real)
    assert len(truth) == N
    assert_allclose(np.sort(spectrum(update).real), truth, atol=1e-6)
    assert stability(update).verdict == ("saddle" if truth[-1] > 0 else "stable")


def test_training_takes_the_steps_of_a_loop_by_hand(case):
    update = case.update
    model, lagged = copy.deepcopy((update.model, update.lagged))
    optimizer = torch.optim.SGD(model.parameters(), 0.02, momentum=0.5)
    losses = []
    for step in range(20):
        if lagged is not None and step and step % 6 == 0:
            lagged.load_state_dict(model.state_dict())
        predictions, targets = case.sides(model, model if lagged is None else lagged)
        loss = case.loss(predictions, targets.detach())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    run = train_update(update, [Phase("semi", 20, 0.02, 0.5)], refresh_every=None if lagged is None else 6)
    assert_allclose(run.loss, losses, rtol=1e-10)
    assert_allclose(*(parameters_to_vector(each.parameters()).detach() for each in (update.model, model)), atol=1e-12)


def test_an_updates_own_optimizer_takes_its_steps():
    s, a, r, s2, done = sample()
    q = mlp(3, 3)
    twin = copy.deepcopy(q)
    adam = torch.optim.Adam(twin.parameters(), 0.01)
    for _ in range(15):
        adam.zero_grad()
        F.mse_loss(twin(s)[EVERY, a], r + 0.9 * twin(s2).amax(1).detach() * ~done).backward()
        adam.step()
    own = torch.optim.Adam(q.parameters(), 0.01)
    train_update(TDUpdate.q_learning(q, Transitions(s, a, r, s2, done), 0.9, optimizer=own), [Phase("semi", 15)])
    assert_allclose(*(parameters_to_vector(each.parameters()).detach() for each in (q, twin)), atol=1e-10)


def w_to_2w(**options):
    model = nn.Linear(1, 1, bias=False).double()
    nn.init.constant_(model.weight, options.pop("start", 0))
    return TDUpdate(
        model,
        {"s": [[1.0]], "s2": [[2.0]]},
        predict=lambda model, rows: model(rows["s"]),
        target=lambda model, lagged, rows: 0.9 * lagged(rows["s2"]).data,
        **{name: make(model) for name, make in options.items()},
    )


def test_neither_a_target_network_nor_a_detach_hides_an_unstable_mode():
    for update in (w_to_2w(), w_to_2w(lagged=copy.deepcopy)):
        report = stability(update)
        assert report.verdict == "unstable"
        assert_allclose(report.eigenvalues, [1.6])


def test_a_diverging_run_ends_with_its_target_network_and_optimizer_at_the_last_sound_step():
    update = w_to_2w(start=1, lagged=copy.deepcopy, optimizer=lambda m: torch.optim.SGD(m.parameters(), 0.3, 0.5))
    run = train_update(update, [Phase("semi", 1000)], refresh_every=7)
    again = w_to_2w(start=1, lagged=copy.deepcopy, optimizer=lambda m: torch.optim.SGD(m.parameters(), 0.3, 0.5))
    train_update(again, [Phase("semi", len(run.loss) - 1)], refresh_every=7)
    assert run.diverged and update.objective().item() == run.loss[-1] and run.values.shape == (len(run.loss), 1)
    velocities = [each.optimizer.state[each.model.weight]["momentum_buffer"] for each in (update, again)]
    assert velocities[0] == velocities[1] != 0


def test_a_tie_in_a_target_of_ones_own_is_non_differentiable():
    rows = {"s": torch.ones(2, 1), "a": torch.arange(2), "s2": torch.tensor([[0.5], [2.0]])}
    q = nn.Linear(1, 2, bias=False)
    nn.init.zeros_(q.weight)
    report = stability(TDUpdate(q, rows, taken, lambda q, lagged, rows: 0.9 * lagged(rows["s2"]).max(dim=1).values))
    assert report.ties == 2 and report.verdict == "saddle"


def test_unnamed_rewards_still_set_the_scale_of_a_solution():
    """At γ = 0.9999, values that are half too large have a δ of only 0.003% of their target."""

    def target(model, lagged, rows):
        return rows["pay"] + 0.9999 * lagged(rows["s"])[:, 0]

    model = nn.Linear(1, 1, bias=False).double()
    update = TDUpdate(model, {"s": [[1.0]], "pay": [1.0]}, lambda model, rows: model(rows["s"]), target)
    for value, verdict in ((10_000, "stable"), (15_000, "not a fixed point")):
        nn.init.constant_(model.weight, value)
        assert stability(update).verdict == verdict


def test_the_report_has_the_updates_own_force(case):
    report = diagnose_update(case.update, probes=3)
    assert_allclose(report.semi, force_by_hand(case, case.update.model, case.update.lagged), atol=1e-12)
    assert report.growth.sum() == pytest.approx(report.stability.eigenvalues[0].real)
    assert report.has_target_network == (case.update.lagged is not None)
    assert ("caught up with the model" in str(report)) == (report.has_target_network and "slice" in str(report))


def test_diagnose_q_builds_its_rows_once(monkeypatch):
    batch, built = Transitions.from_gymnasium("CartPole-v1", 60), []
    of_batch = QData.of_batch
    monkeypatch.setattr(QData, "of_batch", lambda *arguments: built.append(arguments) or of_batch(*arguments))
    diagnose_q(mlp(4, 2), batch, 0.9, probes=3, max_rows=40)
    assert len(built) == 1


def plain(**changes):
    s, a, r, _, _ = sample()
    arguments = {"model": mlp(3, 3), "rows": {"s": s, "a": a, "r": r}, "predict": taken}
    return TDUpdate(**arguments | {"target": lambda model, lagged, rows: rows["r"]} | changes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plain(model=torch.tanh), "model must be a torch.nn.Module"),
        (lambda: plain(rows=[1, 2]), "rows must be a dictionary"),
        (lambda: plain(rows={"s": torch.ones(3, 3), "a": [0, 1]}), "'s': 3, 'a': 2"),
        (lambda: plain(predict=lambda q, rows: q(rows["s"])), r"predict must .* shape \(7, 3\)"),
        (lambda: plain(target=lambda q, _, rows: rows["r"] + taken(q, rows)), r"target must .* shape \(7, 7\)"),
        (lambda: plain(loss=F.huber_loss), "reduction='none'"),
        (lambda: plain(loss=lambda prediction, target: prediction * target), "δ = prediction − target alone"),
        (lambda: plain(weights=[1, 2]), "each of the 7 transitions"),
        (lambda: plain(weights=[-1] * 7), "at least 0"),
        (lambda: plain(lagged=torch.tanh), "lagged must be"),
        (lambda: plain(optimizer=torch.optim.Adam(mlp(3, 3).parameters())), "none of the model's parameters"),
        (lambda: plain().force("full"), "method must be one of"),
        (lambda: stability(plain(), gamma=0.9), "a TDUpdate alone"),
        (
            lambda: stability(plain(predict=lambda q, rows: q(rows["s"])[EVERY, rows["a"]])),
            "any few of the transitions",
        ),
        (lambda: train_update(plain(), [Phase("semi", 1)]), "must each have an lr"),
        (lambda: train_update(plain(), [Phase("semi", 1, 0.1)], refresh_every=5), "needs a target network"),
        (lambda: diagnose_update(mlp(3, 3)), "update must be a TDUpdate"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
