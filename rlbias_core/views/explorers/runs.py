"""Explorers of training runs, and of where they end."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from rlbias_core._checks import Array, count, number
from rlbias_core.policy import exact_return, filled, final_return
from rlbias_core.problems import alias
from rlbias_core.results import Study
from rlbias_core.statistics import bootstrap
from rlbias_core.value import History
from rlbias_core.views.diagrams import state_names
from rlbias_core.views.explorers.page import Explorer, rounded
from rlbias_core.views.learning import draw_runs
from rlbias_core.views.notebook import show
from rlbias_core.views.style import UPDATE, UPDATE_NAME, colour_of, curves, panels
from rlbias_core.views.switches import ACTION_COLOURS, action_names, switch_run, watched_number

FRAMES = 500  # steps that the switch explorer keeps
MAX_STATES = 50
POINTS = 60  # blocks of epochs in a learning curve
MEASURES = {"returns": "return", "discounted_returns": "discounted return"}


def switch_explorer(history: History, actions: Sequence[str] | None = None) -> Explorer:
    """Scrub through a run of ``train_q`` with up to 50 states. What it watched is drawn as the top eigenvalue.

    Args:
        history: The run.
        actions: The actions' names; by default "a₁", "a₂" and so on.
    """
    names = action_names(history, actions)
    n_states = history.values.shape[1]
    if n_states > MAX_STATES:
        raise ValueError(f"history has {n_states:,} states, past the limit of {MAX_STATES} that can be drawn.")
    peak = 0 if history.peak is None else history.peak
    marks = np.searchsorted(history.steps, [*history.switches, peak, history.steps[-1]])
    every = np.arange(0, len(history.steps), math.ceil(len(history.steps) / FRAMES))
    kept = np.union1d(every, marks[marks < len(history.steps)])
    starts = zip([0, *history.switches], history.methods, strict=True)
    data = {
        "steps": history.steps[kept],
        "losses": rounded(history.loss[history.steps[kept]]),
        "values": rounded(history.values[kept].T),
        "greedy": history.actions[kept].T,
        "states": state_names(n_states),
        "actions": [{"name": name, "colour": colour} for name, colour in zip(names, cycle(ACTION_COLOURS))],
        "phases": [{"start": start, "name": UPDATE_NAME[method], "colour": UPDATE[method]} for start, method in starts],
        "watched": {"steps": []},
    }
    if watched_number(history):
        data["watched"] = {"steps": history.watched_steps, "top": rounded(history.watched.real)}
    alt = "The loss, state values and greedy actions along a training run."
    return Explorer(("switch.js",), data, show(switch_run(history, names), alt))


def alias_explorer(gamma: float = 0.99, length: int = 200, epsilon: float = 0.0) -> Explorer:
    """Move γ, ε and the corridor's length, and see where each policy gradient stops.

    Args:
        gamma: The discount to start from, at least 0.5.
        length: The length to start from, at most 500.
        epsilon: The ε to start from.
    """
    start = {"gamma": number("gamma", gamma, 0.5, 1), "length": count("length", number("length", length, 1, 500))}
    problem = alias.corridor(gamma, length, epsilon)
    ps = np.linspace(0, 1, 21)
    figure, ax = panels()
    returns = [exact_return(problem.mdp, problem.policy, p) for p in ps]
    curves(ax, ps, {"": returns}, xlabel="p, the probability of going on", ylabel="discounted return")
    alt = "The corridor's return as a function of p: a hill whose top the biased update misses."
    return Explorer(("alias.js",), start | {"epsilon": epsilon}, show(figure, alt))


def results_explorer(*studies: Study) -> Explorer:
    """Choose a task and arms of policy studies, and see single seeds, their mean and its 95% interval.

    Args:
        studies: Studies whose arms each have ``"returns"`` for at least 2 seeds.
    """
    tasks: dict[str, dict[str, dict[str, Array]]] = {}
    for study in studies:
        for arm, runs in study.arms.items():
            if "returns" not in runs or len(runs["returns"]) < 2:
                raise ValueError(
                    f"Each arm needs 'returns' for at least 2 seeds, but {arm!r} of {study.name!r} lacks them."
                )
            task = str(study.config[arm].get("task", study.name))
            group = task if len(studies) == 1 else f"{task} ({study.name})"
            tasks.setdefault(group, {})[arm.removeprefix(f"{task}: ")] = runs
    if not tasks:
        raise ValueError("results_explorer needs a study, such as results.load('corrections.npz').")
    measures = [key for key in MEASURES if all(key in runs for arms in tasks.values() for runs in arms.values())]

    def entry(name: str, runs: dict[str, Array]) -> dict[str, Any]:
        failed = int(np.sum(runs.get("status", "finished") != "finished"))
        drawn = [_curves(runs[key]) for key in measures]
        return {"name": name, "colour": colour_of(name, ""), "failed": failed, "measures": drawn}

    data = {
        "tasks": [{"name": task, "arms": [entry(*arm) for arm in arms.items()]} for task, arms in tasks.items()],
        "measures": [{"name": MEASURES[key]} for key in measures],
    }
    figure, ax = panels()
    task, arms = next(iter(tasks.items()))
    draw_runs(ax, {name: runs["returns"] for name, runs in list(arms.items())[:2]}, title=task)
    return Explorer(("results.js",), data, show(figure, "Mean learning curves, with their intervals."))


def _curves(returns: Array) -> dict[str, Any]:
    blocks = np.array_split(np.arange(returns.shape[1]), min(POINTS, returns.shape[1]))
    whole = filled(returns)
    finals = final_return(returns)
    runs = np.column_stack([whole[:, block].mean(1) for block in blocks])
    band = bootstrap(runs, resamples=1000)
    return {name: rounded(part) for name, part in vars(band).items()} | {
        "epochs": [block.mean() for block in blocks],
        "runs": rounded(runs, 3),
        "finals": rounded(finals),
        "final": rounded(list(vars(bootstrap(finals)).values())),
    }
