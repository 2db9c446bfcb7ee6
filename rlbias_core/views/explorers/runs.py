"""Explorers of training runs, and of what they converge to."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from rlbias_core._checks import Array, count, number
from rlbias_core._drawing.notebook import show
from rlbias_core._drawing.style import (
    GREEN,
    GREY,
    PURPLE,
    RESERVED,
    UPDATE,
    UPDATE_NAME,
    colour_of,
    curves,
    legend,
    literal,
    panels,
)
from rlbias_core.policy import exact_return, filled, final_return
from rlbias_core.problems import alias, forager
from rlbias_core.problems.control import return_bounds
from rlbias_core.problems.zoo import Fates
from rlbias_core.results import Study
from rlbias_core.statistics import bootstrap
from rlbias_core.value import History
from rlbias_core.views.diagrams import state_names
from rlbias_core.views.explorers.page import Explorer, rounded
from rlbias_core.views.forecasts import zoo_figure
from rlbias_core.views.learning import draw_runs
from rlbias_core.views.ppo import COUNTING, RETURNS, ppo_dial
from rlbias_core.views.switches import ACTION_COLOURS, action_names, switch_run, watched_number

FRAMES = 500  # steps that the switch explorer keeps
MAX_STATES = 50
POINTS = 60  # blocks of epochs in a learning curve
SINGLE_SEEDS = 20  # of each arm, whose own curves the page holds
MEASURES = {"returns": "return", "discounted_returns": "discounted return"}
ARM_OF = {"biased": "plain", "unbiased": "γᵗ-weighted"}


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
    watched = history.watched_steps.tolist() if len(history.watched_steps) <= FRAMES else []
    marks = np.searchsorted(history.steps, [*history.switches, *watched, peak, history.steps[-1]])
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
    """Move γ, ε and the corridor's length, and see the fixed points of the biased and unbiased updates.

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
    for name, discount in (("unbiased", 1), ("biased", gamma**length)):
        fixed_point = max(discount * (1 + epsilon) / (1 + discount), epsilon)
        ax.axvline(fixed_point, color=RESERVED[name], label=f"the {name} fixed point")
    curves(ax, ps, {"": returns}, xlabel="p, the probability of going on", ylabel="discounted return")
    alt = "The corridor's return as a function of p: the biased update misses its maximum."
    return Explorer(("alias.js",), start | {"epsilon": epsilon}, show(figure, alt))


def results_explorer(*studies: Study, presets: Mapping[str, Sequence[str]] | None = None) -> Explorer:
    """Compare arms of policy studies: the mean over all seeds, its 95% confidence interval, and 20 single seeds.

    Args:
        studies: Studies whose arms each have ``"returns"`` for at least 2 seeds.
        presets: The comparisons in the menu, from a name to its arms, as the studies name them. The first is shown
            at the start, and the list of all arms is folded away. By default, the first two arms of each task.
    """
    arms = [(study, name) for study in studies for name in study.arms]
    if not arms:
        raise ValueError("results_explorer needs a study, such as results.load('corrections.npz').")
    for study, name in arms:
        if len(study[name].get("returns", ())) < 2:
            raise ValueError(
                f"Each arm needs 'returns' for at least 2 seeds, but {name!r} of {study.name!r} lacks them."
            )
    measures = [key for key in MEASURES if all(key in study[name] for study, name in arms)]
    entries = [_arm(study, name, measures, name_study=len(studies) > 1) for study, name in arms]
    if presets is None:
        tasks = [entry["task"] for entry in entries]
        places = {task: [i for i, other in enumerate(tasks) if other == task][:2] for task in tasks}
    else:
        places = _places(presets, [name for _, name in arms])
    data = {
        "arms": entries,
        "presets": [{"name": str(title), "arms": chosen} for title, chosen in places.items()],
        "folded": presets is not None,
        "measures": [{"name": MEASURES[key]} for key in measures],
    }
    title, chosen = next(iter(places.items()))
    first = [arms[i] for i in chosen]
    returns = {f"{name} ({len(study[name]['returns'])} seeds)": study[name]["returns"] for study, name in first}
    lows, highs = zip(*(return_bounds(study.config[name]) for study, name in first), strict=True)
    figure, ax = panels()
    draw_runs(ax, returns, (min(lows), max(highs)), title=literal(str(title)))
    legend(ax, loc="upper center", bbox_to_anchor=(0.5, -0.18), frameon=False)
    return Explorer(("results.js",), data, show(figure, "Mean learning curves, with their confidence intervals."))


def _places(presets: Mapping[str, Sequence[str]], names: list[str]) -> dict[str, list[int]]:
    """Return each preset's arms as places in ``names``."""
    if not isinstance(presets, Mapping) or not presets:
        raise ValueError("presets must be a dictionary from a name to a list of arms, with at least one entry.")
    for title, arms in presets.items():
        if isinstance(arms, str) or not len(arms):
            raise ValueError(f"The preset {title!r} must be a list of at least one arm, but is {arms!r}.")
        for arm in arms:
            if arm not in names:
                raise ValueError(f"The preset {title!r} names {arm!r}, which is not one of the arms {names}.")
            if names.count(arm) > 1:
                raise ValueError(f"The preset {title!r} names {arm!r}, which is an arm of more than one study.")
    return {title: [names.index(arm) for arm in dict.fromkeys(arms)] for title, arms in presets.items()}


def _arm(study: Study, name: str, measures: list[str], *, name_study: bool) -> dict[str, Any]:
    runs = study[name]
    settings = study.config[name]
    task = str(settings.get("task", study.name))
    discounts = {"returns": 1, "discounted_returns": settings.get("gamma", 1)}
    label = name.removeprefix(f"{task}: ")
    return {
        "name": label,
        "task": f"{task} ({study.name})" if name_study else task,
        "colour": colour_of(label, ""),
        "seeds": len(runs["returns"]),
        "failed": int(np.sum(runs["status"] != "finished")) if "status" in runs else None,
        "measures": [_curves(runs[key], return_bounds(settings, discounts[key])) for key in measures],
    }


def _curves(returns: Array, bounds: tuple[float, float]) -> dict[str, Any]:
    blocks = np.array_split(np.arange(returns.shape[1]), min(POINTS, returns.shape[1]))
    whole = filled(returns)
    finals = final_return(returns)
    runs = np.column_stack([whole[:, block].mean(1) for block in blocks])
    band = bootstrap(runs, bounds=bounds, resamples=1000)
    return {name: rounded(part) for name, part in vars(band).items()} | {
        "epochs": rounded([block.mean() for block in blocks], 8),
        "runs": rounded(runs[:SINGLE_SEEDS], 3),
        "finals": rounded(finals),
        "final": rounded(list(vars(bootstrap(finals, bounds=bounds)).values()), 8),
    }


def dial_explorer(study: Study) -> Explorer:
    """Turn the forager's blur, and see what PPO learns with and without γᵗ, and its return.

    Args:
        study: The results of ``rlbias reproduce ppo-dial``.
    """
    blurs = np.unique([settings["blur"] for settings in study.config.values()])
    updates = []
    for update, name in ARM_OF.items():
        arms = [study[f"blur {blur:g} {name}"] for blur in blurs]
        updates.append(
            {
                "name": name,
                "update": update,
                "meadow": rounded([runs["meadow"].mean(0).round(3) for runs in arms]),
                "thresholds": rounded([forager.Forager(blur).threshold(COUNTING[update]) for blur in blurs]),
                "returns": {measure: rounded([runs[measure].mean() for runs in arms]) for measure in RETURNS},
            }
        )
    first = next(iter(study.arms))
    data = {
        "blurs": blurs,
        "readings": rounded(np.linspace(*study.config[first]["readings"])),
        "updates": updates,
        "seeds": len(study.seeds[first]),
    }
    still = show(ppo_dial(study), "As the blur grows, plain PPO falls behind the weighted one in discounted return.")
    return Explorer(("dial.js",), data, still)


def zoo_explorer(fates: Fates, threshold: float) -> Explorer:
    """Pick a measure, move its threshold, and see its true- and false-positive rates, and any one agent's run.

    Args:
        fates: The study.
        threshold: The forecast's. Each rival's is fitted by ``Fates.threshold``.
    """
    columns = {name: fates[name] for name in fates.study[next(iter(fates.study.arms))]}
    outcome = np.select([fates.healthy, fates.diverged], [0, 2], 1)
    measures = fates.measures
    held_out = fates.held_out
    agents = [
        {
            "measures": [rounded(np.nan_to_num(each[i], posinf=1e30), 4) for each in measures.values()],
            "outcome": int(outcome[i]),
            "heldOut": bool(held_out[i]),
            "sizes": rounded(columns["sizes"][i][np.isfinite(columns["sizes"][i])], 3),
            "recipe": _in_words({name: column[i] for name, column in columns.items()}),
        }
        for i in np.flatnonzero(fates.in_range)
    ]
    data = {
        "agents": agents,
        "measures": [
            {"name": name, "threshold": threshold if name == "forecast" else fates.threshold(name)} for name in measures
        ],
        "every": fates.schedule["every"],
        "steps": int(fates.steps[-1]),
        "look": fates.schedule["headline"],
        "colours": [GREEN, GREY, PURPLE],
    }
    still = show(zoo_figure(fates, threshold), "ROC curves of the forecast and its rivals, and the time left.")
    return Explorer(("zoo.js",), data, still)


def _in_words(recipe: dict) -> str:
    kinds = ["twin critics", "critic"] if recipe["critic"] else ["double DQN", "DQN"]
    parts = [
        f"{recipe['task']} {kinds[0] if recipe['double'] else kinds[1]}",
        f"{recipe['data']} data",
        f"width {recipe['width']}" + (" with LayerNorm" if recipe["layer_norm"] else ""),
        f"γ = {recipe['gamma']:g}",
        f"rewards × {recipe['reward_scale']:g}",
        "Huber loss" if recipe["huber"] else "squared loss",
    ]
    if recipe["tau"] < 1:
        parts.append(f"Polyak averaging at {recipe['tau']:g}")
    elif recipe["period"] > 1:
        parts.append(f"target-update period {recipe['period']}")
    else:
        parts.append("no target network")
    if recipe["n_steps"] > 1:
        parts.append(f"{recipe['n_steps']}-step returns")
    return ", ".join(parts)
