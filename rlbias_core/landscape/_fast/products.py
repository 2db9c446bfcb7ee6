"""Add products of floats, or of wide numbers, to a total."""

import numpy as np

from rlbias_core._checks import Array
from rlbias_core._compiled import by_type
from rlbias_core.landscape._fast.numbers import Number, kernel, plus, power_of_two, times

SMALL = 2000  # multiplications, below which a call of BLAS costs more than it saves
STRIP = 64  # rows of a product that are made at once, to stay in the cache
ALIKE = 450.0  # wide rows share a scale while their entries are within this power of two of each other


@kernel
def add_row(total: Array, i: int, factor: Number, rows: Array, k: int, width: int) -> None:
    """Add a multiple of ``rows[k]`` to ``total[i]``, in the first ``width`` columns."""
    if factor.real != 0:
        for j in range(width):
            total[i, j] = plus(total[i, j], times(factor, rows[k, j]))


@kernel
def add_product(total: Array, columns: Array, first: int, rows: Array, width: int) -> None:
    """Add ``columns[:, first:].T @ rows`` to as many rows as the total has, in the first ``width`` columns."""
    height = len(total)
    if height * width * len(rows) < SMALL:
        for i in range(height):
            for k in range(len(rows)):
                add_row(total, i, columns[k, first + i], rows, k, width)
        return
    left = np.empty((height, len(rows)), total.dtype)
    for i in range(height):
        for k in range(len(rows)):
            left[i, k] = columns[k, first + i]
    _add_by_blas(total, left, rows, width)


def _add_floats(total: Array, left: Array, right: Array, width: int) -> None:
    narrow = right[:, :width].copy()
    for start in range(0, len(left), STRIP):
        product = np.dot(left[start : start + STRIP], narrow)
        for i in range(len(product)):
            for j in range(width):
                total[start + i, j] += product[i, j]


def _add_wide(total: Array, left: Array, right: Array, width: int) -> None:
    """Rescale each strip of rows, and the right factor with it, so that floats can hold them.

    Neighbouring cells have like rates, so strips are tall unless the cells are far too wide. Each sum then has a term
    of at least 1, and what underflows is under 2⁻¹⁰⁰.
    """
    scaled_left = np.empty((STRIP, len(right)))
    scaled_right = np.empty((len(right), width))
    scales = np.empty(width)
    start = 0
    while start < len(left):
        height = _scale_strip(left, start, scaled_left)
        _scale_columns(right, left[start], scaled_right, scales)
        product = np.dot(scaled_left[:height], scaled_right)
        for i in range(height):
            for j in range(width):
                total[start + i, j] = plus(total[start + i, j], complex(product[i, j], scales[j] - ALIKE))
        start += height


_add_by_blas = by_type(_add_floats, _add_wide)


@kernel
def _scale_strip(left: Array, start: int, scaled: Array) -> int:
    """Take the exponents of row ``start`` out of it and of the next rows, while those are alike. Return how many."""
    most = min(len(scaled), len(left) - start)
    for i in range(most):
        for k in range(left.shape[1]):
            difference = left[start + i, k].imag - left[start, k].imag
            if abs(difference) > ALIKE:
                return i
            scaled[i, k] = left[start + i, k].real * power_of_two(difference + ALIKE)
    return most


@kernel
def _scale_columns(right: Array, first_row: Array, scaled: Array, scales: Array) -> None:
    """Put those exponents into the right factor. Then take each column's largest out of it, into ``scales``."""
    for j in range(len(scales)):
        scales[j] = -np.inf
    for k in range(len(right)):
        shift = first_row[k].imag
        for j in range(len(scales)):
            scales[j] = max(scales[j], right[k, j].imag + shift)
    for k in range(len(right)):
        shift = first_row[k].imag
        for j in range(len(scales)):
            scaled[k, j] = right[k, j].real * power_of_two(right[k, j].imag + shift - scales[j])
