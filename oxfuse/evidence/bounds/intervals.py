"""Interval arithmetic on float64 arrays, rounded outward. Call it in `ieee_mode`.

An end may be infinite, and the value may then be that infinity. Where the ends are NaN the value may be
anything, NaN included. Every step is a basic IEEE operation, so the ends have the same bits everywhere.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from oxfuse.graph.dtypes import FLOAT32, Data

# The most by which a float64 operation rounds: this much of its result, or half the smallest subnormal.
UNIT = 2.0**-53
TINY = 2.0**-1074


class Interval(NamedTuple):
    lo: Data
    hi: Data

    @property
    def magnitude(self) -> Data:
        return np.asarray(np.maximum(np.abs(self.lo), np.abs(self.hi)))

    @property
    def has_zero(self) -> Data:
        return np.asarray((self.lo <= 0) & (self.hi >= 0))

    def map(self, function: Callable[[Data], Data]) -> "Interval":
        """The image under an exact function that never decreases."""
        lo = function(self.lo)
        return Interval(lo, lo if self.hi is self.lo else function(self.hi))

    def unless(self, unknown: Data) -> "Interval":
        return self.map(lambda end: np.where(unknown, np.nan, end)) if unknown.any() else self

    def centred(self) -> tuple[Data, Data]:
        """A midpoint and a radius that cover it. They are NaN where an end is not finite."""
        middle = np.where(self.lo == self.hi, self.lo, self.lo / 2 + self.hi / 2)
        radius = np.maximum(self.hi - middle, middle - self.lo)
        return middle + 0 * radius, np.where(radius == 0, 0, up(radius))


def point(x: Data | float) -> Interval:
    value = np.asarray(x, np.float64)
    return Interval(value, value)


def down(x: Data) -> Data:
    return np.asarray(np.nextafter(x, -np.inf))


def up(x: Data) -> Data:
    return np.asarray(np.nextafter(x, np.inf))


def leading_power(x: Data) -> Data:
    """The largest power of two up to a magnitude, or 0 for a subnormal. Infinite for NaN."""
    return np.asarray(np.asarray(x).view(np.int64) & (0x7FF << 52)).view(np.float64)


def padded(x: Data, roundings: int = 8) -> Data:
    """At least the true value of a sum of products of non-negative numbers, which was computed as `x`."""
    return np.asarray(x * (1 + (2 * roundings + 4) * UNIT) + (roundings + 1) * TINY)


def _sum(a: Data, b: Data, toward: float) -> Data:
    total = np.array(a + b)
    part = total - a
    error = (a - (total - part)) + (b - part)  # Knuth's two-sum. It is NaN after an overflow.
    enough = (error <= 0 if toward > 0 else error >= 0) | np.isinf(a) | np.isinf(b)
    np.nextafter(total, toward, out=total, where=~enough)
    return total


def add(a: Interval, b: Interval) -> Interval:
    total = Interval(_sum(a.lo, b.lo, -np.inf), _sum(a.hi, b.hi, np.inf))
    return total.unless(np.isnan(a.lo + b.hi) | np.isnan(a.hi + b.lo))


def negative(x: Interval) -> Interval:
    return Interval(*reversed(x.map(np.negative)))


def subtract(a: Interval, b: Interval) -> Interval:
    return add(a, negative(b))


def widened(x: Interval, radius: Data) -> Interval:
    return Interval(_sum(x.lo, -radius, -np.inf), _sum(x.hi, radius, np.inf))


def hull(a: Interval, b: Interval) -> Interval:
    return Interval(np.minimum(a.lo, b.lo), np.maximum(a.hi, b.hi))


def narrowed(a: Interval, b: Interval) -> Interval:
    """What both hold, or whichever holds anything."""
    return Interval(np.fmax(a.lo, b.lo), np.fmin(a.hi, b.hi))


def chosen(first: Data, a: Interval, b: Interval) -> Interval:
    return Interval(np.where(first, a.lo, b.lo), np.where(first, a.hi, b.hi))


def absolute(x: Interval) -> Interval:
    return Interval(np.maximum(np.maximum(x.lo, -x.hi), 0), x.magnitude)


def _is_short(x: Data) -> Data:
    """Products of two such numbers are exact."""
    return np.asarray(x.astype(FLOAT32) == x)


def _around(x: Data, exact: Data) -> Interval:
    """The true value that was rounded to `x`. Rounding keeps a sign, also where it gives a zero."""
    lo, hi, zero = np.array(x), np.array(x), x == 0
    np.nextafter(lo, -np.inf, out=lo, where=~(exact | (zero & ~np.signbit(x))))
    np.nextafter(hi, np.inf, out=hi, where=~(exact | (zero & np.signbit(x))))
    return Interval(lo, hi)


def _product(a: Data, b: Data) -> Interval:
    return _around(a * b, (_is_short(a) & _is_short(b)) | (a == 0) | (b == 0))


def _quotient(a: Data, b: Data) -> Interval:
    q = np.asarray(a / b)
    return _around(q, (_is_short(q) & _is_short(b) & (q * b == a) & np.isfinite(q)) | (a == 0) | np.isinf(b))


def _corners(operation: Callable[[Data, Data], Interval], a: Interval, b: Interval) -> Interval:
    left, right = (x[:1] if x.lo is x.hi else x for x in (a, b))
    return reduce(hull, (operation(x, y) for x in left for y in right))


def multiply(a: Interval, b: Interval) -> Interval:
    zero_times_infinity = (a.has_zero & np.isinf(b.magnitude)) | (b.has_zero & np.isinf(a.magnitude))
    return _corners(_product, a, b).unless(zero_times_infinity)


def square(x: Interval) -> Interval:
    lo, hi = absolute(x)
    return Interval(_product(lo, lo).lo, _product(hi, hi).hi)


def divide(a: Interval, b: Interval) -> Interval:
    return _corners(_quotient, a, b).unless(b.has_zero)


def sqrt(x: Interval) -> Interval:
    lo, hi = (_around(root, _is_short(root) & (root * root == end)) for root, end in zip(x.map(np.sqrt), x))
    return Interval(lo.lo, hi.hi).unless(x.lo < 0)
