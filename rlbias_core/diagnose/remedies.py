"""The cures in ``Forecast.remedies``: changes that might stop a divergence. A look-ahead run ranks each."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import singledispatch

import numpy as np
import torch
from torch import Tensor, nn

from rlbias_core._torch.modes import with_gradients
from rlbias_core._torch.parameters import as_floats
from rlbias_core.diagnose.ahead import HORIZON
from rlbias_core.diagnose.forecasting import Forecast
from rlbias_core.value.data import Rows
from rlbias_core.value.update import TDUpdate, altered, penalty_of, read, schedule_of, target_pairs

SMALLER_GAMMA = 0.9  # times γ
SLOWER = 10
MIX = 0.8  # the residual gradient's share
LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
NORMALISERS = re.compile("(Batch|Group|Instance|Layer|RMS)(Norm|Renorm)")  # by name, since people write their own
IN_WORDS = {
    "layer_norm": "LayerNorm on each hidden layer",
    "residual_mix": f"{MIX:.0%} of the residual gradient mixed in",
    "squared_loss": "the squared loss",
    "smaller_gamma": f"the discount γ × {SMALLER_GAMMA}",
    "slower_target": "ten times the target-update period",
    "smaller_lr": "a tenth of the learning rate",
    "without_drivers": "a batch without the driving transitions",
}


def try_remedies(
    update: TDUpdate, risk: Forecast, overshoots: bool, check: Callable[[TDUpdate, float], Forecast]
) -> dict[str, float]:
    """Return the predicted peak of normalised |Q| with each change that this update can take, best first.

    Those that end the alarm come first, lowest peak first. But a longer target-update period comes last among them,
    since it also lowers the peak by merely delaying a divergence.

    Args:
        update: One whose alarm is on.
        risk: Its forecast.
        overshoots: Whether its steps do. Otherwise a lower learning rate would only delay a divergence.
        check: Forecasts an update as that one was, with its learning rates scaled.
    """
    runs = {}
    with ExitStack() as hooks:
        layers = _hidden_layers(update)
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(_normalise))
        if layers:
            runs["layer_norm"] = check(update, 1.0)
    changed = {"smaller_gamma": with_smaller_gamma(update), "slower_target": _with_longer_period(update)}
    if update.step is None:  # a user's step has its own loss and data
        changed["residual_mix"] = _with_residual_mix(update)
        changed |= {"squared_loss": _with_squared_loss(update), "without_drivers": _without(update, risk)}
    runs |= {name: check(each, 1.0) for name, each in changed.items() if each is not None}
    if overshoots:
        runs["smaller_lr"] = check(update, 1 / SLOWER)
    ranked = sorted(runs, key=lambda name: (runs[name].alarm, name == "slower_target", runs[name].score))
    return {name: runs[name].score for name in ranked}


@with_gradients
def _hidden_layers(update: TDUpdate) -> list[nn.Module]:
    """Return the model's layers that feed another, and the target network's like them; or none, if it normalises."""
    parts = list(update.model.modules())
    if any(NORMALISERS.search(type(part).__name__) for part in parts):
        return []
    outputs: dict[nn.Module, Tensor] = {}
    hidden: set[nn.Module] = set()

    def note(layer: nn.Module, arguments: tuple[Tensor], named: dict[str, Tensor], output: Tensor) -> None:
        given = (*arguments, *named.values())[0]
        if outputs and given.requires_grad:
            slopes = torch.autograd.grad(given.sum(), list(outputs.values()), retain_graph=True, allow_unused=True)
            hidden.update(earlier for earlier, slope in zip(outputs, slopes, strict=True) if slope is not None)
        if output.requires_grad and output.shape[1:].numel() > 1:  # a lone unit would be normalised to zero
            outputs[layer] = output

    few = update.take(np.zeros(2, int))
    with ExitStack() as hooks:
        for layer in (part for part in parts if isinstance(part, LAYERS)):
            hooks.enter_context(layer.register_forward_hook(note, with_kwargs=True))
        read(few, few.predictions)
    twins = list(update.lagged.modules()) if update.lagged is not None and target_pairs(update) else parts
    return list(hidden | {twin for part, twin in zip(parts, twins, strict=False) if part in hidden})


def _normalise(layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
    return nn.functional.layer_norm(output, output.shape[-1 if isinstance(layer, nn.Linear) else 1 :])


def _with_residual_mix(update: TDUpdate) -> TDUpdate | None:
    """Return the update with a share of the gradient through the target, if the model can give that target itself."""
    if update.lagged is not None and not target_pairs(update):
        return None

    def penalty(model: nn.Module, rows: Rows) -> Tensor:
        # A minibatch was drawn by the weights, so only the whole batch needs them.
        size = len(next(iter(rows.values())))
        weights = as_floats(model, update.data.shares if size == len(update) else np.full(size, 1 / size))
        part = altered(update, model=model, lagged=None, rows=rows, weights=weights)
        predictions, targets = part.sides("residual")
        return MIX * (weights * update.loss(predictions.detach() - targets)).sum() + penalty_of(part)

    return altered(update, penalty=penalty)


@singledispatch
def with_smaller_gamma(update: TDUpdate) -> TDUpdate | None:
    """Return the update with its ``discounts`` scaled down, if it has them and they reach its steps."""
    columns = update.data.columns
    if update.step is not None or "discounts" not in columns:
        return None
    scaled = columns | {"discounts": SMALLER_GAMMA * columns["discounts"]}
    return altered(update, data=replace(update.data, columns=scaled))


def _with_longer_period(update: TDUpdate) -> TDUpdate | None:
    """Return the update with ten times the period, or a tenth of τ, if its target network moves within the horizon."""
    schedule = schedule_of(update)
    if schedule is None or schedule[0] / schedule[1] > HORIZON:
        return None
    period, share = schedule
    return altered(update, tau=share / SLOWER) if share < 1 else altered(update, refresh_every=SLOWER * period)


def _with_squared_loss(update: TDUpdate) -> TDUpdate | None:
    """Return the update with the square that matches its loss near zero, if that loss clips large errors."""
    small, large = update.loss(as_floats(update.model, np.array([0.01, 100.0]))).tolist()
    return altered(update, loss=lambda errors: small / 0.01**2 * errors.square()) if large < 0.5e8 * small else None


def _without(update: TDUpdate, risk: Forecast) -> TDUpdate | None:
    """Return the update without the drivers, if the forecast saw every transition, so that it found them all."""
    weights = update.data.shares.copy()
    if len(risk.rows) < np.count_nonzero(weights) or not 0 < len(risk.drivers) < len(risk.rows):
        return None
    weights[risk.drivers] = 0
    return altered(update, data=update.data.weighted(weights))
