"""log, and the functions made from it."""

import math

from oxfuse.graph.dtypes import FLOAT64, INT64
from oxfuse.ops.array import Array
from oxfuse.ops.elementwise import abs, bitcast, clip, equal, floor, fma, less, round, signbit, where
from oxfuse.ops.float64 import pairs
from oxfuse.ops.float64.coefficients import LN_2, LOG, LOG2_E, LONG_LOG
from oxfuse.ops.float64.exponentials import SATURATED, exp
from oxfuse.ops.float64.pairs import Pair, Polynomial, Term, rounded
from oxfuse.ops.float64.symmetry import odd
from oxfuse.ops.promotion import astype
from oxfuse.ops.recording import known_numbers

_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


def _split(x: Term) -> tuple[Array, Array]:
    """A positive normal x as m * 2^k, with m between sqrt(1/2) and sqrt(2)."""
    bits = bitcast(x, INT64)
    k = (bits - _SQRT_HALF_BITS) >> 52
    return bitcast(bits - (k << 52), FLOAT64), astype(k, FLOAT64)


def _split_any(x: Array) -> tuple[Array, Array]:
    """The same for an x that may be subnormal."""
    subnormal = x < 2.0**-1022
    m, k = _split(where(subnormal, x * 2.0**52, x))
    return m, where(subnormal, k - 52, k)


def _log(m: Array, k: Array, series: Polynomial = LOG) -> Pair:
    """log(m * 2^k) = k log(2) + 2 atanh(s), with s = (m - 1) / (m + 1)."""
    s = pairs.divide(Pair(m - 1), pairs.add_smaller(Pair(1.0), Pair(m)))
    ratio = pairs.evaluate(series, pairs.multiply(s, s))
    return pairs.multiply_add(s, ratio, pairs.multiply(Pair(k), LN_2))


def _with_limits(x: Term, logarithm: Term, may_be_negative: bool = True) -> Array:
    """Fills in where x is not positive and finite. Infinity and NaN are their own logarithms."""
    limit = where(equal(x, 0), -math.inf, where(less(x, 0), math.nan, x) if may_be_negative else x)
    return where(less(0, x) & less(x, math.inf), logarithm, limit)


def _log_of_pair(x: Pair, doubled: Array | None = None) -> Array:
    """log(x), or log(2 x) where `doubled` holds, for an x that is not subnormal."""
    m, k = _split(x.high)
    high, low = _log(m, k if doubled is None else where(doubled, k + 1, k))
    return _with_limits(x.high, high + (low + x.low / x.high))


def log(x: Array) -> Array:
    return _with_limits(x, rounded(_log(*_split_any(x))))


def log2(x: Array) -> Array:
    return _with_limits(x, rounded(pairs.multiply(_log(*_split_any(x)), LOG2_E)))


def log1p(x: Array) -> Array:
    # Near zero, 1 + x holds too few bits of x.
    return where(abs(x) < 2.0**-30, fma(x * -0.5, x, x), _log_of_pair(pairs.add(Pair(1.0), Pair(x))))


def _inverse_hyperbolic(x: Array, offset: float) -> Array:
    """log(x + sqrt(x^2 + offset)). It becomes log(2 x) long before the square overflows."""
    square = pairs.normalized(pairs.add(pairs.multiply(Pair(x), Pair(x)), Pair(offset)))
    huge = x > 2.0**30
    return _log_of_pair(pairs.select(huge, Pair(x), pairs.add(Pair(x), pairs.square_root(square))), huge)


@odd
def asinh(x: Array) -> Array:
    return _inverse_hyperbolic(x, 1.0)


def acosh(x: Array) -> Array:
    return where(x < 1, math.nan, _inverse_hyperbolic(x, -1.0))


@odd
def atanh(x: Array) -> Array:
    above, below = (pairs.add_smaller(Pair(1.0), Pair(term)) for term in (x, -x))
    return _log_of_pair(pairs.divide(above, below)) * 0.5


def _may_hold(condition: Array) -> bool:
    known = known_numbers(condition)
    return known is None or bool(known.any())


def positive_power(base: Array, y: Array) -> Array:
    """exp(y log(base)), in the type of a base that is not negative.

    The error before float64's last rounding is far below half an ulp, so a result that it can hold is exact.
    """
    split, x = _split_any if base.dtype == FLOAT64 else _split, astype(base, FLOAT64)
    high, low = _log(*split(x), LONG_LOG)
    high, low = pairs.multiply(Pair(y), Pair(_with_limits(x, high, may_be_negative=False), low))
    return astype(exp(high, where(abs(high) < SATURATED, low, 0)), base.dtype)


def power(x: Array, y: Array) -> Array:
    """With the signs and special cases of C's pow. The result is rounded to the type of `x`."""
    # Any larger exponent is even too, and saturates every base but ±1.
    y = clip(y, -(2.0**64), 2.0**64)
    result = positive_power(abs(x), y)
    if _may_hold(is_odd := equal(abs(fma(round(y * 0.5), -2, y)), 1)):
        result = where(signbit(x) & is_odd, -result, result)
    if _may_hold(is_fraction := floor(y) < y):
        result = where((x < 0) & (x > -math.inf) & is_fraction, math.nan, result)
    return where(equal(x, 1) | equal(y, 0), 1, result) if _may_hold(~(abs(y) > 0)) else result
