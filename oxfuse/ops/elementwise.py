"""Arithmetic, comparison and logic, element by element, with broadcasting."""

import builtins
import math
import operator

import numpy as np
from numpy.typing import DTypeLike

from oxfuse.graph.dtypes import (
    BOOL,
    FLOAT64,
    FLOATS,
    INEXACT,
    INT64,
    INTEGERS,
    NUMBERS,
    SIGNED,
    UINT64,
    UNSIGNED,
    DType,
    as_dtype,
)
from oxfuse.graph.primitives import shared_dtype
from oxfuse.ops import mixed
from oxfuse.ops.array import Array
from oxfuse.ops.mixed import keeping_integers
from oxfuse.ops.parts import each_part, is_complex, or_complex
from oxfuse.ops.promotion import (
    Operand,
    asarray,
    astype,
    promote,
    promote_to_float,
    promoted,
    result_type,
    weak_dtype,
    widened,
)
from oxfuse.ops.recording import emit


@widened
def _compute(op: str, *operands: Array) -> Array:
    return emit(op, *operands)


def _apply(op: str, *operands: Operand) -> Array:
    arrays = promote(*operands)
    return emit(op, *arrays) if arrays[0].dtype in NUMBERS else _compute(op, *arrays)


@or_complex
@keeping_integers(mixed.add, cancels=True)
def add(x1: Operand, x2: Operand, /) -> Array:
    return _apply("bitwise_or" if result_type(x1, x2) == BOOL else "add", x1, x2)


@or_complex
@keeping_integers(mixed.subtract, cancels=True)
def subtract(x1: Operand, x2: Operand, /) -> Array:
    return _apply("subtract", x1, x2)


@or_complex
@keeping_integers(mixed.multiply)
def multiply(x1: Operand, x2: Operand, /) -> Array:
    return _apply("bitwise_and" if result_type(x1, x2) == BOOL else "multiply", x1, x2)


@or_complex
@keeping_integers(mixed.divide)
def divide(x1: Operand, x2: Operand, /) -> Array:
    """True division: integers become floats."""
    return _compute("divide", *promote_to_float(x1, x2))


def truncating_divide(x1: Operand, x2: Operand, /) -> Array:
    """ONNX's Div: integers stay integers, round towards zero, and give 0 when divided by 0."""
    return _apply("divide", x1, x2)


@keeping_integers(mixed.fmod, cancels=True)
def fmod(x1: Operand, x2: Operand, /) -> Array:
    """The remainder with the sign of the dividend."""
    return _apply("remainder", x1, x2)


def _crosses_zero(rest: Array, divisor: Array) -> Array:
    return not_equal(rest, 0) & ((rest < 0) ^ (divisor < 0))


@keeping_integers(mixed.remainder, cancels=True)
@promoted
def remainder(a: Array, b: Array, /) -> Array:
    """The remainder with the sign of the divisor, as Python's `%`."""
    rest = fmod(a, b)
    rest = where(_crosses_zero(rest, b), rest + b, rest)
    return copysign(rest, b) if rest.dtype in FLOATS else rest


@keeping_integers(mixed.floor_divide, cancels=True)
@promoted
def floor_divide(a: Array, b: Array, /) -> Array:
    rest = fmod(a, b)
    step = astype(_crosses_zero(rest, b), a.dtype)
    if a.dtype not in FLOATS:
        return truncating_divide(a, b) - step
    # Taking the remainder off first keeps a quotient just below an integer from rounding up to it.
    quotient = (a - rest) / b - step
    whole = floor(quotient)
    whole = where(quotient - whole > 0.5, whole + 1, whole)
    return where(equal(b, 0), a / b, where(equal(quotient, 0), copysign(0.0, a / b), whole))


@keeping_integers(mixed.fma, cancels=True)
def fma(x1: Operand, x2: Operand, x3: Operand, /) -> Array:
    """x1 * x2 + x3, rounded once."""
    return _compute("fma", *promote_to_float(x1, x2, x3))


def positive(x: Operand, /) -> Array:
    return asarray(x)


@or_complex
def negative(x: Operand, /) -> Array:
    return _apply("negative", x)


@or_complex
def abs(x: Operand, /) -> Array:
    return asarray(x) if result_type(x) == BOOL else _apply("abs", x)


def square(x: Operand, /) -> Array:
    return multiply(x, x)


def reciprocal(x: Operand, /) -> Array:
    return divide(1, x)


@or_complex
@keeping_integers()
def sqrt(x: Operand, /) -> Array:
    return _compute("sqrt", *promote_to_float(x))


def _to_whole(op: str, x: Operand) -> Array:
    return _apply(op, x) if result_type(x) in INEXACT else asarray(x)


def floor(x: Operand, /) -> Array:
    return _to_whole("floor", x)


def ceil(x: Operand, /) -> Array:
    return _to_whole("ceil", x)


def round(x: Operand, /, decimals: int = 0) -> Array:
    """To the nearest multiple of `10 ** -decimals`, ties to even."""
    if is_complex(x):
        return each_part(lambda part: round(part, decimals), asarray(x))
    if (decimals := operator.index(decimals)) == 0:
        return _to_whole("round", x)
    x = asarray(x)
    if x.dtype in FLOATS:
        return _round_floats(x, decimals)
    return x if decimals > 0 else _round_integers(x, -decimals)


@widened
def _round_floats(x: Array, decimals: int) -> Array:
    """By NumPy's steps. Where they would overflow, there are no digits to drop, or none to keep."""
    scale = asarray(float(f"1e{builtins.abs(decimals)}"), x.dtype)
    if decimals > 0:
        return where(isfinite(scaled := x * scale), round(scaled) / scale, x)
    return where(isinf(x), x, where(isinf(scale), x * 0, round(x / scale) * scale))


def _round_integers(x: Array, digits: int) -> Array:
    """Exactly. A multiple that the type lacks wraps."""
    wide = astype(x, UINT64 if x.dtype in UNSIGNED else INT64)
    if digits > 19 or (unit := 10**digits) > np.iinfo(wide.dtype).max:
        return x * 0
    quotient, rest = divmod(wide, unit)
    return astype((quotient + (rest + (quotient & 1) > unit // 2)) * unit, x.dtype)


def trunc(x: Operand, /) -> Array:
    return where(less(x, 0), ceil(x), floor(x))


@or_complex
@widened
def sign(x: Operand, /) -> Array:
    x = asarray(x)
    unit = astype(x > 0, x.dtype) - astype(x < 0, x.dtype)
    return where(isnan(x), x, unit) if x.dtype in FLOATS else unit


def bitcast(x: Operand, dtype: DTypeLike, /) -> Array:
    """The same bits as another type of the same size. Every NaN reads as the positive quiet one."""
    return emit("bitcast", asarray(x), dtype=as_dtype(dtype))


@widened
def signbit(x: Operand, /) -> Array:
    """False for every NaN, whose sign never shows."""
    (x,) = promote_to_float(x)
    shared_dtype([x.value], FLOATS)
    return bitcast(x, f"int{8 * x.dtype.itemsize}") < 0


def copysign(x1: Operand, x2: Operand, /) -> Array:
    a, b = promote_to_float(x1, x2)
    magnitude = abs(a)
    return where(signbit(b), -magnitude, magnitude)


def maximum(x1: Operand, x2: Operand, /) -> Array:
    """NaN if either is, and +0 over -0."""
    return _apply("maximum", x1, x2)


def minimum(x1: Operand, x2: Operand, /) -> Array:
    """NaN if either is, and -0 over +0."""
    return _apply("minimum", x1, x2)


def clip(x: Operand, /, min: Operand | None = None, max: Operand | None = None) -> Array:
    if (dtype := result_type(x)) in INTEGERS:
        # A bound beyond the type's range clips nothing.
        min = None if type(min) is int and min < np.iinfo(dtype).min else min
        max = None if type(max) is int and max > np.iinfo(dtype).max else max
    raised = asarray(x) if min is None else maximum(x, min)
    return raised if max is None else minimum(raised, max)


def where(condition: Operand, x1: Operand, x2: Operand, /) -> Array:
    return emit("where", astype(condition, BOOL), *promote(x1, x2))


def _compare(op: str, x1: Operand, x2: Operand) -> Array:
    """Integers compare by value, even where no type holds both."""
    if _is_beside_floats(x1, x2) or _is_beside_floats(x2, x1):
        if op != "equal":
            return emit(op, *mixed.comparable(x1, x2, strict=op == "less"))
        a_parts, b_parts = mixed.split(x1), mixed.split(x2)
        return equal(a_parts.high, b_parts.high) & equal(a_parts.low, b_parts.low)
    if not {result_type(x1), result_type(x2)} <= INTEGERS:
        return _apply(op, x1, x2)
    a, b = (_holding(x, result_type(x1, x2)) for x in (x1, x2))
    if a.dtype in SIGNED and b.dtype == UINT64:
        return where(a < 0, op != "equal", _apply(op, astype(a, UINT64), b))
    if a.dtype == UINT64 and b.dtype in SIGNED:
        return where(b < 0, False, _apply(op, a, astype(b, UINT64)))
    return _apply(op, a, b)


def _is_beside_floats(x: Operand, other: Operand) -> bool:
    """Whether `x` is an integer and `other` a float. Beside an array, a Python integer takes its type."""
    literal = weak_dtype(x) is not None and weak_dtype(other) is None
    return not literal and result_type(x).kind in "biu" and result_type(other) in FLOATS


def _holding(x: Operand, preferred: DType) -> Array:
    """An integer operand in a type that keeps its value. One beyond every type is an infinity."""
    if type(x) is not int:
        return asarray(x)
    for dtype in (preferred, INT64, UINT64):
        if np.iinfo(dtype).min <= x <= np.iinfo(dtype).max:
            return asarray(x, dtype)
    return asarray(math.inf if x > 0 else -math.inf, FLOAT64)


@or_complex
def equal(x1: Operand, x2: Operand, /) -> Array:
    return _compare("equal", x1, x2)


def not_equal(x1: Operand, x2: Operand, /) -> Array:
    return logical_not(equal(x1, x2))


def less(x1: Operand, x2: Operand, /) -> Array:
    return _compare("less", x1, x2)


def less_equal(x1: Operand, x2: Operand, /) -> Array:
    return _compare("less_equal", x1, x2)


def greater(x1: Operand, x2: Operand, /) -> Array:
    return less(x2, x1)


def greater_equal(x1: Operand, x2: Operand, /) -> Array:
    return less_equal(x2, x1)


def isnan(x: Operand, /) -> Array:
    return not_equal(x, x)


@or_complex
@widened
def isinf(x: Operand, /) -> Array:
    return equal(abs(x), math.inf)


@or_complex
@widened
def isfinite(x: Operand, /) -> Array:
    return less(abs(x), math.inf)


def logical_and(x1: Operand, x2: Operand, /) -> Array:
    return bitwise_and(astype(x1, BOOL), astype(x2, BOOL))


def logical_or(x1: Operand, x2: Operand, /) -> Array:
    return bitwise_or(astype(x1, BOOL), astype(x2, BOOL))


def logical_xor(x1: Operand, x2: Operand, /) -> Array:
    return bitwise_xor(astype(x1, BOOL), astype(x2, BOOL))


def logical_not(x: Operand, /) -> Array:
    return logical_xor(x, True)


def bitwise_and(x1: Operand, x2: Operand, /) -> Array:
    return _apply("bitwise_and", x1, x2)


def bitwise_or(x1: Operand, x2: Operand, /) -> Array:
    return _apply("bitwise_or", x1, x2)


def bitwise_xor(x1: Operand, x2: Operand, /) -> Array:
    return _apply("bitwise_xor", x1, x2)


def bitwise_invert(x: Operand, /) -> Array:
    dtype = result_type(x)
    return bitwise_xor(x, True if dtype == BOOL else int(np.iinfo(dtype).max) if dtype in UNSIGNED else -1)


def bitwise_left_shift(x1: Operand, x2: Operand, /) -> Array:
    return _apply("shift_left", x1, x2)


def bitwise_right_shift(x1: Operand, x2: Operand, /) -> Array:
    return _apply("shift_right", x1, x2)
