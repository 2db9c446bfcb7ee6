"""Every computation that takes a device, at a small size. Each returns numbers that should not depend on it.

This needs only torch, NumPy, SciPy and numba.
"""

import warnings
from functools import partial

import numpy as np
import torch

from rlbias_core.landscape import Grid, LandscapeWarning, first_passage, solve_landscapes
from rlbias_core.mdp import Transitions
from rlbias_core.policy import (
    ActorCritic,
    PolicyConfig,
    PolicyNetwork,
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
from rlbias_core.value.stability import forecast, headroom, precisely, row_growth, section

BATCH, PAIR = switching.grid_world().batch, four_states.batch()
CONFIG = PolicyConfig(epochs=2, episodes=4, lr=1e-4, optimizer="rmsprop", kl=0.3)


def network(seed=0, smooth=False):
    q = switching.relu_network((15, 12, 12, 4), seed).double()
    if smooth:
        q[1] = q[3] = torch.nn.Tanh()
    return q


def phases(steps):
    return [Phase("residual", steps, 0.1, 0.8, 0.1), Phase("semi", steps, 0.1)]


def landscapes(device, sigmas=(2**-8, 2**-6), cells=(21, 30), periodic=False):
    grid = Grid(four_states.box(PAIR).bounds, cells, periodic)
    with warnings.catch_warnings(action="ignore", category=LandscapeWarning):
        return [land.potential for land in solve_landscapes(linear_force(PAIR, 0.9), grid, sigmas, device=device)]


def passages(device, sigma=2**-8):
    grid = Grid(four_states.box(PAIR).bounds, (21, 30))
    height = grid.points[..., 1]
    with warnings.catch_warnings(action="ignore", category=LandscapeWarning):
        passage = first_passage(
            linear_force(PAIR, 0.9), grid, sigma, [height > 3, height < -5], diffusion=np.cosh, device=device
        )
    return np.append(passage.log_time[np.isfinite(passage.log_time)], passage.chances)


def ring(device):
    return solve_landscapes(lambda x: 1 + np.sin(x), Grid([(0, 2 * np.pi)], 50, True), 1, device=device)[0].potential


def q_training(device, steps=10, smooth=False):
    return train_q(network(smooth=smooth), BATCH, 0.9, phases(steps), device=device, progress=False).loss


def lagged_training(device, steps=10):
    update = TDUpdate.q_learning(network(), BATCH, 0.9, network(1), True, torch.nn.HuberLoss(reduction="none"))
    return train_update(update, phases(steps), device=device, progress=False).loss


def linear_training(device):
    return train_q(linear_q(PAIR, [-2, 1]), PAIR, 0.9, phases(10), device=device, progress=False).loss


def q_ensemble(device, steps=10, members=3):
    qs = [network(seed) for seed in range(members)]
    return [run.loss for run in train_q_ensemble(qs, BATCH, 0.9, phases(steps), device=device, progress=False)]


def on_a_kink(device):
    batch = Transitions(PAIR.states, PAIR.actions, [0, 0], PAIR.next_states, PAIR.terminated)
    return stability(linear_q(PAIR, [0, 0]), batch, 0.9, flow_steps=20, device=device).flow.top


def slow_spectrum(device):
    q = torch.nn.Sequential(network(smooth=True), torch.nn.RMSNorm(4, device="cpu", dtype=torch.float64))
    return spectrum(q, BATCH, 0.9, device=device)[:5].real


def sections(device):
    plane = np.eye(400)[-2:]

    def probe(update):
        return np.append(row_growth(update, plane[0] + 0j), section(update, plane, None, 3).force)

    force = bellman_force(network().to(device), BATCH, 0.9)
    return np.append(force, precisely(TDUpdate.q_learning(network(), BATCH, 0.9), probe, device))


def forecasts(device):
    q = network(smooth=True)
    update = TDUpdate.q_learning(q, BATCH, 0.9, optimizer=torch.optim.SGD(q.parameters(), 0.1))
    return [forecast(update, device=device).score, headroom(update, np.random.default_rng(0), device)]


def policy_training(device, engine="torch"):
    return train_policy(alias.corridor(0.9, 3).mdp, CONFIG, engine=engine, device=device, progress=False).step_sizes


def policy_ensemble(device, steps=3, members=3):
    mdp = alias.corridor(0.9, steps).mdp
    return [run.step_sizes for run in train_policy_ensemble(mdp, CONFIG, range(members), device=device, progress=False)]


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
    "passage times": passages,
    "passage times in logarithms": partial(passages, sigma=2**-22),
    "a ring": ring,
    "train_q, dense": q_training,
    "train_q, autograd": partial(q_training, smooth=True),
    "train_q, linear": linear_training,
    "train_update": lagged_training,
    "train_q_ensemble": q_ensemble,
    "spectrum": lambda device: spectrum(network(), BATCH, 0.9, device=device)[:5].real,
    "spectrum, row by row": slow_spectrum,
    "stability, matrix-free": lambda device: (
        stability(network(smooth=True), BATCH, 0.9, device=device).eigenvalues.real
    ),
    "stability, on a kink": on_a_kink,
    "sections": sections,
    "forecasts": forecasts,
    "train_policy": policy_training,
    "train_policy, automatic": partial(policy_training, engine="auto"),
    "train_policy_ensemble": policy_ensemble,
    "policy gradients": gradients,
    "a critic's advantages": advantages,
}
