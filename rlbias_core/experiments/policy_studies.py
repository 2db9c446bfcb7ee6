"""The protocols of Part II. An arm's settings are its task and its ``PolicyConfig``."""

import warnings
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import scipy
from matplotlib.figure import Figure
from torch import nn

from rlbias_core import views
from rlbias_core._checks import Array
from rlbias_core._torch.devices import Device
from rlbias_core._torch.parameters import flatten, trainable
from rlbias_core.experiments.protocol import Protocol, Settings, settings_of
from rlbias_core.policy import Episodes, PolicyConfig, bias_spread, train_policy
from rlbias_core.policy.estimator import WEIGHTINGS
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


def _config(settings: Settings) -> PolicyConfig:
    return PolicyConfig(
        **{field.name: settings[field.name] for field in fields(PolicyConfig) if field.name in settings}
    )


def _theta(policy: nn.Module) -> Array:
    return flatten(trainable(policy)).cpu().numpy()


def _train(settings: Settings, seed: int, device: Device) -> dict[str, Any]:
    config = _config(settings)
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
        measures["theta"] = _theta(run.policy)
    return measures | {"status": run.status}


def _train_in_stages(settings: Settings, seed: int, device: Device) -> dict[str, Any]:
    """Keep the policy when its return, over five epochs, first reaches each stage; failing that, at its best."""
    config = _config(settings)
    run = train_policy(settings["task"], config, seed, checkpoints=range(config.epochs), device=device, progress=False)
    smooth = scipy.ndimage.uniform_filter1d(run.returns, 5)
    epochs = [int(np.argmax(smooth >= min(stage, smooth.max()))) for stage in settings["stages"]]
    return {
        "returns": run.returns.astype(np.float32),
        "step_sizes": run.step_sizes.astype(np.float32),
        "theta": np.array([_theta(run.checkpoints[epoch]) for epoch in epochs], dtype=np.float32),
        "reached": smooth.max() >= np.array(settings["stages"]),
    }


def _draw_tasks(study: Study) -> dict[str, Figure]:
    figures = {
        "figure6": views.five_tasks(study),
        "distances": views.five_tasks(study, "distances"),
        "contrast": views.five_tasks(study, "dis%"),
    }
    try:
        figures["strips"] = views.strips(study)
    except Exception as error:  # each OpenGL back end fails in its own way
        warnings.warn(f"The strips were not drawn ({error}). Without a display, set MUJOCO_GL=egl.", stacklevel=2)
    return figures


def _arm(task: str = control.PENDULUM, **changes: Any) -> Settings:
    settings = {"task": task} | settings_of(control.config(task, **changes), RECORDED)
    if settings["weighting"] not in ("uniform", "matched"):
        settings["baseline"] = "weighted"  # so that no sweep takes up runs that were centred by the plain mean
    return settings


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
# With 80% power at the 5% level, n paired seeds resolve a difference of about 2.8 s / √n, where s is its standard
# deviation over seeds. Between the pendulum's SGD arms s is near 100, so 400 seeds resolve 14, of a best return of 200.
_SEEDS = dict.fromkeys(("biased, SGD", "unbiased, SGD", "matched, SGD", "sampled, SGD"), 400) | {"rescaled, SGD": 100}
CORRECTIONS = Protocol(
    name="corrections",
    run=_train,
    arms=_ARMS,
    seeds={arm: range(_SEEDS.get(arm, 20)) for arm in _ARMS},
    draw=lambda study: {"figure5": views.corrections(study), "controls": views.controls(study)},
    summary="The three remedies on 20 seeds, and matched controls on 400 (Pan et al., Figure 5)",
    cost="4 hours",
)
# The measure of state aliasing was designed on seeds 0 to 7, so these are others. There its logarithm was 0.8 s
# higher at the first stage than before training, which 20 seeds resolve.
FEATURES = Protocol(
    name="features",
    run=_train_in_stages,
    arms={"stages": _arm(epochs=100, **_REMEDIES["RMSProp + KL"]) | {"stages": [0, 20, 50, 100, 190]}},
    seeds=range(10, 30),
    summary="The pendulum's policy at five stages of training, on 20 seeds (Pan et al., Figures 2 and 9)",
    cost="2 minutes",
)
# On five seeds, as in Pan et al., the smallest gain, that of half the rate, was over s. Twenty resolve 0.63 s.
OFF_POLICY = Protocol(
    name="off-policy",
    run=_train,
    arms={remedy: _arm(weighting="perturbed", **changes) for remedy, changes in _remedies(0.5).items()},
    seeds=range(20),
    draw=lambda study: {"figure7": views.off_policy(study)},
    summary="The remedies when states are sampled off-policy, on 20 seeds (Pan et al., Figure 7)",
    cost="15 minutes",
)
# The seeds come from a pilot of five. There the remedy gained 0.68 s or more on four tasks, which 20 seeds resolve.
# Reacher, where Pan et al. find the bias harmful, has 40, which resolve 0.44 s, and gets the control too.
_TASK_ARMS = {
    f"{task}: {bias}, {remedy}": _arm(task, weighting=weighting, **_REMEDIES[remedy])
    | {"probe": (bias, remedy) == ("unbiased", "SGD"), "keep": (bias, remedy) == ("biased", "RMSProp + KL")}
    for task in control.TASKS
    for remedy in ("SGD", "RMSProp + KL")
    for bias, weighting in WEIGHTINGS.items()
} | {"Reacher-v5: matched, SGD": _arm("Reacher-v5", weighting="matched")}
TASKS = Protocol(
    name="tasks",
    run=_train,
    arms=_TASK_ARMS,
    seeds={arm: range(40 if arm.startswith("Reacher") else 20) for arm in _TASK_ARMS},
    draw=_draw_tasks,
    summary="Performance and bias spread on five MuJoCo tasks (Pan et al., Figures 4 and 6)",
    cost="2 hours",
)
