"""Pointwise arithmetic, and the elementary functions."""

from collections.abc import Callable
from typing import Any

from oxfuse import ops
from oxfuse.graph.dtypes import INTEGERS
from oxfuse.ops.array import Array
from oxfuse.torch.aten.table import Scalar, converted, pointwise, rule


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
for _name in ("atan2", "copysign", "floor_divide", "fmod", "hypot", "logaddexp", "remainder"):
    binary(getattr(ops, _name), _name)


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
