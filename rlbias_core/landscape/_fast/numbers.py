"""Non-negative numbers for the compiled elimination: floats, or *wide* numbers, which cannot underflow.

A wide number is m · 2ᵉ, held as the complex number m + e·i. It does a logarithm's job, but a sum of two needs no
``exp`` or ``log``. Unless it is zero, m is at least 1. Sums let m grow, and ``tidy`` brings it back under 2, as a
factor needs.
"""

import math

import numpy as np

from rlbias_core._checks import Array
from rlbias_core._compiled import by_type, compiled

Number = float | complex
ZERO = complex(0, -1e300)  # its exponent is below any other, and finite, so that it can be subtracted
ONE = complex(1, 0)
BIAS = 1023  # a float64 stores its exponent plus this,
FRACTION_BITS = 52  # above so many bits of m

kernel = compiled(error_model="numpy", nogil=True)


def wide_from_log(logs: Array) -> Array:
    """Return the wide numbers that have these logarithms."""
    fractions, exponents = np.modf(logs / math.log(2))
    wide = np.empty(logs.shape, complex)
    wide.real = np.exp2(fractions + 1)
    wide.imag = exponents - 1
    wide[np.isneginf(logs)] = ZERO
    return wide


def log_of_wide(wide: Array) -> Array:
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
