"""Special functions. Each is computed in float64, and rounded once."""

import math
from collections.abc import Sequence
from fractions import Fraction

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT64
from oxfuse.ops import everyday, special
from oxfuse.ops.array import Array
from oxfuse.torch.aten.arithmetic import binary, clamp, unary
from oxfuse.torch.aten.table import converted, pointwise

_HALF_SQRT_PI = math.sqrt(math.pi) / 2
# Winitzki's constant, with which his closed form for erfinv is within 0.2%.
_WINITZKI = 0.147

unary(special.erfc, "erfc")
unary(special.erfcx, "special_erfcx")
unary(special.entr, "special_entr")
unary(special.log_ndtr, "special_log_ndtr")
unary(everyday.sinc, "sinc")
binary(special.xlogy, "xlogy")
binary(special.xlog1py, "special_xlog1py")


@pointwise("logit")
def logit(x: Array, eps: float | None) -> Array:
    return special.logit(
        x if eps is None or eps < 0 else clamp(x, converted(eps, x.dtype), 1 - converted(eps, x.dtype))
    )


@pointwise("logit_backward")
def logit_backward(g: Array, x: Array, eps: float | None) -> Array:
    low, outside = (0.0, math.nan) if eps is None or eps < 0 else (eps, 0.0)
    edge = converted(low, x.dtype)
    return ops.where((x < edge) | (x > 1 - edge), outside, g / (x * (1 - x)))


def _inverse_erf(x: Array, tail: Array, precise: bool) -> Array:
    """`tail` is `1 - abs(x)`, with all its digits. Each of Halley's steps triples the digits of a guess."""
    square, log_tail = x * x, ops.log(tail)
    near = x * _HALF_SQRT_PI * ((square * (7 * math.pi * math.pi / 480) + math.pi / 12) * square + 1)
    logarithm = ops.log(tail * (2 - tail))
    half = logarithm / 2 + 2 / (math.pi * _WINITZKI)
    far = ops.sqrt(ops.sqrt(half * half - logarithm / _WINITZKI) - half)
    for _ in range(2 if precise else 1):
        step = (x - ops.erf(near)) * _HALF_SQRT_PI * ops.exp(near * near)
        near = near + step / (1 - near * step)
        # In the tail, the equation is that of the logarithms.
        scaled = special.erfcx(far)
        slope = 1 / (scaled * _HALF_SQRT_PI)
        step = (ops.log(scaled) - ops.fma(far, far, log_tail)) / slope
        far = far + step / (1 + step * (slope / 2 - far))
    return ops.copysign(ops.where(tail > 0.5, near, ops.where(tail == 0, math.inf, far)), x)


@pointwise("erfinv")
def erfinv(x: Array) -> Array:
    wide = converted(x, FLOAT64)
    return _inverse_erf(wide, 1 - abs(wide), x.dtype == FLOAT64)


@pointwise("special_ndtri")
def ndtri(p: Array) -> Array:
    wide = converted(p, FLOAT64)
    return _inverse_erf(wide * 2 - 1, ops.minimum(wide, 1 - wide) * 2, p.dtype == FLOAT64) * math.sqrt(2)


def polynomial(coefficients: Sequence[Fraction], x: Array) -> Array:
    """By Horner's rule. The constant term is first."""
    y = converted(float(coefficients[-1]), x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        y = y * x + float(coefficient)
    return y


def _bessel(x: Array, order: int, scaled: bool) -> Array:
    """`I(x)`, or `I(x) * exp(-abs(x))`, by a power series up to 20 and an asymptotic one beyond."""
    x = converted(x, FLOAT64)
    size, terms = abs(x), [Fraction(1)]
    for k in range(1, 26):
        terms.append(terms[-1] * Fraction((2 * k - 1) ** 2 - 4 * order**2, 8 * k))
    far = polynomial(terms, 1 / size) / (ops.sqrt(size) * math.sqrt(math.tau))
    near = polynomial(
        [Fraction(1, math.factorial(k) * math.factorial(k + order)) for k in range(37)], x * x / 4
    )
    near = near * size / 2 if order else near
    if scaled:
        near = near * ops.exp(-size)
    else:
        root = ops.exp(size / 2)  # The whole power would overflow before the result does.
        far = ops.where(ops.isinf(size), size, far * root * root)
    y = ops.where(size <= 20, near, far)
    return ops.copysign(y, x) if order else y


@pointwise("i0", "special_modified_bessel_i0")
def bessel_i0(x: Array) -> Array:
    return _bessel(x, 0, scaled=False)


unary(lambda x: _bessel(x, 1, scaled=False), "special_i1", "special_modified_bessel_i1")
unary(lambda x: _bessel(x, 0, scaled=True), "special_i0e")
unary(lambda x: _bessel(x, 1, scaled=True), "special_i1e")
