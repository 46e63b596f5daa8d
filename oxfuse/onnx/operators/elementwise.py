"""Arithmetic, comparison and logic."""

import functools
from collections.abc import Callable, Collection

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, TypeRule
from oxfuse.graph.dtypes import BOOL, FLOAT64, FLOATS, INTEGERS, DType
from oxfuse.numerics.functions import FUNCTIONS
from oxfuse.onnx.operators.operands import same_type
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array

_NUMBERS = FLOATS | INTEGERS
_LARGEST_FLOAT32 = float.fromhex("0x1.fffffep127")


def _check(allowed: Collection[DType] | None, *operands: Array) -> None:
    same_type(*operands)
    if allowed is not None and operands[0].dtype not in allowed:
        raise TypeRule(f"operands of type {operands[0].dtype} are not allowed")


def _unary(name: str, function: Callable[[Array], Array], allowed: Collection[DType], since: int = 1) -> None:
    @operator(name, since)
    def unary(x: Array) -> Array:
        _check(allowed, x)
        return function(x)


def _binary(
    name: str,
    function: Callable[[Array, Array], Array],
    allowed: Collection[DType] | None,
    since: int = 1,
) -> None:
    @operator(name, since)
    def binary(a: Array, b: Array) -> Array:
        _check(allowed, a, b)
        return function(a, b)


for _name in set(FUNCTIONS) - {"expm1", "log1p", "log2"}:
    _unary(_name.capitalize(), getattr(ops, _name), FLOATS)
_unary("Expm1", ops.expm1, FLOATS, since=29)
_unary("Log1p", ops.log1p, FLOATS, since=29)
_unary("Sqrt", ops.sqrt, FLOATS)
_unary("Reciprocal", ops.reciprocal, FLOATS)
_unary("Floor", ops.floor, FLOATS)
_unary("Ceil", ops.ceil, FLOATS)
_unary("Round", ops.round, FLOATS, since=11)
_unary("IsNaN", ops.isnan, FLOATS, since=9)
_unary("Neg", ops.negative, _NUMBERS)
_unary("Abs", ops.abs, _NUMBERS)
_unary("Sign", ops.sign, _NUMBERS, since=9)
_unary("Not", ops.logical_not, {BOOL})
_unary("BitwiseNot", ops.bitwise_invert, INTEGERS, since=18)

_binary("Add", ops.add, _NUMBERS)
_binary("Sub", ops.subtract, _NUMBERS)
_binary("Mul", ops.multiply, _NUMBERS)
_binary("Div", ops.truncating_divide, _NUMBERS)
_binary("Equal", ops.equal, None)
_binary("Less", ops.less, _NUMBERS)
_binary("Greater", ops.greater, _NUMBERS)
_binary("LessOrEqual", ops.less_equal, _NUMBERS, since=12)
_binary("GreaterOrEqual", ops.greater_equal, _NUMBERS, since=12)
_binary("And", ops.logical_and, {BOOL})
_binary("Or", ops.logical_or, {BOOL})
_binary("Xor", ops.logical_xor, {BOOL})
_binary("BitwiseAnd", ops.bitwise_and, INTEGERS, since=18)
_binary("BitwiseOr", ops.bitwise_or, INTEGERS, since=18)
_binary("BitwiseXor", ops.bitwise_xor, INTEGERS, since=18)


@ops.widened
def _from_the_left(function: Callable[[Array, Array], Array], *operands: Array) -> Array:
    return functools.reduce(function, operands)


def _variadic(name: str, function: Callable[[Array, Array], Array]) -> None:
    @operator(name)
    def variadic(first: Array, *others: Array) -> Array:
        _check(_NUMBERS, first, *others)
        return _from_the_left(function, first, *others)


_variadic("Sum", ops.add)
_variadic("Max", ops.maximum)
_variadic("Min", ops.minimum)


@operator("Mean")
@ops.widened
def mean(first: Array, *others: Array) -> Array:
    _check(FLOATS, first, *others)
    return _from_the_left(ops.add, first, *others) / (1 + len(others))


@operator("Mod", since=10)
def mod(a: Array, b: Array, *, fmod: int = 0) -> Array:
    _check(_NUMBERS, a, b)
    return ops.fmod(a, b) if fmod else ops.remainder(a, b)


@operator("BitShift", since=11)
def bit_shift(x: Array, y: Array, *, direction: str) -> Array:
    _check(INTEGERS, x, y)
    if direction not in ("LEFT", "RIGHT"):
        raise InvalidAttribute(f"direction is LEFT or RIGHT, not {direction!r}")
    return x << y if direction == "LEFT" else x >> y


@operator("Pow")
def pow(x: Array, y: Array) -> Array:
    if x.dtype in FLOATS:
        return ops.widened(lambda base: ops.float_power(base, y))(x)
    if y.dtype in FLOATS:
        return ops.astype(ops.float_power(ops.astype(x, FLOAT64), y), x.dtype)
    return ops.astype(
        ops.pow(*(ops.astype(each, "int64") if x.dtype != y.dtype else each for each in (x, y))), x.dtype
    )


@operator("IsInf", since=10)
@ops.widened
def is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    if detect_negative and detect_positive:
        return ops.isinf(x)
    return ops.isinf(x) & ops.where(x < 0, bool(detect_negative), bool(detect_positive))


@operator("Where", since=9)
def where(condition: Array, x: Array, y: Array) -> Array:
    _check({BOOL}, condition)
    same_type(x, y)
    return ops.where(condition, x, y)


@operator("Clip")
def clip_by_attributes(
    input: Array, *, min: float = -_LARGEST_FLOAT32, max: float = _LARGEST_FLOAT32
) -> Array:
    return ops.clip(input, min, max)


@operator("Clip", since=11)
def clip(input: Array, min: Array | None = None, max: Array | None = None) -> Array:
    low, high = (None if bound is None else ops.astype(bound, input.dtype) for bound in (min, max))
    return ops.clip(input, low, high)
