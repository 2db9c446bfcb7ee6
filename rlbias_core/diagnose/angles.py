"""The angle and length ratio between two vectors: exactly, or from noisy paired samples of each.

Noise lengthens a sample mean and bends the angle. So each inner product is taken between different samples only,
which makes it unbiased, and the intervals come from resampling the pairs.
"""

from dataclasses import replace

import numpy as np

from rlbias_core._checks import Array
from rlbias_core.statistics import Interval

RESAMPLES = 2000


def angle_between(first: Array, second: Array) -> float:
    """Return the angle in degrees; NaN if one vector is zero, or only rounding beside the other."""
    lengths = np.linalg.norm(first), np.linalg.norm(second)
    if min(lengths) <= 1e-10 * max(lengths):
        return np.nan
    a = first / lengths[0]
    b = second / lengths[1]
    return float(np.degrees(2 * np.arctan2(np.linalg.norm(a - b), np.linalg.norm(a + b))))


def compare(biased: Array, unbiased: Array, rng: np.random.Generator) -> tuple[Interval, Interval, float]:
    """Return the angle in degrees, the ratio of lengths, and the typical angle of the unbiased mean's own error."""
    n = len(biased)
    counts = np.vstack([np.ones(n), rng.multinomial(n, np.full(n, 1 / n), RESAMPLES)])

    def inner(first: Array, second: Array) -> Array:
        gram = first @ second.T
        np.fill_diagonal(gram, 0)
        return ((counts @ gram) * counts).sum(1) / np.maximum(n * n - (counts**2).sum(1), 1)

    # Each of these has the estimate first, and then one value for each resample.
    cross = inner(biased, unbiased)
    biased_square = inner(biased, biased)
    unbiased_square = inner(unbiased, unbiased)
    lost_in_noise = ~((biased_square > 0) & (unbiased_square > 0))
    biased_square[lost_in_noise] = np.nan
    unbiased_square[lost_in_noise] = np.nan
    cosines = np.clip(cross / np.sqrt(biased_square * unbiased_square), -1, 1)
    angle = _interval(np.degrees(np.arccos(cosines)), 180)
    # A cosine above 1 is clipped, so where the angle is tiny the plain one, which errs upward, must bound it.
    angle = replace(angle, high=np.fmax(angle.high, angle_between(biased.mean(0), unbiased.mean(0))))
    ratio = _interval(np.sqrt(biased_square / unbiased_square), np.inf)
    if lost_in_noise[0]:
        return angle, ratio, 90.0
    error_square = unbiased.var(0, ddof=1).sum() / n
    return angle, ratio, float(np.degrees(np.arctan(np.sqrt(error_square / unbiased_square[0]))))


def _interval(values: Array, most: float) -> Interval:
    """The first value is the estimate. A resample that is undefined counts against both ends."""
    low = np.quantile(np.nan_to_num(values[1:], nan=0), 0.025, method="lower")
    high = np.quantile(np.where(np.isnan(values[1:]), most, values[1:]), 0.975, method="higher")
    return Interval(*np.array([values[0], low, high]))
