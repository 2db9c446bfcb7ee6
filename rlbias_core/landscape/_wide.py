"""Arithmetic for compiled code, on floats or on *wide* numbers, which cannot underflow.

A wide number is m · 2ᵉ, held as the complex number m + e·i. It does a logarithm's job, but a sum of two needs no
``exp`` or ``log``. Unless it is zero, m is at least 1. Sums let m grow, and ``tidy`` brings it back under 2.
"""

import math

import numpy as np

from rlbias_core._checks import Array
from rlbias_core._compiled import blas, by_type, compiled

ZERO = complex(0, -1e300)  # its exponent is below any other, and finite, so that it can be subtracted
ONE = complex(1, 0)
BIAS = 1023  # a float64 stores its exponent plus this,
FRACTION_BITS = 52  # above so many bits of m
SMALL = 2000  # multiplications, below which rescaling costs more than BLAS saves
STRIP = 64  # rows of a product that are made at once, to stay in the cache
ALIKE = 450.0  # rows share a scale while their entries are within this power of two of each other

AS_IS = ord("N")  # to BLAS: not transposed

# A kernel that makes no array need not count references to any, which would take a tenth of the time.
kernel = compiled(error_model="numpy", nogil=True, _nrt=False, fastmath={"contract"})
allocating = compiled(error_model="numpy", nogil=True, _nrt=True)
dgemm = blas("dgemm")


def from_log(logs: Array) -> Array:
    """Return the wide numbers that have these logarithms."""
    fractions, exponents = np.modf(logs / math.log(2))
    wide = np.empty(logs.shape, complex)
    wide.real = np.exp2(fractions + 1)
    wide.imag = exponents - 1
    wide[np.isneginf(logs)] = ZERO
    return wide


def to_log(wide: Array) -> Array:
    """Return the logarithms of wide numbers."""
    return np.log(wide.real) + wide.imag * math.log(2)


@kernel
def power_of_two(exponent: float) -> float:
    """Return 2 to a whole power under 1024, or 0 if that underflows, by writing the float's bits."""
    in_last_bits = max(exponent, -BIAS) + (2.0**FRACTION_BITS + BIAS)
    return np.int64(np.float64(in_last_bits).view(np.int64) << FRACTION_BITS).view(np.float64)


def _wide_plus(a: complex, b: complex) -> complex:
    exponent = max(a.imag, b.imag)
    return complex(a.real * power_of_two(a.imag - exponent) + b.real * power_of_two(b.imag - exponent), exponent)


def _wide_times(a: complex, b: complex) -> complex:
    return complex(a.real * b.real, a.imag + b.imag)


def _wide_tidy(a: complex) -> complex:
    excess = float((np.float64(a.real).view(np.int64) >> FRACTION_BITS) - BIAS)
    return complex(a.real * power_of_two(-excess), max(a.imag + excess, ZERO.imag))


def _wide_inverse(a: complex) -> complex:
    return tidy(complex(1 / a.real, -a.imag))


plus = by_type(lambda a, b: a + b, _wide_plus)
times = by_type(lambda a, b: a * b, _wide_times)
tidy = by_type(lambda a: a, _wide_tidy)
inverse = by_type(lambda a: 1 / a, _wide_inverse)


def _add_floats(total: Array, left: Array, right: Array) -> None:
    """BLAS reads a matrix by columns, so it sees the transposes."""
    height, width = total.shape
    ld_total, ld_left, ld_right = total.strides[0] // 8, left.strides[0] // 8, right.strides[0] // 8
    if total.size and len(right):
        dgemm(AS_IS, AS_IS, width, height, len(right), 1.0, right, ld_right, left, ld_left, 1.0, total, ld_total)


@allocating
def _add_wide(total: Array, left: Array, right: Array) -> None:
    """Rescale each strip of rows, and the right factor with it, so that floats can hold them.

    Neighbouring cells have like rates, so strips are tall unless the cells are far too wide. Each sum then has a term
    of at least 1, and what underflows is under 2⁻¹⁰⁰.
    """
    width = total.shape[1]
    right = right.copy()  # a loop over a view is not vectorised
    if total.size * len(right) < SMALL:
        for i in range(len(left)):
            row = np.ascontiguousarray(total[i])
            for k in range(len(right)):
                factor = left[i, k]
                if factor.real != 0:
                    for j in range(width):
                        row[j] = plus(row[j], times(factor, right[k, j]))
            for j in range(width):
                row[j] = tidy(row[j])
        return
    scaled_left = np.empty((STRIP, len(right)))
    scaled_right = np.empty((len(right), width))
    scales = np.empty(width)
    start = 0
    while start < len(left):
        height = _scale_strip(left, start, scaled_left)
        _scale_columns(right, left[start], scaled_right, scales)
        product = np.dot(scaled_left[:height], scaled_right)
        for i in range(height):
            row = np.ascontiguousarray(total[start + i])  # no copy, since it is so already
            for j in range(width):
                row[j] = tidy(plus(row[j], complex(product[i, j], scales[j] - ALIKE)))
        start += height


# total += left @ right, for matrices whose rows are contiguous
add_product = by_type(_add_floats, lambda total, left, right: _add_wide(total, left, right))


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
