"""The zoo's protocol: train many agents, forecast along the way, and record their outcomes."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from rlbias_core import views
from rlbias_core._checks import Array
from rlbias_core._torch.devices import Device
from rlbias_core._torch.parameters import flatten, trainable
from rlbias_core.diagnose import Forecast, forecast
from rlbias_core.experiments.protocol import Protocol, Settings
from rlbias_core.problems import zoo
from rlbias_core.results import Study
from rlbias_core.value import TDUpdate, spectrum
from rlbias_core.value.update import altered

DISCRETE = ("CartPole-v1", "MountainCar-v0", "Acrobot-v1")
DEVELOPMENT = (*DISCRETE, "Pendulum-v1", "Swimmer-v5", "InvertedPendulum-v5", "Reacher-v5", "Hopper-v5", "Walker2d-v5")
HELD_OUT = ("MountainCarContinuous-v0", "InvertedDoublePendulum-v5", "Pusher-v5", "HalfCheetah-v5", "Ant-v5")
LONGEST = 20_000  # gradient steps
CHECK_EVERY = 2500
SCHEDULE: Settings = {"every": 100, "looks": list(range(200, LONGEST, CHECK_EVERY)), "headline": 200, "diverged": 10}
RIVAL_TRANSITIONS = 256


def of_checks(forecasts: Iterable[Forecast]) -> dict[str, Array]:
    """Return what is stored of a run's forecasts, with NaN for the checks that it did not reach."""
    figures = np.full((len(SCHEDULE["looks"]), 3), np.nan)
    for row, risk in zip(figures, forecasts, strict=False):
        row[:] = risk.score, risk.onset, risk.horizon
    return dict(zip(("scores", "onsets", "horizons"), figures.T, strict=True))


def sizes_of(agent: zoo.Agent, settings: Settings, pause: Callable[[], object] = lambda: None) -> Array:
    """Train an agent until its run ends or it diverges, and pause whenever its normalised |Q| is recorded."""
    sizes = np.full(LONGEST // settings["every"], np.nan, np.float32)
    for i in range(settings["steps"] // settings["every"]):
        agent.train(settings["every"])
        sizes[i] = np.nan_to_num(agent.size(), nan=np.inf)
        if sizes[i] >= settings["diverged"]:
            break
        pause()
    return sizes


def _train_agent(settings: Settings, seed: int, device: Device) -> dict[str, Any]:
    recipe = zoo.Recipe.draw(settings["task"], settings["critic"], seed, settings["slow"])
    agent = zoo.Agent(recipe, seed)
    forecasts = []
    rivals = dict.fromkeys(("untold", "eigenvalue", "length"), np.nan)

    def check() -> None:
        if agent.steps == settings["headline"]:
            rivals.update(_rivals(agent.update(), device))
        if agent.steps in (settings["looks"] if settings["held_out"] else [settings["headline"]]):
            forecasts.append(forecast(agent.update(), device=device, progress=False))

    sizes = sizes_of(agent, settings, check)
    rerun = _rerun(recipe, seed, settings) if settings["held_out"] else np.nan
    drawn = {name: getattr(recipe, name) for name in ("task", "critic", *zoo.CHOICES, "tau", "n_steps")}
    return drawn | rivals | of_checks(forecasts) | {"sizes": sizes, "rerun": rerun}


def _rerun(recipe: zoo.Recipe, seed: int, settings: Settings) -> float:
    """Return the peak normalised |Q| of a run that is the same up to the first check, and then is reseeded."""
    twin = zoo.Agent(recipe, seed)

    def part_ways() -> None:
        if twin.steps == settings["headline"]:
            twin.reseed(seed)

    return float(np.nanmax(sizes_of(twin, settings, part_ways)))


def _rivals(update: TDUpdate, device: Device) -> dict[str, float]:
    """Return the predicted peak when the forecast is told only the TD error and the loss, and what Yue et al. measure.

    That is the top eigenvalue of the function-space Jacobian for δ², and the norm of θ, by which they scale it.
    """
    untold = altered(update, optimizer=None, step=None, refresh_every=None, tau=None, batch_size=None)
    sample = untold.take(update.data.sample(RIVAL_TRANSITIONS, np.random.default_rng(0)))
    return {
        "untold": forecast(untold, device=device, progress=False).score,
        "eigenvalue": float(spectrum(altered(sample, loss=torch.square), device=device).real.max(initial=-np.inf)),
        "length": float(flatten(trainable(update.model)).norm()),
    }


def _draw_zoo(study: Study) -> dict[str, Figure]:
    return {"forecasts": views.zoo_figure(zoo.Fates(study), Forecast.threshold)}


ARMS: dict[str, Settings] = {
    f"{task} {'critic' if critic else 'DQN'}{', slow target' if slow else ''}": SCHEDULE
    | {"task": task, "critic": critic, "slow": slow, "held_out": task in HELD_OUT, "steps": LONGEST if slow else 10_000}
    for task in DEVELOPMENT + HELD_OUT
    for critic in ([False] if task in DISCRETE else [False, True])
    for slow in (False, True)
}
ZOO = Protocol(
    name="zoo",
    run=_train_agent,
    arms=ARMS,
    seeds={
        arm: range(100 * settings["slow"], 100 * settings["slow"] + (24 if settings["held_out"] else 8))
        for arm, settings in ARMS.items()
    },
    draw=_draw_zoo,
    summary="The forecast of divergence, and its rivals, on 720 agents whose outcome is known",
    cost="1.5 hours",
)
