"""Frames of trained agents, rendered by their simulator."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch.nn.utils import vector_to_parameters

from rlbias_core._drawing.style import literal, panels
from rlbias_core.policy import PolicyNetwork
from rlbias_core.results import Study

FRAMES = 6
PLANE = 0  # MuJoCo's code for the shape of a floor
CAMERAS: dict[str, Any] = {
    "InvertedPendulum-v5": {"distance": 3.2, "elevation": -10},
    "InvertedDoublePendulum-v5": {"distance": 3.6, "elevation": -10},
    "Reacher-v5": {"distance": 0.8, "elevation": -90},
}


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
            _lighten(env)
            policy = PolicyNetwork(len(env.observation_space.sample()), len(env.action_space.sample()))
            vector_to_parameters(torch.tensor(theta), policy.parameters())
            length = sum(1 for _ in _episode(env, policy))
            shown = dict(zip(np.linspace(0, length - 1, FRAMES).astype(int), row, strict=True))
            for step in _episode(env, policy):
                if step in shown:
                    frame = np.asarray(env.render())
                    shown[step].imshow(np.where(frame.any(-1, keepdims=True), frame, 245))  # empty space is black
                    shown[step].set_title(f"t = {step}", fontsize=9)
        row[0].set_title(literal(task.removesuffix("-v5").replace("Inverted", "Inverted\n")), fontsize=9, weight="bold")
        for ax in row:
            ax.axis("off")
    return figure


def _lighten(env: Any) -> None:
    """Make the floor and the sky pale, and the bodies dark. The dynamics do not change."""
    model = env.unwrapped.model
    model.tex_data[:] = 215 + model.tex_data // 7
    model.mat_reflectance[:] = 0
    model.light_active[:] = False
    model.vis.headlight.ambient[:] = 0.85
    model.geom_rgba[:, :3] *= 0.65
    model.geom_rgba[model.geom_type == PLANE] = 1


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
