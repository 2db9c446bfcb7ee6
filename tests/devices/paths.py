"""Every computation that takes a device, at a small size. Each returns numbers that should not depend on it.

This needs only torch, NumPy, SciPy, numba and threadpoolctl; the reports are left out without Matplotlib. On a CPU a
landscape takes its compiled fast path, so CUDA's elimination in torch is compared with other code, and not with itself.
"""

import os
import warnings
from functools import partial
from importlib.util import find_spec
from unittest.mock import patch

import numpy as np
import torch

from rlbias_core.landscape import Grid, LandscapeWarning, chains, first_passage, solve_landscapes
from rlbias_core.mdp import Transitions
from rlbias_core.policy import (
    ActorCritic,
    PolicyConfig,
    PolicyNetwork,
    bias_spread,
    collect,
    exact_gradient,
    fitted_advantages,
    sampled_gradients,
    train_policy,
    train_policy_ensemble,
)
from rlbias_core.problems import alias, four_states, switching
from rlbias_core.value import (
    Phase,
    TDUpdate,
    bellman_force,
    linear_force,
    linear_q,
    spectrum,
    stability,
    train_q,
    train_q_ensemble,
    train_update,
)
from rlbias_core.value.jacobian import Scales, precisely

chains.COMPILE_AFTER = 0
BATCH, PAIR = switching.grid_world().batch, four_states.batch()
CONFIG = PolicyConfig(epochs=2, episodes=4, lr=1e-4, optimizer="rmsprop", kl=0.3)


def network(seed=0, smooth=False):
    q = switching.relu_network((15, 12, 12, 4), seed).double()
    if smooth:
        q[1] = q[3] = torch.nn.Tanh()
    return q


class Recurrent(torch.nn.Module):
    """Reads a state as a sequence of single numbers."""

    def __init__(self, outputs=4, kind=torch.nn.LSTM, seed=0):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            self.memory = kind(1, 3, batch_first=True, device="cpu", dtype=torch.float64)
            self.head = torch.nn.Linear(3, outputs, device="cpu", dtype=torch.float64)

    def forward(self, states):
        return self.head(self.memory(states[:, -3:, None])[0][:, -1])


class Attentive(torch.nn.Module):
    """Reads a state as five tokens, in float32, for which CUDA has fused kernels of attention."""

    def __init__(self):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            self.embed = torch.nn.Linear(3, 16, device="cpu")
            self.attention = torch.nn.MultiheadAttention(16, 2, batch_first=True, device="cpu")
            self.head = torch.nn.Linear(16, 4, device="cpu")

    def forward(self, states):
        tokens = self.embed(states.unflatten(1, (5, 3)))
        return self.head(self.attention(tokens, tokens, tokens, need_weights=False)[0].mean(1))


def phases(steps):
    return [Phase("residual", steps, 0.1, 0.8, 0.1), Phase("semi", steps, 0.1)]


def landscapes(device, sigmas=(2**-8, 2**-6), cells=(21, 30), periodic=False, diffusion=None):
    grid = Grid(four_states.box(PAIR).bounds, cells, periodic)
    with warnings.catch_warnings(action="ignore", category=LandscapeWarning):
        lands = solve_landscapes(
            linear_force(PAIR, 0.9), grid, sigmas, diffusion=diffusion, tolerance=None, device=device
        )
    return [land.potential for land in lands]


def passages(device, sigma=2**-8):
    grid = Grid(four_states.box(PAIR).bounds, (21, 30))
    height = grid.points[..., 1]
    with warnings.catch_warnings(action="ignore", category=LandscapeWarning):
        passage = first_passage(
            linear_force(PAIR, 0.9),
            grid,
            sigma,
            [height > 3, height < -5],
            diffusion=np.cosh,
            tolerance=None,
            device=device,
        )
    return np.append(passage.log_time[np.isfinite(passage.log_time)], passage.chances)


def refinement(device):
    """Neither result is within the tolerance on these cells, so both are solved again on finer ones."""
    grid = Grid(four_states.box(PAIR).bounds, 20)
    force = linear_force(PAIR, 0.9)
    assert solve_landscapes(force, grid, 2**-9, tolerance=None, device="cpu")[0].error > 0.02
    (land,) = solve_landscapes(force, grid, 2**-9, device=device)
    passage = first_passage(force, grid, 2**-8, [grid.points[..., 1] > 3], starts=[-2, -4], device=device)
    return np.append(land.potential, [land.error, passage.log_time[grid.cell_of([-2, -4])], passage.error])


def ring(device):
    return solve_landscapes(lambda x: 1.2 + np.sin(x), Grid([(0, 2 * np.pi)], 50, True), 0.02, device=device)[
        0
    ].potential


def q_training(device, steps=10, smooth=False):
    return train_q(network(smooth=smooth), BATCH, 0.9, phases(steps), device=device, progress=False).loss


def lagged_training(device, steps=10):
    update = TDUpdate.q_learning(network(), BATCH, 0.9, network(1), True, torch.nn.HuberLoss(reduction="none"))
    return train_update(update, phases(steps), device=device, progress=False).loss


def whole_update(make, **settings):
    q = linear_q(PAIR, [-20 / 9, -38 / 9])
    lagged = linear_q(PAIR, [-2, -4])
    return TDUpdate.q_learning(q, PAIR, 0.9, lagged, optimizer=make(q.parameters()), **settings)


def whole_training(device):
    sgd = partial(torch.optim.SGD, lr=0.1, momentum=0.5, weight_decay=0.1)
    update = whole_update(sgd, refresh_every=3, tau=0.5, batch_size=1, penalty=lambda q, rows: q(rows["states"]).mean())
    return train_update(update, [Phase("semi", 10)], device=device, progress=False).loss


def whole_verdicts(device):
    exact = stability(whole_update(partial(torch.optim.SGD, lr=0.1, momentum=0.5), tau=0.1), device=device)
    run = stability(whole_update(torch.optim.Adam, refresh_every=2, batch_size=1), flow_steps=10, device=device)
    assert "run for" in run.reason
    return [exact.multiplier, run.eigenvalues[0].real]


def optimiser_training(device):
    q = network()
    update = TDUpdate.q_learning(q, BATCH, 0.9, optimizer=torch.optim.Adam(q.parameters()))
    return [train_update(update, [Phase("semi", 3)], device=where, progress=False).loss for where in (device, "cpu")]


def convolutional_training(device):
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        convolution = torch.nn.Conv1d(3, 4, 5, device="cpu", dtype=torch.float64)
    q = torch.nn.Sequential(torch.nn.Unflatten(1, (3, 5)), convolution, torch.nn.Flatten())
    return train_q(q, BATCH, 0.9, phases(5), device=device, progress=False).loss


def attentive_training(device):
    return train_q(Attentive(), BATCH, 0.9, phases(5), device=device, progress=False).loss


def recurrent_values(device):
    q = Recurrent().eval()
    run = train_q(q, BATCH, 0.9, phases(3), device=device, progress=False)
    together = train_q_ensemble([Recurrent(), Recurrent(seed=1)], BATCH, 0.9, phases(2), device=device, progress=False)
    top = stability(q, BATCH, 0.9, device=device).eigenvalues[0].real
    return np.hstack([run.loss, together[1].loss, top, bellman_force(q.to(device), BATCH, 0.9)])


def recurrent_policies(device):
    mdp = alias.corridor(0.9, 3).mdp
    make = partial(Recurrent, 2, torch.nn.GRU)
    policy = make()
    played = collect(mdp, policy, 4)
    # Each device draws its own actions, so a run's numbers are not compared.
    assert train_policy(mdp, CONFIG, policy=make(), device=device, progress=False).status == "finished"
    (run,) = train_policy_ensemble(mdp, CONFIG, [0], policy=make, device=device, progress=False)
    assert run.status == "finished"
    return np.append(sampled_gradients(policy.to(device), played, 0.9), bias_spread(policy, played, CONFIG).plain)


def by_the_setting(device):
    """No call names a device, and the watch works only on the CPU."""
    mdp = alias.corridor(0.9, 3).mdp
    q = network()
    with patch.dict(os.environ, RLBIAS_DEVICE=device):
        run = train_q(q, BATCH, 0.9, phases(5), watch=lambda q: q[0].bias.detach().numpy(), progress=False)
        policy = train_policy(
            mdp, CONFIG, watch=lambda _, policy, __: policy.log_std.detach().numpy(), progress=False
        ).policy
        sampled = sampled_gradients(policy, collect(mdp, policy, 4), 0.9)
        return np.hstack([run.loss, run.watched.ravel(), spectrum(q, BATCH, 0.9)[:5].real, sampled.ravel()])


def linear_training(device):
    """A layer with one input has a weight of one row, which cuBLAS treats apart."""
    return train_q(linear_q(PAIR, [-2, 1]), PAIR, 0.9, phases(10), device=device, progress=False).loss


def q_ensemble(device, steps=10, members=3, make=network):
    qs = [make(seed) for seed in range(members)]
    return [run.loss for run in train_q_ensemble(qs, BATCH, 0.9, phases(steps), device=device, progress=False)]


def non_differentiable(device):
    batch = Transitions(PAIR.states, PAIR.actions, [0, 0], PAIR.next_states, PAIR.terminated)
    return stability(linear_q(PAIR, [0, 0]), batch, 0.9, flow_steps=20, device=device).flow.top


def at_a_solution(device, rows=200):
    rng = np.random.default_rng(0)
    states, next_states = rng.standard_normal((2, rows, 15))
    actions = rng.integers(4, size=rows)
    q = switching.relu_network((15, 80, 60, 4), 0).double()
    q[1] = q[3] = torch.nn.Tanh()  # among so many rows, some ReLU's input would be zero
    values, next_values = (q(torch.from_numpy(each)).detach().numpy() for each in (states, next_states))
    rewards = values[np.arange(rows), actions] - 0.9 * next_values.max(1)
    batch = Transitions(states, actions, rewards, next_states, np.zeros(rows))
    return stability(q, batch, 0.9, device=device).leading.real


def reports(device):
    from rlbias_core.diagnose import diagnose_q, diagnose_update

    q = network(smooth=True)
    update = TDUpdate.q_learning(q, BATCH, 0.9, network(1, True), optimizer=torch.optim.SGD(q.parameters(), 0.1))
    plane = np.eye(400)[-2:]
    plain = diagnose_q(q, BATCH, 0.9, plane=plane, probes=3, device=device)
    lagged = diagnose_update(update, plane=plane, probes=3, device=device)
    return np.hstack([plain.semi, plain.landscape.potential.ravel(), lagged.semi, lagged.forecast.score])


def slow_spectrum(device):
    q = torch.nn.Sequential(network(smooth=True), torch.nn.RMSNorm(4, device="cpu", dtype=torch.float64))
    return spectrum(q, BATCH, 0.9, device=device)[:5].real


def weight_normed(device):
    q = network(smooth=True)
    torch.nn.utils.parametrizations.weight_norm(q[-1])
    return stability(q, BATCH, 0.9, device=device).eigenvalues.real


def sections(device):
    from rlbias_core.diagnose.sections import section
    from rlbias_core.diagnose.values import contributions

    plane = np.eye(400)[-2:]

    def probe(update):
        return np.append(contributions(update, Scales.of(update), plane[0] + 0j), section(update, plane, None, 3).force)

    force = bellman_force(network().to(device), BATCH, 0.9)
    return np.append(force, precisely(TDUpdate.q_learning(network(), BATCH, 0.9), probe, device))


def forecasts(device):
    from rlbias_core.diagnose import forecast
    from rlbias_core.diagnose.headroom import headroom

    q = network(smooth=True)
    update = TDUpdate.q_learning(q, BATCH, 0.9, optimizer=torch.optim.SGD(q.parameters(), 0.1))
    return [*forecast(update, device=device, progress=False).sizes, headroom(update, np.random.default_rng(0), device)]


def whole_forecast(device):
    from rlbias_core.diagnose import forecast

    q = network(smooth=True)
    adam = torch.optim.Adam(q.parameters(), 1e-4)
    update = TDUpdate.q_learning(q, BATCH, 0.9, network(1, True), optimizer=adam, refresh_every=20, batch_size=16)
    return forecast(update, device=device, progress=False).sizes


def remedies(device):
    from rlbias_core.diagnose import forecast
    from rlbias_core.diagnose.remedies import try_remedies

    def look(changed, _scale=1.0):
        return forecast(changed, device=device, progress=False)

    q = network(smooth=True)
    update = TDUpdate.q_learning(q, BATCH, 0.9, optimizer=torch.optim.SGD(q.parameters(), 0.001))
    scores = try_remedies(update, look(update), False, look)
    return [scores["layer_norm"], scores["residual_mix"]]


def policy_training(device, engine="torch"):
    return train_policy(alias.corridor(0.9, 3).mdp, CONFIG, engine=engine, device=device, progress=False).step_sizes


def policy_ensemble(device):
    runs = train_policy_ensemble(alias.corridor(0.9, 3).mdp, CONFIG, range(2), device=device, progress=False)
    return [run.step_sizes for run in runs]


def gradients(device):
    example, policy = alias.corridor(0.9), PolicyNetwork(2, 2, discrete=True)
    played = collect(example.mdp, policy, 9)
    sampled = sampled_gradients(policy.to(device), played, 0.9)
    return np.append(sampled, exact_gradient(example.mdp, example.policy, torch.tensor(0.3, device=device)))


def advantages(device):
    agent = ActorCritic(PolicyNetwork(4, 2, discrete=True), switching.relu_network((4, 8, 1), 0).double(), 0.9)
    played = collect(alias.corridor(0.9, 3).mdp, agent, 10, max_steps=2)
    return fitted_advantages(agent.to(device), played, 0.9)


PATHS = {
    "landscapes": landscapes,
    "landscapes in logarithms": partial(landscapes, sigmas=2**-14),
    "periodic landscapes": partial(landscapes, periodic=True),
    "landscapes with diffusion": partial(landscapes, diffusion=np.cosh),
    "passage times": passages,
    "passage times in logarithms": partial(passages, sigma=2**-22),
    "refinement": refinement,
    "a ring": ring,
    "train_q, dense": q_training,
    "train_q, autograd": partial(q_training, smooth=True),
    "train_q, linear": linear_training,
    "train_update": lagged_training,
    "train_update, with an optimiser": optimiser_training,
    "train_update, with a schedule, minibatches and a penalty": whole_training,
    "train_q, convolutional": convolutional_training,
    "train_q, with attention": attentive_training,
    "train_q_ensemble": q_ensemble,
    "spectrum": lambda device: spectrum(network(), BATCH, 0.9, device=device)[:5].real,
    "spectrum, row by row": slow_spectrum,
    "stability, matrix-free": lambda device: (
        stability(network(smooth=True), BATCH, 0.9, device=device).eigenvalues.real
    ),
    "stability, with weight normalisation": weight_normed,
    "stability, at a non-differentiable point": non_differentiable,
    "stability, of the whole update": whole_verdicts,
    "stability, at a solution of many rows": at_a_solution,
    "train_policy": policy_training,
    "train_policy, automatic": partial(policy_training, engine="auto"),
    "train_policy_ensemble": policy_ensemble,
    "policy gradients": gradients,
    "a critic's advantages": advantages,
    "recurrent Q-networks": recurrent_values,
    "recurrent policies": recurrent_policies,
    "RLBIAS_DEVICE": by_the_setting,
}
IN_FLOAT32 = {"train_q, with attention"}
if find_spec("matplotlib"):
    PATHS |= {"diagnose_q and diagnose_update": reports, "sections": sections, "forecasts": forecasts}
    PATHS |= {"a forecast, with Adam, a schedule and minibatches": whole_forecast, "remedies": remedies}
