"""Pictures of the example problems: diagrams, and frames of trained agents."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch.nn.utils import vector_to_parameters

from rlbias_core._checks import Array
from rlbias_core._drawing.style import GREEN, INK, PURPLE, SOLUTION, literal, panels
from rlbias_core.policy import PolicyNetwork
from rlbias_core.problems import four_states, switching
from rlbias_core.results import Study

SUBSCRIPT = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
FRAMES = 6
CAMERAS: dict[str, Any] = {"InvertedPendulum-v5": {"distance": 3.2}, "Reacher-v5": {"distance": 0.8, "elevation": -90}}


def state_names(n: int) -> list[str]:
    """Return "s₁", "s₂" and so on.

    Args:
        n: How many.
    """
    return [f"s{i + 1}".translate(SUBSCRIPT) for i in range(n)]


def _graph(nodes: Mapping[str, tuple[float, float]], edges: Sequence[tuple[str, str, int, str]]) -> Figure:
    """Draw named nodes, and edges given as (from, to, action, label)."""
    figure, ax = panels(height=2.9)
    for name, place in nodes.items():
        ax.plot(*place, "o", markersize=50, color="#F0F0F0", mec=INK, clip_on=False)
        ax.text(*place, name, ha="center", va="center", fontsize=9)
    for source, target, action, label in edges:
        start = np.array(nodes[source])
        end = np.array(nodes[target])
        arrow = {"arrowstyle": "-|>", "shrinkA": 26, "shrinkB": 26, "connectionstyle": "arc3,rad=0.18"}
        ax.annotate("", nodes[target], nodes[source], arrowprops=arrow | {"color": SOLUTION[action], "lw": 2})
        middle = (start + end) / 2 + 0.09 * (end - start)[::-1] * (1, -1)
        ax.text(*middle, label, ha="center", va="center", bbox={"fc": "white", "ec": "none", "pad": 1})
    low = np.min(list(nodes.values()), 0) - 0.45
    high = np.max(list(nodes.values()), 0) + 0.45
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.axis("off")
    return figure


def four_state_diagram() -> Figure:
    """Draw Example 3.1 of Yin et al."""
    names = [f"{name}\nφ = {phi:.3f}" for name, phi in zip(state_names(3), four_states.FEATURES, strict=True)]
    names.append("s₄\nterminal")
    edges = [
        (names[state - 1], names[target - 1], action, ("a₁", "a₂")[action])
        for state, targets in four_states.SUCCESSOR.items()
        for action, target in enumerate(targets)
    ]
    return _graph(dict(zip(names, [(0, 0), (1.9, 0.75), (1.9, -0.75), (3.8, 0)], strict=True)), edges)


def chain_diagram(names: Sequence[str], moves: Array) -> Figure:
    """Draw a Markov chain, with its states on a circle and the chance of each move between two of them.

    Args:
        names: Each state's label.
        moves: The chance of going from each state to each.
    """
    angles = np.pi * (1 - 2 * np.arange(len(names)) / len(names))
    places = {literal(name): (1.6 * np.cos(a), np.sin(a)) for name, a in zip(names, angles, strict=True)}
    labels = list(places)
    return _graph(places, [(labels[i], labels[j], 0, f"{moves[i, j]:.2g}") for i, j in np.argwhere(moves) if i != j])


def grid_world_diagram() -> Figure:
    """Draw Example 4.1 of Yin et al., with the states of the batch shaded."""
    figure, ax = panels(height=3.0)
    for state, (name, (row, column)) in enumerate(zip(state_names(19), switching.CELLS, strict=True), 1):
        pay = switching.PAYS.get(state, 0)
        if pay:
            colour = GREEN if pay > 0 else PURPLE
            note = f"\n{pay:+.0f}"
        else:
            colour = "#D5D5D5" if state <= switching.SAMPLED else "white"
            note = "\nstart" if state == switching.SAMPLED else ""
        ax.fill_between([column, column + 1], -row - 1, -row, facecolor=colour, edgecolor=INK, alpha=0.7)
        ax.text(column + 0.5, -row - 0.5, name + note, ha="center", va="center")
    ax.set(aspect="equal")
    ax.axis("off")
    return figure


def alias_diagram() -> Figure:
    """Draw Figure 1 of Pan et al."""
    nodes = {
        "end ": (-1.9, 0.0),
        "s₁\nstart": (0.0, 0.0),
        "s₂": (1.9, 0.0),
        "end": (3.8, 0.55),
        "end\n+1": (3.8, -0.55),
    }
    edges = [
        ("s₁\nstart", "end ", 1, "a₂"),
        ("s₁\nstart", "s₂", 0, "a₁: p"),
        ("s₂", "end", 0, "a₁: p′"),
        ("s₂", "end\n+1", 1, "a₂"),
    ]
    return _graph(nodes, edges)


def strips(study: Study) -> Figure:
    """Draw one episode of the first seed of each arm that kept its parameters, acting on its mean action.

    Args:
        study: The ``tasks`` study.
    """
    import gymnasium

    kept = {arm: runs["theta"][0] for arm, runs in study.arms.items() if "theta" in runs}
    figure, axes = panels(FRAMES, len(kept), height=1.6, squeeze=False)
    for row, (arm, theta) in zip(axes, kept.items(), strict=True):
        task = study.config[arm]["task"]
        limit = study.config[arm]["max_steps"]
        camera: dict[str, Any] = {"default_camera_config": CAMERAS[task]} if task in CAMERAS else {}
        with gymnasium.make(task, limit, render_mode="rgb_array", width=180, height=180, **camera) as env:
            policy = PolicyNetwork(len(env.observation_space.sample()), len(env.action_space.sample()))
            vector_to_parameters(torch.tensor(theta), policy.parameters())
            length = sum(1 for _ in _episode(env, policy))
            shown = dict(zip(np.linspace(0, length - 1, FRAMES).astype(int), row, strict=True))
            for step in _episode(env, policy):
                if step in shown:
                    shown[step].imshow(env.render())
                    shown[step].set_title(f"step {step}" if step else literal(task.removesuffix("-v5")), fontsize=8)
        for ax in row:
            ax.axis("off")
    return figure


def _episode(env: Any, policy: PolicyNetwork) -> Iterator[int]:
    """Play the same episode each time, pausing before each step."""
    observation = env.reset(seed=0)[0]
    for step in itertools.count():
        yield step
        observation, _, terminated, truncated, _ = env.step(
            policy.output(torch.tensor(observation)[None]).detach().numpy()[0]
        )
        if terminated or truncated:
            return
