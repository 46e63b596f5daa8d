"""The exponential, and the hyperbolic and circular functions. Special values are those of C's Annex G."""

import math

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT32
from oxfuse.ops.array import Array
from oxfuse.ops.complex.wide import Parts, elementary, parts, turned

__all__ = ["cos", "cosh", "exp", "expm1", "sin", "sinh", "tan", "tanh"]

# From here on, tanh rounds to 1.
_FLAT = 22


def _overflows(x: Array) -> Array:
    """Whether `exp(x)` may be infinite, where its product with a sine need not be."""
    return x > (88 if x.dtype == FLOAT32 else 709)


def _exponential(x: Array, y: Array, cosine: Array, sine: Array) -> Parts:
    large = _overflows(x)
    first = ops.exp(ops.where(large, x * 0.5, x))
    second = ops.where(large, first, 1)
    no_angle = ops.isinf(x) & ~ops.isfinite(y)
    real = first * ops.where(no_angle, 1, cosine) * second
    imag = first * ops.where(no_angle, 0, sine) * second
    return real, ops.where(y == 0, y, imag)


def exponential(x: Array, y: Array) -> Parts:
    return _exponential(x, y, ops.cos(y), ops.sin(y))


def _expm1(x: Array, y: Array) -> Parts:
    cosine, sine = ops.cos(y), ops.sin(y)
    real, imag = _exponential(x, y, cosine, sine)
    versine = ops.where(cosine > 0, sine * sine / (1 + cosine), 1 - cosine)
    return ops.where(abs(x) < 1, ops.expm1(x) * cosine - versine + 0, real - 1), imag


def _hyperbolic(x: Array, y: Array, odd: bool) -> Parts:
    """sinh if `odd`, and else cosh."""
    large = _overflows(abs(x))
    reduced = ops.where(large, x * 0.5, x)
    sinh, cosh = ops.sinh(reduced), ops.cosh(reduced)
    second = ops.where(large, cosh * 2, 1)
    along, across = (sinh, cosh) if odd else (cosh, sinh)
    # A zero, and an infinite real part, are the same at any angle.
    no_angle = ~ops.isfinite(y)
    real = along * ops.where(no_angle & ((along == 0) | ops.isinf(x)), 1, ops.cos(y)) * second
    imag = across * ops.where(no_angle & (across == 0), 1, ops.sin(y)) * second
    return real, ops.where(y == 0, ops.where(ops.signbit(across), -y, y), imag)


def _sinh(x: Array, y: Array) -> Parts:
    return _hyperbolic(x, y, odd=True)


def _cosh(x: Array, y: Array) -> Parts:
    return _hyperbolic(x, y, odd=False)


def _tanh(x: Array, y: Array) -> Parts:
    """As in Kahan's "Branch Cuts for Complex Elementary Functions"."""
    tangent, sinh = ops.tan(y), ops.sinh(x)
    secant_squared, flat = 1 + tangent * tangent, abs(x) > _FLAT
    below = 1 + secant_squared * sinh * sinh
    real = ops.where(flat, ops.sign(x), secant_squared * ops.sqrt(1 + sinh * sinh) * sinh / below)
    imag = ops.where(flat, tangent / secant_squared / sinh / sinh, tangent / below)
    real = ops.where(x == 0, x, ops.where(ops.isinf(x) | ops.isfinite(y), real, math.nan))
    return real, ops.where(ops.isinf(x) | (y == 0), ops.copysign(0.0, y), imag)


# These only multiply real functions, so nothing cancels and the parts' own type will do.
exp = elementary("exp", exponential, parts)
sinh, cosh = elementary("sinh", _sinh, parts), elementary("cosh", _cosh, parts)
sin, cos = elementary("sin", turned(_sinh), parts), elementary("cos", lambda x, y: _cosh(-y, x), parts)

expm1, tanh, tan = elementary("expm1", _expm1), elementary("tanh", _tanh), elementary("tan", turned(_tanh))
