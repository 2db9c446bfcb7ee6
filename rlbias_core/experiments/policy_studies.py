"""The protocols of Part II. An arm's settings are its task and its ``PolicyConfig``."""

import warnings
from dataclasses import asdict
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from torch import nn

from rlbias_core import views
from rlbias_core._torch import Device, flatten, trainable
from rlbias_core.experiments.protocol import Protocol, Settings, settings_of
from rlbias_core.policy import WEIGHTINGS, Episodes, PolicyConfig, bias_spread, train_policy
from rlbias_core.problems import control
from rlbias_core.results import Study

RECORDED = (
    "epochs",
    "episodes",
    "max_steps",
    "lr",
    "lr_decay",
    "decay_every",
    "gamma",
    "weighting",
    "optimizer",
    "momentum",
    "kl",
    "reverse_kl",
    "standardize",
)


def _train(settings: Settings, seed: int, device: Device) -> dict[str, Any]:
    config = PolicyConfig(**{key: value for key, value in settings.items() if key not in ("task", "probe", "keep")})
    spreads: dict[str, Any] = {}

    def probe(epoch: int, policy: nn.Module, episodes: Episodes) -> None:
        for name, distance in asdict(bias_spread(policy, episodes, config, epoch, kl=control.KL, seed=seed)).items():
            spreads.setdefault(name, np.full(config.epochs, np.nan))[epoch] = distance

    watch = probe if settings.get("probe") else None
    run = train_policy(settings["task"], config, seed, watch=watch, device=device, progress=False)
    curves = {name: getattr(run, name) for name in ("returns", "discounted_returns", "step_sizes")} | spreads
    with np.errstate(over="ignore"):
        measures = {name: curve.astype(np.float32) for name, curve in curves.items()}
    if settings.get("keep"):
        measures["theta"] = flatten(trainable(run.policy)).cpu().numpy()
    return measures | {"status": run.status}


def _draw_tasks(study: Study) -> dict[str, Figure]:
    figures = {"figure6": views.five_tasks(study)}
    try:
        figures["strips"] = views.strips(study)
    except Exception as error:  # each OpenGL back end fails in its own way
        warnings.warn(f"The strips were not drawn ({error}). Without a display, set MUJOCO_GL=egl.", stacklevel=2)
    return figures


def _arm(task: str = control.PENDULUM, **changes: Any) -> Settings:
    return {"task": task} | settings_of(control.config(task, **changes), RECORDED)


def _remedies(kl: float) -> dict[str, Settings]:
    return {
        "SGD": {},
        "half rate": {"lr": control.config().lr / 2},
        "KL": {"kl": kl},
        "RMSProp": {"optimizer": "rmsprop"},
        "RMSProp + KL": {"optimizer": "rmsprop", "kl": kl},
    }


_REMEDIES: dict[str, Settings] = _remedies(control.KL) | {
    "reverse KL": {"reverse_kl": control.KL},
    "Adam": {"optimizer": "adam"},
    "momentum": {"optimizer": "momentum"},
    "momentum at a tenth of the rate": {"optimizer": "momentum", "lr": control.config().lr / 10},
}
_ARMS = {
    f"{bias}, {remedy}": _arm(weighting=weighting, **changes)
    for remedy, changes in _REMEDIES.items()
    for bias, weighting in WEIGHTINGS.items()
} | {f"{weighting}, SGD": _arm(weighting=weighting) for weighting in ("matched", "rescaled", "sampled", "learned")}
CORRECTIONS = Protocol(
    name="corrections",
    run=_train,
    arms=_ARMS,
    seeds={arm: range(100 if arm.endswith(", SGD") and arm != "learned, SGD" else 20) for arm in _ARMS},
    draw=lambda study: {"figure5": views.corrections(study), "controls": views.controls(study)},
    summary="The three corrections on 20 seeds, and step-matched controls on 100 (Pan et al., Figure 5)",
    cost="70 minutes",
)
OFF_POLICY = Protocol(
    name="off-policy",
    run=_train,
    arms={remedy: _arm(weighting="perturbed", **changes) for remedy, changes in _remedies(0.5).items()},
    seeds=range(5),
    draw=lambda study: {"figure7": views.off_policy(study)},
    summary="The corrections when states are sampled off-policy (Pan et al., Figure 7)",
    cost="3 minutes",
)
TASKS = Protocol(
    name="tasks",
    run=_train,
    arms={
        f"{task}: {bias}, {remedy}": _arm(task, weighting=weighting, **_REMEDIES[remedy])
        | {"probe": (bias, remedy) == ("unbiased", "SGD"), "keep": (bias, remedy) == ("biased", "RMSProp + KL")}
        for task in control.TASKS
        for remedy in ("SGD", "RMSProp + KL")
        for bias, weighting in WEIGHTINGS.items()
    },
    seeds=range(5),
    draw=_draw_tasks,
    summary="Performance and bias spread on five MuJoCo tasks (Pan et al., Figures 4 and 6)",
    cost="20 minutes",
)
