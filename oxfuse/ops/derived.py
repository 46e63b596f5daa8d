"""Functions of floats that the contract defines in terms of its own.

Users store digests of the results, so no operation here may be changed or reordered. Each is
given a custom VJP, since its graph treats ties and exact cases apart.
"""

import math

import numpy as np

from oxfuse.errors import TypeRule
from oxfuse.graph.dtypes import COMPLEX, FLOAT64, INT64
from oxfuse.ops.array import Array
from oxfuse.ops.elementwise import (
    bitcast,
    clip,
    copysign,
    fma,
    isinf,
    isnan,
    maximum,
    minimum,
    round,
    signbit,
    sqrt,
    where,
)
from oxfuse.ops.functions import atan, exp, log, log1p
from oxfuse.ops.mixed import keeping_integers
from oxfuse.ops.parts import imag, or_complex, real
from oxfuse.ops.promotion import Operand, astype, promote_to_float, widened
from oxfuse.ops.recording import with_custom_vjp
from oxfuse.ops.shapes import take

_LN_2 = 0.6931471805599453
# log10(e), as a sum of two parts.
_HIGH, _LOW = 0.4342944819032518, 1.098319650216765e-17
# All that float64 holds exactly.
_POWERS_OF_TEN = np.array([float(10**n) for n in range(23)])


@keeping_integers()
@widened
def logaddexp(x1: Operand, x2: Operand, /) -> Array:
    """`maximum(a, b) + log1p(exp(-abs(a - b)))`, and `a + ln 2` where they are equal."""
    a, b = promote_to_float(x1, x2)
    return with_custom_vjp(
        "logaddexp", where(a == b, a + _LN_2, maximum(a, b) + log1p(exp(-abs(a - b)))), a, b
    )


@or_complex
@keeping_integers()
@widened
def log10(x: Operand, /) -> Array:
    """`log(x) * log10(e)` in float64, rounded once. A whole power of ten gives its exponent exactly."""
    (x,) = promote_to_float(x)
    wide = astype(x, FLOAT64)
    natural = log(wide)
    logarithm = fma(natural, _HIGH, natural * _LOW)
    whole = clip(round(logarithm), 0, len(_POWERS_OF_TEN) - 1)
    exact = wide == take(_POWERS_OF_TEN, astype(whole, INT64))
    return with_custom_vjp("log10", astype(where(exact, whole, logarithm), x.dtype), x)


@keeping_integers()
@widened
def hypot(x1: Operand, x2: Operand, /) -> Array:
    """`sqrt(fma(large, large, small * small))` in float64, scaled out of overflow's way and rounded once."""
    x1, x2 = promote_to_float(x1, x2)
    a, b = abs(astype(x1, FLOAT64)), abs(astype(x2, FLOAT64))
    large, small = maximum(a, b), minimum(a, b)
    scale = where(large > 2.0**400, 2.0**-600, where(large < 2.0**-400, 2.0**600, np.float64(1)))
    large, small = large * scale, small * scale
    length = sqrt(fma(large, large, small * small)) / scale
    return with_custom_vjp("hypot", astype(where(isinf(a) | isinf(b), math.inf, length), x1.dtype), x1, x2)


@keeping_integers()
@widened
def atan2(x1: Operand, x2: Operand, /) -> Array:
    """`atan(abs(y / x))` in float64, moved to its quadrant and rounded once."""
    x1, x2 = promote_to_float(x1, x2)
    y, x = astype(x1, FLOAT64), astype(x2, FLOAT64)
    # Two zeros and two infinities have an angle but no quotient.
    angle = atan(where(abs(y) == abs(x), astype(y != 0, FLOAT64), abs(y / x)))
    return with_custom_vjp(
        "atan2", astype(copysign(where(signbit(x), math.pi - angle, angle), y), x1.dtype), x1, x2
    )


def angle(z: Operand, /, deg: bool = False) -> Array:
    """`atan2(imag(z), real(z))`, in radians or else in degrees."""
    radians = atan2(imag(z), real(z))
    return radians * (180 / math.pi) if deg else radians


def nextafter(x1: Operand, x2: Operand, /) -> Array:
    """The float beside `x1` on the side of `x2`."""
    a, b = promote_to_float(x1, x2)
    if a.dtype.itemsize < 2 or a.dtype in COMPLEX:
        raise TypeRule(f"operands of type {a.dtype} are not allowed")
    bits = bitcast(abs(a), f"int{8 * a.dtype.itemsize}")
    outwards = (a == 0) | ((a < b) == (a > 0))
    stepped = copysign(bitcast(where(outwards, bits + 1, bits - 1), a.dtype), where(a == 0, b, a))
    return with_custom_vjp("nextafter", where(isnan(a) | isnan(b), math.nan, where(a == b, b, stepped)), a, b)
