"""Confidence intervals for comparisons between runs. Arrays have one row for each run."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from rlbias_core._checks import Array, as_array, count, number

__all__ = ["Interval", "area_under_roc", "bootstrap", "proportion"]

UNBOUNDED = (-np.inf, np.inf)
MAX_RESAMPLES = 10_000_000
FEWEST_TO_RESAMPLE = 5  # with fewer runs, over 1% of the resamples repeat a single run
MOST_STRETCH = 1.5  # a resample of nearly equal runs has a huge t, which would make the interval useless
BLOCK_SIZE = 2**21  # how many numbers the resampling works on at once, which bounds its memory


@dataclass(frozen=True)
class Interval:
    """An estimate with its confidence interval. It prints as "1.2 (0.8 to 1.5)".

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


class _Unanimous(Interval):
    """The mean of runs that all agree. They show nothing of how far another might differ."""

    def __format__(self, spec: str) -> str:
        return f"{float(self.mean):{spec if spec else '.3g'}} (all runs agree: no interval)"


def bootstrap(
    runs: ArrayLike,
    *,
    level: float = 0.95,
    bounds: tuple[float, float] = UNBOUNDED,
    resamples: int = 4000,
    seed: int = 0,
) -> Interval:
    """Return the mean over runs, with Student's confidence interval, widened by resampling towards a long tail.

    For n runs with mean m and standard error e, Student's interval is m ± t e, where t is a quantile of the t
    distribution with n − 1 degrees of freedom. That is the distribution of (m − true mean) / e for normal data. From
    5 runs up, that ratio is also resampled (the "bootstrap-t"), and each end takes the larger of the two quantiles, up
    to 1.5 t.

    It covers the mean of normal data from 2 runs up, and that of moderately skewed data from about 8. No interval can
    allow for an outcome, such as a collapse, that none of the runs met.

    To compare arms that share their seeds, pass the differences.

    Args:
        runs: One row for each of at least 2 runs. Where all runs agree, they give no interval: it prints as such, and
            both ends are the mean.
        level: The confidence level. At 1 the interval is infinite, unless all runs agree.
        bounds: The least and the most that a run can give. The true mean lies between them, so the interval is cut
            there and covers as often. If a run lies outside them, they are not true bounds, and nothing is cut.
        resamples: How many resampled means to draw, at most 10,000,000.
        seed: For the resampling.

    Example:
        >>> f"{bootstrap([1, 2, 3]):.1f}"
        '2.0 (-0.5 to 4.5)'
        >>> f"{bootstrap([1, 2, 3], bounds=(0, 4)):.1f}"
        '2.0 (0.0 to 4.0)'
    """
    values = as_array("runs", runs)
    level = number("level", level, 0, 1)
    resamples = count("resamples", resamples, limit=MAX_RESAMPLES)
    seed = count("seed", seed, 0)
    if values.ndim == 0 or len(values) < 2:
        raise ValueError(f"runs must have a row for each of at least 2 runs, but has shape {values.shape}.")
    if np.shape(bounds) != (2,) or not bounds[0] <= bounds[1]:
        raise ValueError(f"bounds must be the least and the most that a run can give, but are {bounds!r}.")
    if not np.allclose(values, values.clip(*bounds)):  # close is enough: a stored run may be rounded past a bound
        bounds = UNBOUNDED
    values = values.clip(*bounds)

    n = len(values)
    shifted = values - values[0]  # exactly zero where all runs agree, however their mean rounds
    deviations = shifted - shifted.mean(0)
    standard_error = np.hypot.reduce(deviations, axis=0) / np.sqrt(n * (n - 1))  # hypot cannot overflow in a square
    t = scipy.stats.t.isf((1 - level) / 2, n - 1)
    t = np.where(standard_error > 0, t, 0)  # t is infinite at level 1

    t_below = t_above = t
    if n >= FEWEST_TO_RESAMPLE:
        standardized = deviations / np.where(standard_error > 0, standard_error, 1)
        lowest, highest = _resampled_quantiles(standardized, (1 - level) / 2, resamples, seed)
        t_below = np.clip(highest, t, MOST_STRETCH * t)  # a mean that is too high has the truth below it
        t_above = np.clip(-lowest, t, MOST_STRETCH * t)

    mean = values.mean(0)
    kind = _Unanimous if values.ndim == 1 and standard_error <= 1e-15 * abs(mean) else Interval
    low, high = np.clip([mean - t_below * standard_error, mean + t_above * standard_error], *bounds)
    return kind(mean, low, high)


def _resampled_quantiles(deviations: Array, tail: float, resamples: int, seed: int) -> Array:
    """Return the quantiles ``tail`` and ``1 − tail`` of the resampled t, for a block of columns at a time."""
    columns = deviations.reshape(len(deviations), -1)
    quantiles = np.empty((2, columns.shape[1]))
    block_width = max(1, BLOCK_SIZE // resamples)
    for start in range(0, columns.shape[1], block_width):
        block = slice(start, start + block_width)
        ratios = _resampled_t(columns[:, block], resamples, seed)
        quantiles[:, block] = np.quantile(ratios, [tail, 1 - tail], axis=0)
    return quantiles.reshape(2, *deviations.shape[1:])


def _resampled_t(columns: Array, resamples: int, seed: int) -> Array:
    """Return a row of means over standard errors for each resample: n of the n runs, drawn with replacement."""
    n = len(columns)
    rng = np.random.default_rng(seed)
    ratios = np.empty((resamples, columns.shape[1]))
    block_height = max(1, BLOCK_SIZE // n)
    for start in range(0, resamples, block_height):
        rows = min(block_height, resamples - start)
        drawn = rng.integers(n, size=(rows, n))
        drawn += n * np.arange(rows)[:, None]  # each resample counts into n bins of its own
        shares = np.bincount(drawn.ravel(), minlength=rows * n).reshape(rows, n) / n
        means = shares @ columns
        variances = np.maximum(shares @ columns**2 - means**2, 1e-12)  # a resample may repeat one value
        ratios[start : start + rows] = means / np.sqrt(variances / (n - 1))
    return ratios


def proportion(events: ArrayLike, *, level: float = 0.95) -> Interval:
    """Return the share of runs that are true, with Clopper and Pearson's confidence interval.

    It covers at least as often as its level says, for any number of runs and any true share.

    Args:
        events: True or False for each run.
        level: The confidence level.

    Example:
        >>> f"{proportion([False] * 20):.0%}"
        '0% (0% to 17%)'
    """
    happened = as_array("events", events)
    if happened.ndim != 1 or not happened.size or not np.isin(happened, (0, 1)).all():
        raise ValueError("events must be a list that holds True or False for each of at least 1 run.")
    test = scipy.stats.binomtest(int(happened.sum()), len(happened))
    low, high = test.proportion_ci(number("level", level, 0, 1), "exact")
    return Interval(*np.array([happened.mean(), low, high]))


def area_under_roc(positives: ArrayLike, negatives: ArrayLike, *, level: float = 0.95) -> Interval:
    """Return the area under the ROC curve (AUC), with DeLong's confidence interval on the logit scale.

    The AUC is the probability that a predictor is higher for a positive case than for a negative one. A tie counts as
    a half. If the two groups do not overlap, the data give no variance, and the interval is 0 to 1.

    Args:
        positives: The predictor's values for the positive cases, at least 2.
        negatives: Its values for the negative cases, at least 2.
        level: The confidence level.

    Example:
        >>> float(area_under_roc([2, 4], [1, 3]).mean)
        0.75
    """
    high, low = as_array("positives", positives).ravel(), as_array("negatives", negatives).ravel()
    if min(len(high), len(low)) < 2:
        raise ValueError(f"positives and negatives each need 2 values or more, but have {len(high)} and {len(low)}.")
    tail = (1 - number("level", level, 0, 1)) / 2
    wins = _share_below(high, low)
    losses = _share_below(low, high)
    area = wins.mean()
    error = np.sqrt(wins.var(ddof=1) / len(high) + losses.var(ddof=1) / len(low))
    if error == 0:
        return Interval(*np.array([area, 0, 1]))
    reach = scipy.stats.norm.isf(tail) * error / (area * (1 - area))
    return Interval(area, *scipy.special.expit(scipy.special.logit(area) + np.array([-reach, reach])))


def _share_below(values: Array, others: Array) -> Array:
    """Return the share of the others that each value is above. A tie counts as a half."""
    ordered = np.sort(others)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / (2 * len(others))
