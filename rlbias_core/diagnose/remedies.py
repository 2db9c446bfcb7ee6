"""Changes to an update that might keep its values in range. Each is run ahead, and only then offered."""

from collections.abc import Callable
from dataclasses import replace
from functools import singledispatch

import numpy as np

from rlbias_core._torch.parameters import as_floats
from rlbias_core.diagnose.ahead import SEGMENT, SEGMENTS, SPEED
from rlbias_core.diagnose.forecasting import Forecast
from rlbias_core.value.update import TDUpdate, altered, schedule_of

SMALLER_GAMMA = 0.9  # times γ
SLOWER = 10
IN_WORDS = {
    "squared_loss": "the squared loss",
    "smaller_gamma": f"γ × {SMALLER_GAMMA}",
    "slower_target": "ten times the target's lag",
    "smaller_lr": "a tenth of the learning rate",
    "without_drivers": "those transitions left out",
}


def try_remedies(
    update: TDUpdate, risk: Forecast, overshoots: bool, look: Callable[[TDUpdate, float], Forecast]
) -> dict[str, float]:
    """Return the score with each change that this update can take.

    Args:
        update: One whose alarm is on.
        risk: Its forecast.
        overshoots: Whether its steps do. Otherwise a smaller rate would only put a divergence off.
        look: Forecasts an update as that one was, with its learning rates scaled.
    """
    changed = {"smaller_gamma": with_smaller_gamma(update), "slower_target": _with_slower_target(update)}
    if update.step is None:  # a user's step has its own loss and data
        changed = {"squared_loss": _with_squared_loss(update), **changed, "without_drivers": _without(update, risk)}
    scores = {name: look(each, 1.0).score for name, each in changed.items() if each is not None}
    return scores | {"smaller_lr": look(update, 1 / SLOWER).score} if overshoots else scores


@singledispatch
def with_smaller_gamma(update: TDUpdate) -> TDUpdate | None:
    """Return the update with its ``discounts`` scaled down, if it has them and they reach its steps."""
    columns = update.data.columns
    if update.step is not None or "discounts" not in columns:
        return None
    scaled = columns | {"discounts": SMALLER_GAMMA * columns["discounts"]}
    return altered(update, data=replace(update.data, columns=scaled))


def _with_slower_target(update: TDUpdate) -> TDUpdate | None:
    """Return the update with ten times the lag, if its target network moves within the horizon at all."""
    schedule = schedule_of(update)
    if schedule is None or schedule[0] / schedule[1] > SEGMENTS * SEGMENT * SPEED:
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
