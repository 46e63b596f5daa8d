"""Roots, logarithms and the inverse functions, in float64. On a branch cut the sign of zero picks the side.

The formulas are those of Kahan's "Branch Cuts for Complex Elementary Functions".
"""

import math

from oxfuse import ops
from oxfuse.ops import mixed
from oxfuse.ops.array import Array
from oxfuse.ops.complex.wide import OfParts, Parts, elementary, root_of_scale, turned
from oxfuse.ops.mixed import Split

__all__ = ["acos", "acosh", "asin", "asinh", "atan", "atanh", "log", "log1p", "log2", "log10", "sqrt"]

_LN_2, _LN_10 = 0.6931471805599453, 2.302585092994046
# Beside a part beyond this, 1 is nothing.
_HUGE = 2.0**400


def square_root(x: Array, y: Array) -> Parts:
    root = root_of_scale(x, y)
    a, b = x * (root * root), y * (root * root)
    large = ops.where(ops.isinf(y), math.inf, ops.sqrt((abs(a) + ops.hypot(a, b)) * 0.5) / root)
    small = ops.where(ops.isinf(y) | (large == 0), large, abs(y) / (large * 2))
    return ops.where(x < 0, small, large), ops.copysign(ops.where(x < 0, large, small), y)


def _log_of_length(x: Split, y: Array) -> Array:
    """From the squared length in two float64, whose second has the digits that matter near 1."""
    root = root_of_scale(x.high, y)
    high, low, b = (part * (root * root) for part in (*x, y))
    square = mixed.add(*(mixed.multiply(v, v) for v in (Split(high, low), mixed.split(b))))
    total, rest = mixed.two_sum(*square)
    doubled = ops.log(total) + ops.where(total == 0, 0, rest / total)
    unscaled = doubled * 0.5 + ops.sign(1 - root) * (600 * _LN_2)
    return ops.where(ops.isinf(x.high) | ops.isinf(y), math.inf, unscaled)


def logarithm(x: Array, y: Array) -> Parts:
    return _log_of_length(mixed.split(x), y), ops.atan2(y, x)


def _log1p(x: Array, y: Array) -> Parts:
    moved = mixed.two_sum(ops.asarray(1, x.dtype), x)
    return _log_of_length(moved, y), ops.atan2(y, moved.high)


def _in_base(natural: float) -> OfParts:
    def function(x: Array, y: Array) -> Parts:
        real, imag = logarithm(x, y)
        return real / natural, imag / natural

    return function


def _arcs(x: Array, y: Array) -> Parts:
    """For `asin(z) = u + vi`: a number that is to `x` as `cos(u)` is to `sin(u)`, and `abs(v)`."""
    huge, infinite = ops.maximum(abs(x), abs(y)) > _HUGE, ops.isinf(x) | ops.isinf(y)
    a, b = (ops.where(huge, part * 2.0**-100, part) for part in (x, abs(y)))
    (p, q), (r, s) = square_root(1 - a, b), square_root(1 + a, b)
    height = ops.asinh(p * s + q * r) + ops.where(huge, ops.asarray(100 * _LN_2, x.dtype), 0)
    across = ops.where(huge | infinite, abs(y), p * r + q * s)
    return ops.where(x == 0, 1, across), ops.where(infinite, math.inf, height)


def _asin(x: Array, y: Array) -> Parts:
    across, height = _arcs(x, y)
    return ops.atan2(x, across), ops.copysign(height, y)


def _asinh(x: Array, y: Array) -> Parts:
    return _asin(y, x)[::-1]


def _acos(x: Array, y: Array) -> Parts:
    across, height = _arcs(x, y)
    return ops.atan2(across, x), -ops.copysign(height, y)


def _acosh(x: Array, y: Array) -> Parts:
    across, height = _arcs(x, y)
    return height, ops.copysign(ops.atan2(across, x), y)


def _atanh(x: Array, y: Array) -> Parts:
    a, length = abs(x), ops.hypot(x, y)
    real = ops.log1p(4 * a / ((1 - a) * (1 - a) + y * y)) * 0.25
    # Beside a pole, the square of `y` would underflow.
    real = ops.where((a == 1) & (abs(y) < 1 / _HUGE), (_LN_2 - ops.log(abs(y))) * 0.5, real)
    real = ops.where(ops.isinf(length) | (a == 0), 0, ops.where(length > _HUGE, a / length / length, real))
    imag = ops.atan2(2 * y, (1 - a) * (1 + a) - y * y) * 0.5
    imag = ops.where((length > _HUGE) & ~ops.isnan(y), ops.copysign(math.pi / 2, y), imag)
    return ops.copysign(real, x), imag


sqrt = elementary("sqrt", square_root)
log, log1p = elementary("log", logarithm), elementary("log1p", _log1p)
log2, log10 = elementary("log2", _in_base(_LN_2)), elementary("log10", _in_base(_LN_10))
asin, acos, atan = elementary("asin", _asin), elementary("acos", _acos), elementary("atan", turned(_atanh))
asinh, acosh, atanh = elementary("asinh", _asinh), elementary("acosh", _acosh), elementary("atanh", _atanh)
