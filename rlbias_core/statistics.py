"""Intervals for comparisons between runs. Arrays have one row for each run."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binomtest, norm
from scipy.stats import t as student

from rlbias_core._checks import Array, as_array, count, number

__all__ = ["Interval", "bootstrap", "proportion"]

MAX_RESAMPLES = 10_000_000
BLOCK_SIZE = 2**21  # how many numbers the resampling works on at once, which bounds its memory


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
    """Return the mean over runs, with the smallest interval that holds both Student's and a bootstrap interval.

    For n runs with standard deviation s, Student's interval is mean ± t s / √n, where t is a quantile of his
    distribution with n − 1 degrees of freedom. It is exact for normal data. The bootstrap interval follows a skew
    in the data. It holds the resampled means, less a share Φ(−t √(n / (n − 1))) at each end, where Φ is the normal
    distribution function. This "expanded" percentile interval allows for few runs spreading too little.

    At 95% the result covers the mean of normal data about 95% of the time, from 2 runs up. A few runs cannot show
    an outcome that none of them met: if a quarter of all seeds collapse, it covers about 76% of the time with 5 runs,
    90% with 8 and 95% with 20. It knows no bounds, so it may reach past the best possible return.

    To compare arms that share their seeds, pass the differences.

    Args:
        runs: One row for each of at least 2 runs. Where all runs agree, the interval has no width.
        level: The interval's confidence. At 1 the interval is infinite, unless all runs agree.
        resamples: How many resampled means to draw, at most 10,000,000.
        seed: For the resampling.

    Example:
        >>> f"{bootstrap([1, 2, 3]):.1f}"
        '2.0 (-0.5 to 4.5)'
    """
    values = as_array("runs", runs)
    level = number("level", level, 0, 1)
    resamples = count("resamples", resamples)
    seed = count("seed", seed, 0)
    if values.ndim == 0 or len(values) < 2:
        raise ValueError(f"runs must have a row for each of at least 2 runs, but has shape {values.shape}.")
    if resamples > MAX_RESAMPLES:
        raise ValueError(f"resamples must be at most {MAX_RESAMPLES:,}, but is {resamples:,}.")

    n = len(values)
    shifted = values - values[0]  # exactly zero where all runs agree, however their mean rounds
    deviations = shifted - shifted.mean(0)
    standard_error = np.hypot.reduce(deviations, axis=0) / np.sqrt(n * (n - 1))  # hypot cannot overflow in a square
    t = student.isf((1 - level) / 2, n - 1)
    margin = np.where(standard_error > 0, t, 0) * standard_error  # t is infinite at level 1

    tail = norm.cdf(-t * np.sqrt(n / (n - 1)))
    below, above = _resampled_quantiles(deviations, tail, resamples, seed)

    mean = values.mean(0)
    return Interval(mean, mean + np.minimum(-margin, below), mean + np.maximum(margin, above))


def _resampled_quantiles(values: Array, tail: float, resamples: int, seed: int) -> Array:
    """Return the quantiles ``tail`` and ``1 − tail`` of the resampled means, for a block of columns at a time."""
    columns = values.reshape(len(values), -1)
    quantiles = np.empty((2, columns.shape[1]))
    block_width = max(1, BLOCK_SIZE // resamples)
    for start in range(0, columns.shape[1], block_width):
        block = slice(start, start + block_width)
        means = _resampled_means(columns[:, block], resamples, seed)
        quantiles[:, block] = np.quantile(means, [tail, 1 - tail], axis=0)
    return quantiles.reshape(2, *values.shape[1:])


def _resampled_means(columns: Array, resamples: int, seed: int) -> Array:
    """Return a row of means for each resample, which is n of the n runs, drawn with replacement."""
    n = len(columns)
    rng = np.random.default_rng(seed)
    means = np.empty((resamples, columns.shape[1]))
    block_height = max(1, BLOCK_SIZE // n)
    for start in range(0, resamples, block_height):
        rows = min(block_height, resamples - start)
        drawn = rng.integers(n, size=(rows, n))
        drawn += n * np.arange(rows)[:, None]  # each resample counts into n bins of its own
        times_drawn = np.bincount(drawn.ravel(), minlength=rows * n).reshape(rows, n)
        means[start : start + rows] = (times_drawn / n) @ columns
    return means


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
