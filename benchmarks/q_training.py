"""``train_q`` against the loop that one would write first."""

import copy
from dataclasses import replace

import torch
from harness import Ratio, best_times, one_thread, publish
from torch import nn

from rlbias_core.mdp import Transitions
from rlbias_core.problems import switching
from rlbias_core.value import Phase, train_q


def plain_loop(q: nn.Module, batch: Transitions, gamma: float, phase: Phase) -> None:
    like = next(q.parameters())
    states, ahead, rewards = (like.new_tensor(a) for a in (batch.states, batch.next_states, batch.rewards))
    actions = torch.tensor(batch.actions, device=like.device)[:, None]
    optimizer = torch.optim.SGD(q.parameters(), phase.lr, phase.momentum, phase.dampening)
    for _ in range(phase.steps):
        with torch.set_grad_enabled(phase.method == "residual"):
            target = rewards + gamma * q(ahead).max(1).values
        loss = (q(states).gather(1, actions)[:, 0] - target).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def step_times(problem: switching.Switch, phase: Phase, ours: int, theirs: int) -> tuple[float, float]:
    given = (problem.batch, problem.gamma)
    fast, slow = best_times(
        [
            lambda: train_q(copy.deepcopy(problem.q), *given, [replace(phase, steps=ours)], progress=False),
            lambda: plain_loop(copy.deepcopy(problem.q), *given, replace(phase, steps=theirs)),
        ],
        repeats=2,
    )
    return fast / ours, slow / theirs


def main() -> None:
    one_thread()
    torch.set_flush_denormal(True)  # train_q guards itself against denormals; this spares the baseline too
    grid = switching.grid_world()
    linear = switching.linear()
    cases = [(f"Grid world, {phase.method}", grid, phase, 1000, 200, 0.4) for phase in grid.phases]
    cases.append(("Linear example", linear, linear.phases[1], 25_000, 1000, 0.02))
    rows = []
    for name, problem, phase, ours, theirs, target in cases:
        fast, slow = step_times(problem, phase, ours, theirs)
        rows.append([name, f"{fast * 1e6:,.4g} µs", f"{slow * 1e6:,.0f} µs", Ratio(fast / slow, target)])
    publish("q_training", ["A step of", "`train_q`", "Plain loop", "Ratio"], rows)


if __name__ == "__main__":
    main()
