"""Intervals for comparisons between runs. Arrays have one row for each run."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binomtest

from rlbias_core._checks import Array, as_array, count, number

__all__ = ["Interval", "bootstrap", "proportion"]


@dataclass(frozen=True)
class Interval:
    """An estimate with its interval. It prints as "1.2 (0.8 to 1.5)".

    Attributes:
        mean: The estimate.
        low: The interval's lower end.
        high: Its upper end.
    """

    mean: Array
    low: Array
    high: Array

    def __format__(self, spec: str) -> str:
        if np.ndim(self.mean):
            return repr(self)
        mean, low, high = (format(float(x), spec if spec else ".3g") for x in (self.mean, self.low, self.high))
        return f"{mean} ({low} to {high})"

    def __str__(self) -> str:
        return format(self)


def bootstrap(runs: ArrayLike, *, level: float = 0.95, resamples: int = 4000, seed: int = 0) -> Interval:
    """Return the mean over runs, with a percentile interval from resampling them.

    To compare arms that share their seeds, pass the differences. With fewer than about ten runs the
    interval is too narrow.

    Args:
        runs: One row for each of at least 2 runs.
        level: The share of resampled means that the interval holds.
        resamples: How many to draw.
        seed: For the resampling.
    """
    values = as_array("runs", runs)
    level = number("level", level, 0, 1)
    if values.ndim == 0 or len(values) < 2:
        raise ValueError(f"runs must have a row for each of at least 2 runs, but has shape {values.shape}.")
    n = len(values)
    rng = np.random.default_rng(count("seed", seed, 0))
    shares = rng.multinomial(n, np.full(n, 1 / n), count("resamples", resamples)) / n
    means = np.tensordot(shares, values, 1)
    low, high = np.quantile(means, [0.5 - level / 2, 0.5 + level / 2], 0)
    return Interval(values.mean(0), low, high)


def proportion(events: ArrayLike, *, level: float = 0.95) -> Interval:
    """Return the share of runs that are true, with Wilson's interval, which has width even at 0 and 1.

    Args:
        events: True or False for each run.
        level: The interval's confidence.

    Example:
        >>> f"{proportion([False] * 20):.0%}"
        '0% (0% to 16%)'
    """
    happened = as_array("events", events)
    if happened.ndim != 1 or not happened.size or not np.isin(happened, (0, 1)).all():
        raise ValueError("events must be a list that holds True or False for each of at least 1 run.")
    low, high = binomtest(int(happened.sum()), len(happened)).proportion_ci(number("level", level, 0, 1), "wilson")
    return Interval(*np.array([happened.mean(), low, high]))
