"""sin, cos, tan and their inverses."""

import numpy as np

from oxfuse.graph.dtypes import FLOAT64, INT64
from oxfuse.ops.array import Array
from oxfuse.ops.elementwise import bitcast, equal, fma, maximum, minimum, round, where
from oxfuse.ops.float64 import pairs
from oxfuse.ops.float64.coefficients import ASIN, ATAN, COS, HALF_PI, SIN, TWO_OVER_PI
from oxfuse.ops.float64.pairs import Pair, rounded
from oxfuse.ops.float64.symmetry import odd
from oxfuse.ops.promotion import asarray, astype
from oxfuse.ops.shapes import take


def _quarter_turns(x: Array, moderate: bool = False) -> tuple[Array, Pair]:
    """x * 2 / pi for x >= 0, as an integer that is right modulo 4 and a rest of at most about 1/2.

    This is Payne and Hanek's reduction. No float64 leaves a rest below 2^-62, and the error there is 2^-125.
    A `moderate` x is known to be below 2^65.
    """
    # Each row serves 32 exponents. Beyond the first, it scales x to a multiple of 2^-19 below 2^65, so the
    # bits of 2 / pi that the row leaves out would add only whole turns.
    if moderate:
        scaled, (*pieces, last) = x, (asarray(piece[0], FLOAT64) for piece in TWO_OVER_PI)
    else:
        row = maximum((bitcast(x, INT64) >> 57) - 33, 0)
        scaled = x * bitcast((1023 << 52) - (row << 57), FLOAT64)
        *pieces, last = (take(np.array(piece), row, axis=0) for piece in TWO_OVER_PI)
    first, second, third = (pairs.multiply(Pair(scaled), Pair(piece)) for piece in pieces)

    # Parts of like size are summed without error: below 2^33, then below 2^-19.
    large = pairs.add(Pair(first.low), Pair(second.high))
    small = pairs.add(Pair(second.low), Pair(third.high, fma(scaled, last, third.low)))
    small = pairs.add(small, Pair(large.low))

    leading = fma(round(first.high * 0.25), -4, first.high)
    whole = round(leading + large.high)
    rest = pairs.add_smaller(Pair(leading - whole), Pair(large.high))
    return astype(whole, INT64), pairs.normalized(pairs.add_smaller(rest, small))


def _sine_and_cosine(quarter_turns: Pair) -> tuple[Pair, Pair]:
    square = pairs.multiply(quarter_turns, quarter_turns)
    return pairs.multiply(quarter_turns, pairs.evaluate(SIN, square)), pairs.evaluate(COS, square)


def _sine(quadrant: Array, rest: Pair) -> Array:
    result = where(equal(quadrant & 1, 0), *map(rounded, _sine_and_cosine(rest)))
    return where(equal(quadrant & 2, 0), result, -result)


def sin(x: Array, moderate: bool = False) -> Array:
    return odd(lambda magnitude: _sine(*_quarter_turns(magnitude, moderate)))(x)


def cos(x: Array, moderate: bool = False) -> Array:
    quadrant, rest = _quarter_turns(abs(x), moderate)
    return _sine(quadrant + 1, rest)


@odd
def tan(x: Array) -> Array:
    quadrant, rest = _quarter_turns(x)
    sine, cosine = _sine_and_cosine(rest)
    even = equal(quadrant & 1, 0)
    result = rounded(pairs.divide(pairs.select(even, sine, cosine), pairs.select(even, cosine, sine)))
    return where(even, result, -result)


def _angle_to_nearer_axis(x: Array) -> tuple[Array, Pair]:
    """For x >= 0: whether x > 1/2, and then acos(x) = 2 asin(sqrt((1 - x) / 2)), or else asin(x)."""
    steep = x > 0.5
    gap = fma(x, -0.5, 0.5)
    square = pairs.select(steep, Pair(gap), pairs.multiply(Pair(x), Pair(x)))
    factor = pairs.select(steep, pairs.square_root(Pair(gap * 4)), Pair(x))
    return steep, pairs.multiply(factor, pairs.evaluate(ASIN, square))


@odd
def asin(x: Array) -> Array:
    steep, angle = _angle_to_nearer_axis(x)
    return where(steep, rounded(pairs.add_smaller(HALF_PI, -angle)), rounded(angle))


def acos(x: Array) -> Array:
    steep, angle = _angle_to_nearer_axis(abs(x))
    negative = x < 0
    # From 1 down to -1 the result is angle, pi / 2 - angle, pi / 2 + angle and pi - angle.
    turns = where(steep, astype(negative, FLOAT64) * 2, 1)
    axis = Pair(turns * HALF_PI.high, turns * HALF_PI.low)
    return rounded(pairs.add_smaller(axis, pairs.select(steep ^ negative, angle, -angle)))


@odd
def atan(x: Array) -> Array:
    """Turns the point (1, x) back by 0, pi / 4 or pi / 2, which leaves a slope of at most 1/2."""
    x = minimum(x, 2.0**60)  # From here on, atan rounds to pi / 2.
    along, across = astype(x < 2, FLOAT64), astype(x > 0.5, FLOAT64)
    slope = pairs.divide(Pair(along * x - across), pairs.add(Pair(along), Pair(across * x)))
    turns = fma(across - along, 0.5, 0.5)
    ratio = pairs.evaluate(ATAN, pairs.multiply(slope, slope))
    return rounded(pairs.multiply_add(slope, ratio, Pair(turns * HALF_PI.high, turns * HALF_PI.low)))
