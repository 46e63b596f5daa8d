"""Pointwise arithmetic, and the elementary functions."""

import math
from collections.abc import Callable
from typing import Any

from oxfuse import ops
from oxfuse.graph.dtypes import COMPLEX, FLOAT64, INT64, INTEGERS
from oxfuse.ops import everyday
from oxfuse.ops.array import Array
from oxfuse.torch.aten.table import NATIVE, Result, Scalar, converted, pointwise, rule, widened

_LN_2 = 0.6931471805599453


def scaled(x: Array, factor: Array) -> Array:
    return x if ops.known_numbers(factor) == 1 else x * factor


def unary(function: Callable[[Array], Array], *names: str) -> None:
    @pointwise(*names)
    def applied(x: Array) -> Array:
        return function(x)


def binary(function: Callable[[Array, Array], Array], *names: str) -> None:
    @pointwise(*names)
    def applied(x: Array, other: Array) -> Array:
        return function(x, other)


_SAME_NAME = (
    "acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log10 log1p log2 reciprocal"
)
for _name in f"{_SAME_NAME} sin sinh sqrt tan tanh trunc".split():
    unary(getattr(ops, _name), _name)
unary(ops.negative, "neg")
unary(lambda x: 1 / ops.sqrt(x), "rsqrt")

binary(ops.multiply, "mul")
binary(ops.maximum, "maximum", "clamp_min")
binary(ops.minimum, "minimum", "clamp_max")
for _name in ("atan2", "copysign", "floor_divide", "fmod", "hypot", "remainder"):
    binary(getattr(ops, _name), _name)
for _name in ("deg2rad", "rad2deg", "exp2"):
    unary(getattr(everyday, _name), _name)
for _name in ("fmax", "fmin"):
    binary(getattr(everyday, _name), _name)
binary(ops.bitwise_left_shift, "bitwise_left_shift", "__lshift__")
binary(ops.bitwise_right_shift, "bitwise_right_shift", "__rshift__")
NATIVE.update(["gcd", "gcd_", "lcm", "lcm_"])
unary(lambda x: x - ops.trunc(x), "frac")
binary(lambda x, at_zero: ops.where(x == 0, at_zero, ops.astype(x > 0, x.dtype)), "heaviside")


@rule("abs")
def absolute(x: Array) -> Array:
    return abs(x)


@pointwise("add")
def add(x: Array, other: Array, alpha: Array) -> Array:
    return x + scaled(other, alpha)


@pointwise("sub")
def subtract(x: Array, other: Array, alpha: Array) -> Array:
    return x - scaled(other, alpha)


@pointwise("rsub")
def subtract_from(x: Array, other: Array, alpha: Array) -> Array:
    return other - scaled(x, alpha)


@pointwise("div")
def divide(x: Array, other: Array, rounding_mode: str | None = None) -> Array:
    if rounding_mode == "floor":
        return x // other
    if rounding_mode == "trunc":
        return ops.truncating_divide(x, other) if x.dtype in INTEGERS else ops.trunc(x / other)
    return x / other


binary(ops.pow, "pow")

# PyTorch takes these powers as roots, which differ at -0 and -inf.
_ROOTS: dict[Any, Callable[[Array], Array]] = {0.5: ops.sqrt, -0.5: lambda x: 1 / ops.sqrt(x)}


@pointwise("pow.Tensor_Scalar")
def power(x: Array, exponent: Scalar) -> Array:
    return _ROOTS[exponent](x) if exponent in _ROOTS else x ** converted(exponent, x.dtype)


@pointwise("addcmul")
def add_product(x: Array, first: Array, second: Array, value: Array) -> Array:
    return x + scaled(first, value) * second


@pointwise("addcdiv")
def add_quotient(x: Array, first: Array, second: Array, value: Array) -> Array:
    return x + scaled(first, value) / second


@pointwise("lerp")
def lerp(start: Array, end: Array, weight: Array) -> Array:
    """From the nearer end, so that a weight of 1 gives `end`."""
    gap = end - start
    return ops.where(abs(weight) < 0.5, start + weight * gap, end - gap * (1 - weight))


@pointwise("clamp")
def clamp(x: Array, low: Array | None, high: Array | None) -> Array:
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


@pointwise("sign", "sgn")
def sign(x: Array) -> Array:
    """As in PyTorch, 0 for a real NaN."""
    return ops.sign(x) if x.dtype in COMPLEX else ops.astype(x > 0, x.dtype) - ops.astype(x < 0, x.dtype)


@pointwise("round")
def rounded(x: Array, decimals: int = 0) -> Array:
    return ops.round(x, decimals)


@rule("nan_to_num", widens=False)
def nan_to_num(x: Array, nan: float | None, high: float | None, low: float | None) -> Array:
    return everyday.nan_to_num(x, nan=0.0 if nan is None else nan, posinf=high, neginf=low)


@rule("nextafter", widens=False)
def nextafter(x: Array, other: Array, result: Result) -> Array:
    return ops.nextafter(converted(x, result.dtype), converted(other, result.dtype))


@pointwise("logaddexp")
def logaddexp(x: Array, other: Array) -> Array:
    if x.dtype not in COMPLEX:
        return ops.logaddexp(x, other)
    first = ops.real(x) < ops.real(other)
    small, large = ops.where(first, x, other), ops.where(first, other, x)
    return ops.where(ops.real(small) == -math.inf, large, large + ops.log1p(ops.exp(small - large)))


@pointwise("logaddexp2")
def logaddexp2(x: Array, other: Array) -> Array:
    rest = ops.log1p(everyday.exp2(-abs(x - other))) / _LN_2
    return ops.where(x == other, x + 1, ops.maximum(x, other) + rest)


def _power_of_two(exponent: Array) -> Array:
    return ops.bitcast((exponent + 1023) << 52, FLOAT64)


@rule("ldexp")
def ldexp(x: Array, exponent: Array, result: Result) -> Array:
    if exponent.dtype not in INTEGERS or x.dtype in COMPLEX:
        x, exponent = (widened(converted(each, result.dtype)) for each in (x, exponent))
        return x * everyday.exp2(exponent)
    # In three steps, since the power itself may overflow. The largest comes last, and alone can round.
    rest = ops.clip(converted(exponent, INT64), -3066, 3066)
    last = ops.clip(rest, -1022, 1022)
    middle = ops.clip(rest - last, -1022, 1022)
    return (
        converted(x, FLOAT64)
        * _power_of_two(rest - last - middle)
        * _power_of_two(middle)
        * _power_of_two(last)
    )


@rule("frexp")
def frexp(x: Array) -> list[Array]:
    wide = converted(x, FLOAT64)
    shift = ops.where(abs(wide) < 1, 64, 0)  # Subnormals become normal.
    bits = ops.bitcast(wide * _power_of_two(shift), INT64)
    exponent, plain = ((bits >> 52) & 0x7FF) - 1022, ops.isfinite(x) & (x != 0)
    fraction = ops.bitcast(bits - (exponent << 52), FLOAT64)
    return [ops.where(plain, fraction, wide), ops.where(plain, exponent - shift, 0)]
