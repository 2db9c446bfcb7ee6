"""The zoo's protocol: train many agents, forecast along the way, and see what becomes of them."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from rlbias_core import views
from rlbias_core._torch.devices import Device
from rlbias_core._torch.parameters import flatten, trainable
from rlbias_core.diagnose import forecast
from rlbias_core.experiments.protocol import Protocol, Settings
from rlbias_core.problems import zoo
from rlbias_core.results import Study
from rlbias_core.value import TDUpdate, spectrum

FITTED = {"CartPole-v1": [False], "MountainCar-v0": [False], "Acrobot-v1": [False]}
FITTED |= dict.fromkeys(["Pendulum-v1", "Swimmer-v5"], [False, True])
HELD_OUT = dict.fromkeys(["InvertedPendulum-v5", "Reacher-v5", "Hopper-v5", "Walker2d-v5"], [False, True])


def _raise_agent(settings: Settings, seed: int, device: Device) -> dict[str, Any]:
    recipe = zoo.Recipe.draw(settings["task"], settings["critic"], seed)
    agent = zoo.Agent(recipe, seed)
    looks = settings["looks"]
    sizes = np.full(settings["steps"] // settings["every"], np.nan, np.float32)
    scores = np.full(len(looks), np.nan)
    rivals = {"eigenvalue": np.nan, "length": np.nan}
    for i in range(len(sizes)):
        agent.train(settings["every"])
        sizes[i] = agent.size()
        if sizes[i] >= settings["diverged"]:
            break
        if agent.steps in looks and sizes[i] <= 1:
            update = agent.update()
            risk = forecast(update, device=device)
            scores[looks.index(agent.steps)] = risk.score
            if agent.steps == settings["headline"]:
                rivals = _yue_et_al(update.take(risk.rows))
    return asdict(recipe) | rivals | {"sizes": sizes, "scores": scores}


def _yue_et_al(update: TDUpdate) -> dict[str, float]:
    """Return the top eigenvalue of the whole N × N matrix for δ², and the length of θ, by which they scale it."""
    squared = TDUpdate(update.model, update.rows, update.predict, update.target, loss=torch.square)
    rates = spectrum(squared).real
    return {"eigenvalue": float(rates[0]), "length": float(flatten(trainable(update.model)).norm())}


def _draw_zoo(study: Study) -> dict[str, Figure]:
    fates = zoo.Fates(study)
    return {"forecasts": views.zoo_figure(fates, fates.threshold())}


_SCHEDULE = {"steps": 10_000, "every": 100, "looks": [100, 200, 500, 1000, 2000, 5000], "headline": 200, "diverged": 10}
ZOO = Protocol(
    name="zoo",
    run=_raise_agent,
    arms={
        f"{task} {'critic' if critic else 'DQN'}": {"task": task, "critic": critic, "held_out": task in HELD_OUT}
        | _SCHEDULE
        for task, kinds in (FITTED | HELD_OUT).items()
        for critic in kinds
    },
    seeds=range(36),
    draw=_draw_zoo,
    summary="The forecast of divergence, and its rivals, on 540 agents whose fate is known",
    cost="2 hours",
)
