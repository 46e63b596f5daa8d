"""Exact sums and products, and rounding to odd.

A value rounded to odd keeps in its last bit whether anything was lost. Rounding it again, to a type
with at least two bits fewer, gives what rounding the exact value once would have given.
"""

import numpy as np

from oxfuse.numerics._types import Array


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum and what it lost (Knuth). The loss is NaN where the sum is not finite."""
    total = a + b
    b_kept = total - a
    return total, (a - (total - b_kept)) + (b - b_kept)


def two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded float64 product and what it lost (Dekker), short of overflow and underflow."""
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    product = a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _halves(x: Array) -> tuple[Array, Array]:
    """Two parts of at most 26 bits, whose products float64 holds exactly (Veltkamp)."""
    scaled = x * 134217729.0  # 2**27 + 1
    high = scaled - (scaled - x)
    return high, x - high


def round_to_odd(nearest: Array, loss: Array) -> Array:
    """`nearest + loss` if the loss is zero or NaN, else its neighbour whose last bit is set."""
    inexact = np.abs(loss) > 0
    overshot = inexact & (np.signbit(loss) != np.signbit(nearest))
    bits = nearest.view(f"i{nearest.dtype.itemsize}")
    return np.asarray((bits - overshot) | inexact).view(nearest.dtype)


def sum_to_odd(a: Array, b: Array) -> Array:
    return round_to_odd(*two_sum(a, b))
