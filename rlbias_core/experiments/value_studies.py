"""The protocols on Q-learning: the landscapes and switches of Yin et al., and surveys of random problems."""

import math
import warnings
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rlbias_core import views
from rlbias_core._checks import Array
from rlbias_core._torch.devices import Device, pick_device
from rlbias_core.experiments.protocol import Protocol, Settings, settings_of
from rlbias_core.landscape import Grid, LandscapeWarning, solve_landscape
from rlbias_core.problems import four_states, survey, switching
from rlbias_core.results import Study
from rlbias_core.value import Phase, TDUpdate, linear_force, spectrum, stability, train_q, train_update

LOSS_EVERY = 25
WATCH_EVERY = 250
FEATURES = (1, 2, 4, 8, 32)
COVERAGES = {
    "half the states, one action": {"both": 0, "single": 4},
    "half the states, both actions": {"both": 4, "single": 0},
    "every state, one action": {"both": 0, "single": 8},
    "every state, both actions": {"both": 8, "single": 0},
}
# Problems with as many transitions as parameters, like those of Yin et al. Then every fixed point has zero loss.
SQUARE: dict[str, Settings] = {
    "1 feature": {"features": 1, "both": 1},
    "2 features": {"features": 2, "both": 2},
    "2 signed features": {"features": 2, "both": 2, "signed": True},
    "4 features": {"features": 4, "both": 4},
}
COMPARISONS = {
    f"{name}, {rewards} rewards": shape | {"rewards": rewards}
    for name, shape in SQUARE.items()
    for rewards in ("negative", "mixed", "positive", "fitted")
}
SHARES = {
    f"{name}, F = {features}": coverage | {"features": features}
    for name, coverage in COVERAGES.items()
    for features in FEATURES
}


def _landscape(settings: Settings, seed: int, device: Device) -> dict[str, Any]:
    batch = four_states.batch(*settings["states"])
    gamma = settings["gamma"]
    grid = four_states.box(batch, gamma, settings["width"], settings["cells"])
    with warnings.catch_warnings(action="ignore", category=LandscapeWarning):  # held_mass is stored instead
        land = solve_landscape(linear_force(batch, gamma), grid, settings["sigma"], device=device)
    return {"potential": land.potential, "bounds": grid.bounds, "held_mass": land.held_mass}


def _draw_landscapes(study: Study) -> dict[str, Figure]:
    figures = {}
    for arm, settings in study.config.items():
        batch = four_states.batch(*settings["states"])
        grid = Grid(study[arm]["bounds"][0], settings["cells"])
        figures[arm], (left, right) = views.panels(2, height=4.1)
        views.draw_loss(left, batch, settings["gamma"], grid)
        views.draw_field(right, grid, study[arm]["potential"][0], "Effective landscape U")
        views.draw_solutions(right, batch, settings["gamma"])
    return figures


SADDLES = Protocol(
    name="saddles",
    run=_landscape,
    arms={
        f"figure{number}": {"states": states, "gamma": four_states.GAMMA, "sigma": four_states.SIGMA}
        | {"width": 9.5, "cells": 100}
        for number, states in four_states.FIGURES.items()
    },
    draw=_draw_landscapes,
    summary="Loss and effective landscape of the nine batches (Yin et al., Figures 3 to 5 and 10 to 15)",
    cost="15 seconds",
)


def _switch(settings: Settings, seed: int, device: Device) -> dict[str, Any]:
    embedding_seed, network_seed = settings.get("seed_pair", (seed, seed))
    problem = switching.grid_world(embedding_seed, network_seed, settings.get("stretch", 1))
    update = TDUpdate.q_learning(problem.q.to(pick_device(device)), problem.batch, problem.gamma)
    residual, semi = (Phase(**phase) for phase in settings["phases"])
    before = train_update(update, [residual], progress=False)
    report = stability(update, flow_steps=settings["flow_steps"])
    after = train_update(
        update, [semi], watch=lambda _: spectrum(update)[0].real, watch_every=WATCH_EVERY, progress=False
    )

    def padded(records: Array, length: int) -> Array:  # a run that diverges ends in NaN
        missing = [(0, length - len(records))] + [(0, 0)] * (records.ndim - 1)
        return np.pad(records.astype(np.float32), missing, constant_values=np.nan)

    lows = np.minimum.accumulate(after.loss)
    peak = 0 if after.peak is None else after.peak
    return {
        "first_losses": before.loss[:11],
        "loss": np.concatenate(
            [padded(run.loss, phase.steps)[::LOSS_EVERY] for run, phase in ((before, residual), (after, semi))]
        ),
        "values": padded(after.values, semi.steps)[::WATCH_EVERY],
        "top": padded(after.watched, math.ceil(semi.steps / WATCH_EVERY)),
        "diverged": before.diverged or after.diverged,
        "peak_step": residual.steps + peak,
        "peak_loss": after.loss[peak],
        "rise": after.loss[peak] / max(lows[peak], 1e-30),
        "shift": np.abs(after.values[-1] - after.values[0]).max(),
        "verdict": report.verdict,
        "residual": report.residual,
        "ties": report.ties,
        "bends": report.bends,
    }


def escaped(arm: dict[str, Array]) -> Array:
    """Say which runs of the study ``escapes`` left their solution after the switch to the semi-gradient.

    After the switch the loss must rise a hundredfold, to above 10⁻⁸, and some state's value must move by 0.1.

    Args:
        arm: The measures of one of the study's arms.
    """
    return (arm["rise"] >= 100) & (arm["peak_loss"] > 1e-8) & (arm["shift"] > 0.1)


def _draw_escapes(study: Study) -> dict[str, Figure]:
    return {"losses": views.escape_study(study, {arm: escaped(runs) for arm, runs in study.arms.items()})}


RECORDED = ("method", "steps", "lr", "momentum", "dampening")
_GRID: Settings = {"phases": [settings_of(phase, RECORDED) for phase in switching.GRID_PHASES], "flow_steps": 1000}
ESCAPES = Protocol(
    name="escapes",
    run=_switch,
    arms={"paper": _GRID | {"seed_pair": (4, 75)}, "others": _GRID},
    seeds={"paper": [0], "others": range(20)},
    draw=_draw_escapes,
    summary="The grid world's switch at the seeds of Yin et al. (their Figure 9), and at 20 other pairs",
    cost="35 minutes",
)
STRETCHED = Protocol(
    name="stretched",
    run=_switch,
    arms={"stretched": _GRID | {"stretch": 2}},
    seeds=range(20),
    draw=_draw_escapes,
    summary="The same 20 pairs of seeds, with embeddings twice as long for states with no transition in the batch",
    cost="15 minutes",
)


def _census(settings: Settings, seed: int, device: Device) -> dict[str, Any]:
    """Take a block of problems, since one alone is too quick to be worth a run."""
    seeds = range(seed * settings["block"], (seed + 1) * settings["block"])
    measures = survey.census(survey.random_problem(each, **settings["problem"]) for each in seeds)
    return {name: values.astype(np.float32) for name, values in measures.items()}


SURVEY = Protocol(
    name="survey",
    run=_census,
    arms={name: {"problem": problem, "block": 100} for name, problem in (COMPARISONS | SHARES).items()},
    seeds={name: range(30 if name in COMPARISONS else 5) for name in COMPARISONS | SHARES},
    summary="Every fixed point of 58,000 random linear problems: which are stable, and which are right",
    cost="15 minutes",
)


def _network(settings: Settings, seed: int, device: Device) -> dict[str, Any]:
    problem = survey.random_problem(seed, **settings["problem"])
    batch = problem.batch
    widths = (problem.features.shape[1], settings["width"], batch.n_actions)
    q = switching.relu_network(widths, seed).double()
    run = train_q(q, batch, problem.mdp.gamma, [Phase(**settings["phase"])], device=device, progress=False)
    report = stability(q, batch, problem.mdp.gamma, device=device)
    return {
        "first_losses": run.loss[:11],
        "loss": run.loss[-1],
        "verdict": report.verdict,
        "top": report.eigenvalues[0].real,
        "on_kink": report.on_kink,
    }


_RESIDUAL = settings_of(Phase("residual", 10_000, lr=0.02, momentum=0.99), always=())
SURVEY_NETWORKS = Protocol(
    name="survey-networks",
    run=_network,
    arms={name: {"problem": problem, "width": 100, "phase": _RESIDUAL} for name, problem in SHARES.items()},
    seeds=range(100),
    summary="Whether the residual gradient leaves 2,000 small networks on saddles of the semi-gradient",
    cost="50 minutes",
)
