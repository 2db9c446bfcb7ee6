"""The protocols that ask which solutions the semi-gradient rejects, over many random problems."""

from typing import Any

import numpy as np

from rlbias_core._torch import Device
from rlbias_core.experiments.protocol import Protocol, Settings, settings_of
from rlbias_core.problems import survey, switching
from rlbias_core.value import Phase, stability, train_q

FEATURES = (1, 2, 4, 8, 32)
COVERAGES = {
    "half the states, one action": {"both": 0, "single": 4},
    "half the states, both actions": {"both": 4, "single": 0},
    "every state, one action": {"both": 0, "single": 8},
    "every state, both actions": {"both": 8, "single": 0},
}
# Problems with as many rows as parameters, like the paper's. Then every solution has zero loss.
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
    summary="Every solution of 58,000 random linear problems: which are stable, and which are right",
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
