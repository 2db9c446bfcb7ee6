"""Train the zoo's agents again with each cure, and test the cure that the report would choose."""

from dataclasses import replace
from typing import Any

import numpy as np

from rlbias_core._checks import Array
from rlbias_core._torch.devices import Device
from rlbias_core.diagnose import diagnose_update, forecast
from rlbias_core.diagnose.forecasting import FORECAST_ROWS
from rlbias_core.diagnose.remedies import MIX, SLOWER, SMALLER_GAMMA
from rlbias_core.experiments.protocol import Protocol, Settings
from rlbias_core.experiments.zoo_study import ARMS, LONGEST, sizes_of
from rlbias_core.problems import zoo
from rlbias_core.results import STORED, load

RERUN: Settings = {"steps": LONGEST, "every": 500, "diverged": 10, "episodes": 8}
WIDEST = 128  # wider agents would take as long again as all the others
# The mix and the lesser weight decay were the best of three and of two, in a pilot on 20 other agents.
CHANGES: dict[str, Settings] = {
    "no cure": {},
    "no learning": {"lr": 0.0},
    "residual mix": {"mix": 0.8},
    "TDC": {"tdc": True},
    "TDRC": {"tdc": True, "tdc_ridge": 1.0},
    "period 1000": {"period": 1000, "tau": 1.0},
    "Polyak 0.005": {"period": 1, "tau": 0.005},
    "weight decay 1": {"weight_decay": 1.0},
    "weight decay 10": {"weight_decay": 10.0},
    "LayerNorm": {"layer_norm": True},
    "5-step returns": {"n_steps": 5},
}


def _rerun(recipe: zoo.Recipe, seed: int, settings: Settings, left_out: Array | None = None) -> dict[str, Any]:
    """Train an agent from its start, on other minibatches than those that it was chosen by, and test it at the end."""
    agent = zoo.Agent(recipe, seed)
    agent.reseed(seed)
    if left_out is not None:
        agent.forget(left_out)
    untrained = np.full(LONGEST // settings["every"], agent.size(), np.float32)
    sizes = sizes_of(agent, settings) if recipe.lr else untrained
    returns, earned, predicted = agent.test(settings["episodes"])
    return {"sizes": sizes, "returns": returns, "earned": earned, "predicted": predicted}


def _chosen(outcome: str, rank: int) -> tuple[zoo.Recipe, int]:
    """Return the recipe and seed of a zoo agent, in a fixed random order among those with one outcome.

    All were within the bound at the first check, and have no LayerNorm. The healthy are of tasks on which some agent
    diverged.
    """
    fates = zoo.Fates(load(STORED / "zoo.npz"))
    at_risk = np.isin(fates["task"], fates["task"][fates.diverged])
    pool = getattr(fates, outcome) & fates.in_range & at_risk & ~fates["layer_norm"] & (fates["width"] <= WIDEST)
    agent = np.random.default_rng(0).permutation(np.flatnonzero(pool))[rank]
    seed = int(np.concatenate(list(fates.study.seeds.values()))[agent])
    return zoo.Recipe.draw(str(fates["task"][agent]), bool(fates["critic"][agent]), seed, fates["slow"][agent]), seed


def _try_cures(settings: Settings, rank: int, _device: Device) -> dict[str, Any]:
    recipe, seed = _chosen(settings["fate"], rank)
    cured = [replace(recipe, **changes) for changes in settings["changes"].values()]
    cured.append(replace(recipe, gamma=settings["gamma_scale"] * recipe.gamma))
    runs = [_rerun(each, seed, settings) for each in cured]
    described = {name: getattr(recipe, name) for name in ("task", "critic", "data")}
    measures = {measure: [run[measure] for run in runs] for measure in runs[0]}
    return described | measures | {"cures": [*settings["changes"], "γ × 0.9"]}


def _follow_advice(settings: Settings, seed: int, device: Device) -> dict[str, Any]:
    """Ask for a report at the first check. After an alarm, rerun the agent as it is, and with each change tried."""
    recipe = zoo.Recipe.draw(settings["task"], settings["critic"], seed, settings["slow"])
    agent = zoo.Agent(recipe, seed)
    agent.train(settings["look"])
    risk = forecast(agent.update(), device=device, progress=False)
    changes: dict[str, Settings] = {
        "no cure": {},
        "layer_norm": {"layer_norm": True},
        "residual_mix": {"mix": MIX},
        "smaller_gamma": {"gamma": SMALLER_GAMMA * recipe.gamma},
        "slower_target": {"tau": recipe.tau / SLOWER} if recipe.tau < 1 else {"period": SLOWER * recipe.period},
        "squared_loss": {"huber": False},
        "smaller_lr": {"lr": recipe.lr / SLOWER},
        "without_drivers": {},
    }
    found = {measure: np.full(len(changes), np.nan) for measure in ("rank", "score", "largest", "returns")}
    if risk.alarm and not risk.diverged:
        risk = diagnose_update(agent.update(), max_rows=FORECAST_ROWS, probes=3, device=device).forecast
        for rank, (name, score) in enumerate(({"no cure": risk.score} | risk.remedies).items()):
            left_out = risk.drivers if name == "without_drivers" else None
            run = _rerun(replace(recipe, **changes[name]), seed, settings, left_out)
            figures = {"rank": rank, "score": score, "largest": np.nanmax(run["sizes"]), "returns": run["returns"]}
            for measure, figure in figures.items():
                found[measure][list(changes).index(name)] = figure
    return found | {"changes": list(changes)}


CURES = Protocol(
    name="cures",
    run=_try_cures,
    arms={fate: RERUN | {"fate": fate, "changes": CHANGES, "gamma_scale": 0.9} for fate in ("diverged", "healthy")},
    seeds={"diverged": range(100), "healthy": range(50)},
    summary="Ten cures and two controls, on 100 of the zoo's diverging agents and 50 of its healthy ones",
    cost="1.5 hours",
)
# The measure was fixed beforehand: of the alarms whose plain rerun is not healthy, the share that rank 1 stabilises.
ADVICE = Protocol(
    name="advice",
    run=_follow_advice,
    arms={
        arm: RERUN | {"look": 200} | {name: zoo_arm[name] for name in ("task", "critic", "slow")}
        for arm, zoo_arm in ARMS.items()
    },
    seeds=range(1000, 1015),
    summary="How often the cure that a report ranks first stabilises the run, on 750 new agents",
    cost="45 minutes",
)
