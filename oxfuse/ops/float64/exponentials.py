"""exp, and the functions made from it."""

from oxfuse.graph.dtypes import FLOAT64, INT64
from oxfuse.ops.array import Array
from oxfuse.ops.elementwise import bitcast, clip, copysign, floor, fma, maximum, minimum, round, where
from oxfuse.ops.float64 import pairs
from oxfuse.ops.float64.coefficients import ERF, EXP, LN_2, LOG2_E, LOG_ERFC
from oxfuse.ops.float64.pairs import Pair, Term, rounded
from oxfuse.ops.float64.symmetry import odd

# Beyond this, exp is zero or infinite, and sinh and cosh are infinite.
SATURATED = 746.0
# Beyond this, exp(-x) is lost beside 1.
_NEGLIGIBLE = 40.0


def _power_of_two(k: Array) -> Array:
    """2^k for a whole k in [-1022, 1023]. The addition leaves the biased exponent in the lowest bits."""
    return bitcast(bitcast(k + (2.0**52 + 1023), INT64) << 52, FLOAT64)


def _scale(x: Array, k: Array) -> Array:
    """x * 2^k, in two steps of which only the second can overflow or round."""
    half = floor(k * 0.5)
    return x * _power_of_two(half) * _power_of_two(k - half)


def _split_exp(high: Term, low: Term | None = None) -> tuple[Pair, Array]:
    """exp(high + low) as m * 2^k, with m between sqrt(1/2) and sqrt(2)."""
    k = round(high * LOG2_E.high)
    m = pairs.evaluate(EXP, Pair(fma(k, -LN_2.high, high)))  # This reduction is exact.
    rest = k * -LN_2.low if low is None else fma(k, -LN_2.low, low)
    return Pair(m.high, fma(m.high, rest, m.low)), k


def exp(x: Term, low: Term | None = None) -> Array:
    """exp(x + low), where low must stay tiny even if x is huge."""
    m, k = _split_exp(clip(x, -SATURATED, SATURATED), low)
    return _scale(rounded(m), k)


def _beside_one(k: Array) -> Pair:
    """2^k as a term beside a number near 1, which makes all very small ones alike."""
    return Pair(_power_of_two(maximum(k, -120)))


def expm1(x: Array) -> Array:
    m, k = _split_exp(clip(x, -_NEGLIGIBLE, SATURATED))
    result = _scale(rounded(pairs.add(m, -_beside_one(-k))), k)
    # Near zero, m holds too few bits of x. The series is negated twice to keep the sign of -0.
    return where(abs(x) < 2.0**-30, -fma(x * -0.5, x, -x), result)


def _hyperbolic(x: Array, subtract: bool) -> Array:
    """(exp(x) ± exp(-x)) / 2 = (m ± 4^-k / m) * 2^(k - 1), which overflows no sooner than it must."""
    m, k = _split_exp(minimum(x, SATURATED))
    inverse = pairs.divide(_beside_one(k * -2), m)
    return _scale(rounded(pairs.add_smaller(m, -inverse if subtract else inverse)), k - 1)


@odd
def sinh(x: Array) -> Array:
    return _hyperbolic(x, subtract=True)


def cosh(x: Array) -> Array:
    return _hyperbolic(abs(x), subtract=False)


@odd
def tanh(x: Array) -> Array:
    m, k = _split_exp(minimum(x + x, _NEGLIGIBLE))
    one = Pair(_power_of_two(-k))
    return rounded(pairs.divide(pairs.add_smaller(m, -one), pairs.add_smaller(m, one)))


def erf(x: Array) -> Array:
    magnitude = minimum(abs(x), 6)  # From here on, erf rounds to 1.
    ratio = pairs.evaluate(ERF, pairs.multiply(Pair(magnitude), Pair(magnitude)))
    near = fma(magnitude, ratio.high, magnitude * ratio.low)
    m, k = _split_exp(*pairs.evaluate(LOG_ERFC, Pair(magnitude - 1)))
    far = rounded(pairs.multiply_add(m, Pair(-_power_of_two(k)), Pair(1.0)))
    return copysign(where(magnitude < 1, near, far), x)
