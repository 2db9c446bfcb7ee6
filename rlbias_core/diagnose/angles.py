"""The angle and the ratio of norms between two vectors: exactly, or from noisy paired samples of each.

Scale both means to length 1. The chord between their tips is 2 sin(angle / 2) long, and to first order it is a mean
of samples too. So one question settles everything: how long is a vector, given noisy samples of it?
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from rlbias_core._checks import Array
from rlbias_core.statistics import Interval


def angle_between(first: Array, second: Array) -> float:
    """Return the angle in degrees; NaN if one vector is zero, or only rounding beside the other."""
    lengths = np.linalg.norm(first), np.linalg.norm(second)
    if min(lengths) <= 1e-10 * max(lengths):
        return np.nan
    a = first / lengths[0]
    b = second / lengths[1]
    return float(np.degrees(2 * np.arctan2(np.linalg.norm(a - b), np.linalg.norm(a + b))))


@dataclass(frozen=True)
class _Noise:
    """The error of a mean of vectors. On average it adds ``total`` to the square of the mean's length.

    Attributes:
        total: Its variance, summed over all directions.
        widest: A bound on its variance in any one direction.
        t: Student's 97.5% quantile, with a degree of freedom for each sample that carries the variance. Where a few
            long episodes carry it, there may be longer ones that were not met, and t is large.
    """

    total: float
    widest: float
    t: float

    @classmethod
    def of(cls, samples: Array) -> Self:
        n = len(samples)
        deviations = samples - samples.mean(0)
        variances = np.square(deviations).sum(1) / (n * (n - 1))  # each sample's part in the total
        total = variances.sum()
        if total == 0:
            return cls(0, 0, 0)
        # The products of the rows and those of the columns have the same eigenvalues: the mean's covariance's.
        shorter = deviations if n <= deviations.shape[1] else deviations.T
        gram = shorter @ shorter.T / (n * (n - 1))
        carriers = 1 / np.sum((variances / total) ** 2)
        return cls(total, float(np.linalg.norm(gram)), scipy.stats.t.isf(0.025, min(carriers, n - 1)))

    @property
    def margin(self) -> float:
        return self.t * np.sqrt(self.widest)

    def estimate(self, seen: float) -> float:
        """Return a length that was seen, less what the noise adds to it."""
        return np.sqrt(max(seen**2 - self.total, 0))

    def shortest(self, seen: float, widen: float = 1) -> float:
        """Return the lower end of that length's interval."""
        elsewhere = self.total - self.widest  # the margin allows for the widest direction
        return max(np.sqrt(max(seen**2 - elsewhere, 0)) - widen * self.margin, 0)


def compact(*tables: Array) -> list[Array]:
    """Return tables of vectors in as few coordinates as keep every length and angle among them."""
    if tables[0].shape[1] <= sum(map(len, tables)):
        return list(tables)
    gram = np.block([[first @ second.T for second in tables] for first in tables])
    lengths = np.sqrt(gram.diagonal())
    units = np.where(lengths > 0, lengths, 1)  # so that a short vector keeps its digits
    variances, directions = np.linalg.eigh(gram / units / units[:, None])
    return np.split(lengths[:, None] * directions * np.sqrt(variances.clip(0)), len(tables))


def stands_out(samples: Array, widen: float = 1) -> bool:
    """Return whether the mean of some vectors can be told from zero, with the usual margin multiplied by ``widen``."""
    return bool(_Noise.of(samples).shortest(float(np.linalg.norm(samples.mean(0))), widen) > 0)


def unknown() -> tuple[Interval, Interval, float]:
    """Return what ``compare`` does when the samples give no direction."""
    return _interval(np.nan, 0, 180), _interval(np.nan, 0, np.inf), 90.0


def compare(biased: Array, unbiased: Array) -> tuple[Interval, Interval, float]:
    """Return the angle in degrees, the ratio of norms, and the typical angle of the unbiased mean's own error.

    Where either mean cannot be told from zero, it has no direction, and the intervals hold every value.
    """
    biased_length = np.linalg.norm(biased.mean(0))
    unbiased_length = np.linalg.norm(unbiased.mean(0))
    if biased_length == 0 or unbiased_length == 0:
        return unknown()
    biased = biased / biased_length
    unbiased = unbiased / unbiased_length
    biased_noise = _Noise.of(biased)
    unbiased_noise = _Noise.of(unbiased)
    shortest = min(biased_noise.shortest(1), unbiased_noise.shortest(1))
    if shortest == 0:
        return unknown()

    # The same noise turns a shorter vector further. Allow for the geometric mean of length 1 and the shortest.
    widen = 1 / np.sqrt(shortest)
    biased_along, biased_across = _split(biased)
    unbiased_along, unbiased_across = _split(unbiased)
    biased_share = biased_noise.estimate(1)  # how much of the mean's length is not noise
    unbiased_share = unbiased_noise.estimate(1)

    chord = float(np.linalg.norm(biased.mean(0) - unbiased.mean(0)))
    turn = _Noise.of(biased_across - unbiased_across)
    chords = np.array([turn.estimate(chord), turn.shortest(chord, widen), chord + widen * turn.margin])
    chords /= np.sqrt(biased_share * unbiased_share)
    angles = np.degrees(2 * np.arcsin(np.minimum(chords / 2, 1)))
    if angles[1] == 0 and angles[2] == 180:
        angles[0] = np.nan

    # Noise across the means counts here too, since their directions, along which it is measured, are uncertain.
    stretch = _Noise.of(np.column_stack([biased_along - unbiased_along, biased_across - unbiased_across]))
    factor = np.exp(widen * stretch.margin)
    plain_ratio = biased_length / unbiased_length
    ratio = plain_ratio * biased_share / unbiased_share
    ratios = ratio, min(ratio, plain_ratio) / factor, max(ratio, plain_ratio) * factor

    noise = np.degrees(np.arctan(np.sqrt(unbiased_noise.total) / unbiased_share))
    return _interval(*angles), _interval(*ratios), float(noise)


def _split(samples: Array) -> tuple[Array, Array]:
    """Return how far each sample goes along their mean, which has length 1, and its part across the mean."""
    direction = samples.mean(0)
    along = samples @ direction
    return along, samples - np.outer(along, direction)


def _interval(mean: float, low: float, high: float) -> Interval:
    return Interval(*np.array([mean, low, high], dtype=float))
