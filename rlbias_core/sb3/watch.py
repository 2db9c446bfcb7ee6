"""A callback that forecasts divergence while a model learns."""

import math
import warnings
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from rlbias_core._checks import count
from rlbias_core.diagnose import Forecast, forecast
from rlbias_core.diagnose.forecasting import FORECAST_ROWS
from rlbias_core.sb3.updates import algorithm_of, update_in_training

FIRST_CHECK = 200  # gradient steps
SHARE_OF_TIME = 0.03
CHECK_STEPS = 450  # what a check costs, in gradient steps, until one has been timed
FREE = 2.0  # seconds: any run can spare a first check that is this short


@dataclass
class _Budget:
    """The seconds that a run has spent on training, over so many timesteps, and on each check."""

    first_update: int
    training: float = 0.0
    timesteps: int = 0
    checks: list[float] = field(default_factory=list)
    has_warned: bool = False

    def allows(self, model: Any) -> bool:
        """Whether the checks so far are within the budget, and the whole run's budget allows another."""
        spent = sum(self.checks)
        if spent > SHARE_OF_TIME * self.training:
            return False
        cost = self.checks[-1] if self.checks else CHECK_STEPS * self.training / (model._n_updates - self.first_update)
        whole_run = self.training * (1 + (model._total_timesteps - model.num_timesteps) / self.timesteps)
        if spent + cost <= SHARE_OF_TIME * whole_run or (cost < FREE and not self.checks):
            return True
        if not (self.checks or self.has_warned):
            self.has_warned = True
            warnings.warn(
                f"Watch makes no forecast yet: one would take about {cost:.0f} s, which is over {SHARE_OF_TIME:.0%} of "
                "this run. To check anyway, pass every=3000.",
                stacklevel=1,
            )
        return False


class Watch(BaseCallback):
    """Forecast divergence while a model learns, and record the figures in its logger, under ``rlbias/``.

    The first check comes after 200 gradient steps of this run, once the buffer holds ``learning_starts`` transitions.
    A check changes nothing in the run, and never stops it: a model that ``forecast`` refuses gets a warning.

    By default the checks take up to 3% of the run's time, the first included. One costs about 400 gradient steps, so
    they come up to 13,000 steps apart. A run that is too short to afford one still gets it if it takes under two
    seconds, and otherwise gets a warning.

    Args:
        every: Gradient steps between checks, whatever they cost. With 3,000 or fewer, their horizons cover the run.

    Attributes:
        forecasts: Each check's ``Forecast``, by the number of steps taken in the environment. A new run starts afresh.

    Example:
        >>> from stable_baselines3 import DQN
        >>> watch = Watch(every=1000)
        >>> model = DQN("MlpPolicy", "CartPole-v1", train_freq=1, device="cpu").learn(310, callback=watch)
        >>> list(watch.forecasts)
        [301]
    """

    def __init__(self, every: int | None = None) -> None:
        super().__init__()
        self.every = None if every is None else count("every", every)
        self.forecasts: dict[int, Forecast] = {}
        self._watched: object = None
        self._next_update = 0.0
        self._budget = _Budget(0)
        self._last_call = 0.0

    def _init_callback(self) -> None:
        model: Any = self.model
        algorithm_of(model)
        if model.num_timesteps == 0 or model is not self._watched:  # a new run, and not more of the last
            self.forecasts = {}
            self._watched = model
            self._next_update = model._n_updates + min(FIRST_CHECK, self.every or FIRST_CHECK)
            self._budget = _Budget(model._n_updates)
        self._last_call = perf_counter()

    def _on_step(self) -> bool:
        model: Any = self.model
        if model._n_updates > self._budget.first_update:  # steps before learning starts would flatter its pace
            self._budget.training += perf_counter() - self._last_call
            self._budget.timesteps += model.n_envs
        if model._n_updates >= self._next_update and self._has_data() and (self.every or self._budget.allows(model)):
            self._check()
        self._last_call = perf_counter()
        return True

    def _has_data(self) -> bool:
        """A model that was loaded without its buffer trains from its first new transition."""
        model: Any = self.model
        buffer = model.replay_buffer
        return buffer.full or buffer.size() * buffer.n_envs >= max(model.learning_starts, model.batch_size)

    def _check(self) -> None:
        start = perf_counter()
        try:
            self.forecasts[self.num_timesteps] = risk = forecast(update_in_training(self.model, FORECAST_ROWS))
        except ValueError as error:
            warnings.warn(f"Watch cannot forecast this model, and will not check again: {error}", stacklevel=1)
            self._next_update = math.inf
            return
        for name, figure in risk.as_dict().items():
            self.logger.record(f"rlbias/{name}", figure)
        self._budget.checks.append(perf_counter() - start)
        self._next_update = self.model._n_updates + (self.every or FIRST_CHECK)
