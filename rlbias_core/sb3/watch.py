"""A callback that forecasts divergence while a model learns."""

import math
import warnings
from time import perf_counter
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from rlbias_core._checks import count
from rlbias_core.diagnose import Forecast, forecast
from rlbias_core.diagnose.forecasting import FORECAST_ROWS
from rlbias_core.sb3.updates import algorithm_of, update_in_training

FIRST_LOOK = 200  # gradient steps
SHARE_OF_TIME = 0.03
LOOK_STEPS = 450  # what a look costs, in gradient steps, until one has been timed
FREE = 2.0  # seconds: any run can spare a first look that is this short


class Watch(BaseCallback):
    """Forecast divergence while a model learns, and record the figures in its logger, under ``rlbias/``.

    The first look comes after 200 gradient steps of this run, once the buffer holds ``learning_starts`` transitions.
    Looking changes nothing in the run, and never stops it: a model that ``forecast`` refuses gets a warning.

    By default the looks take at most 3% of the run. A look costs about 400 gradient steps, so they come up to 13,000
    steps apart, and none is made unless the rest of the run is that long. The exception is a first look of under two
    seconds. A run that is too short for any gets a warning.

    Args:
        every: Gradient steps between looks, whatever they cost. With 3,000 or fewer, the horizons leave no gap.

    Attributes:
        forecasts: Each look's ``Forecast``, by the number of steps taken in the environment. A new run starts afresh.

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
        self._next_time = 0.0
        self._look_seconds = 0.0
        self._mark = (0.0, 0, 0)  # the time, and both counts of steps, since which the model has only trained

    def _init_callback(self) -> None:
        model: Any = self.model
        algorithm_of(model)
        if model.num_timesteps == 0 or model is not self._watched:  # a new run, and not more of the last
            self.forecasts = {}
            self._watched = model
            self._next_update = model._n_updates + min(FIRST_LOOK, self.every or FIRST_LOOK)
            self._next_time = 0.0
        self._set_mark()

    def _on_step(self) -> bool:
        model: Any = self.model
        if model._n_updates == self._mark[2]:  # steps taken before learning starts would flatter its pace
            self._set_mark()
        elif model._n_updates >= self._next_update and self._has_data() and (self.every or self._can_afford()):
            self._look()
        return True

    def _set_mark(self) -> None:
        self._mark = perf_counter(), self.model.num_timesteps, self.model._n_updates

    def _has_data(self) -> bool:
        """A model that was loaded without its buffer trains from its first new transition."""
        model: Any = self.model
        buffer = model.replay_buffer
        return buffer.full or buffer.size() * buffer.n_envs >= max(model.learning_starts, model.batch_size)

    def _can_afford(self) -> bool:
        """Whether the last look has been paid for, and the rest of the run would pay for another."""
        now = perf_counter()
        if now < self._next_time:
            return False
        model: Any = self.model
        since, timesteps, updates = self._mark
        remaining = (
            (now - since) / max(model.num_timesteps - timesteps, 1) * (model._total_timesteps - model.num_timesteps)
        )
        cost = self._look_seconds if self.forecasts else LOOK_STEPS * (now - since) / (model._n_updates - updates)
        if cost <= SHARE_OF_TIME * remaining or (cost < FREE and not self.forecasts):
            return True
        if not self.forecasts:
            warnings.warn(
                f"Watch makes no forecast yet: one would take about {cost:.0f} s, which is over {SHARE_OF_TIME:.0%} of "
                "the rest of this run. To look anyway, pass every=3000.",
                stacklevel=1,
            )
        self._next_time = now + remaining + FREE
        return False

    def _look(self) -> None:
        start = perf_counter()
        try:
            self.forecasts[self.num_timesteps] = risk = forecast(update_in_training(self.model, FORECAST_ROWS))
        except ValueError as error:
            warnings.warn(f"Watch cannot forecast this model, and will not look again: {error}", stacklevel=1)
            self._next_update = math.inf
            return
        for name, figure in risk.as_dict().items():
            self.logger.record(f"rlbias/{name}", figure)
        self._look_seconds = perf_counter() - start
        self._next_update = self.model._n_updates + (self.every or FIRST_LOOK)
        self._next_time = perf_counter() + self._look_seconds / SHARE_OF_TIME
        self._set_mark()
