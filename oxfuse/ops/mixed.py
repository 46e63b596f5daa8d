"""Integers among floats: comparisons are exact, and arithmetic rounds only its result.

Promotion alone would round a timestamp to float32, or an int64 beyond 2**53 to float64, before it is
used. An element whose integers the result's type holds is still computed in that type, and any other
in float64, or in pairs of float64 where digits may cancel.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from oxfuse.graph.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, INTEGERS, DType
from oxfuse.ops.array import Array
from oxfuse.ops.promotion import Operand, asarray, astype, result_type, weak_dtype
from oxfuse.ops.recording import emit, with_custom_vjp

Function = TypeVar("Function", bound=Callable[..., Array])

MAX_CONSECUTIVE = 2**24
"""Float32 holds every integer up to this one."""

# A float64 times this is just over half the distance to its neighbour.
_OVER_HALF_AN_ULP = 2.0**-53 + 2.0**-105


class Split(NamedTuple):
    """A number as the sum of two float64, the second of which is a small correction."""

    high: Array
    low: Array

    def negated(self) -> "Split":
        return Split(-self.high, -self.low)

    def fits(self, dtype: DType) -> Array:
        return cast("Array", (astype(astype(self.high, dtype), FLOAT64) == self.high) & (self.low == 0))

    def rounded(self, dtype: DType) -> Array:
        total, error = two_sum(self.high, self.low)
        if dtype != FLOAT64:
            # Rounding to odd first, so that only the last rounding counts.
            bits = emit("bitcast", total, dtype=INT64)
            odd = (bits - astype((error < 0) ^ (total < 0), INT64)) | 1
            total = emit("where", error == 0, total, emit("bitcast", odd, dtype=FLOAT64))
        # A correction would lose the sign of a zero, and that of an infinity is NaN.
        corrects = (self.low != 0) & (abs(self.low) < math.inf)
        return astype(emit("where", corrects, total, self.high), dtype)


def may_round(x: Operand, dtype: DType) -> bool:
    """Whether `x` holds integers that this float type may lack."""
    if type(x) is int:
        return abs(x) > (MAX_CONSECUTIVE if dtype == FLOAT32 else 2**53)
    found = result_type(x)
    return found in INTEGERS and found.itemsize >= dtype.itemsize


def split(x: Operand) -> Split:
    """The nearest float64, and exactly what that lacks."""
    high = asarray(x, FLOAT64)
    if type(x) is int:
        return Split(high, asarray(x - int(float(x)), FLOAT64))
    if not may_round(x, FLOAT64):
        return Split(high, asarray(0, FLOAT64))
    x = asarray(x)
    last = x & 0x7FF  # The other 53 bits convert exactly.
    return Split(high, astype(x - last, FLOAT64) - high + astype(last, FLOAT64))


def comparable(x1: Operand, x2: Operand, strict: bool) -> tuple[Array, Array]:
    """An integer and a float, in either order, as float64 for which `<` (`strict`) or `<=` has their answer.

    An integer is below a float just if it is so when rounded down, and at most one when rounded up.
    """
    return _directed(x1, up=not strict), _directed(x2, up=strict)


def _directed(x: Operand, up: bool) -> Array:
    if not may_round(x, FLOAT64):
        return asarray(x, FLOAT64)
    high, low = split(x)
    step = abs(high) * _OVER_HALF_AN_ULP
    return emit("where", low > 0, high + step, high) if up else emit("where", low < 0, high - step, high)


def _rounded_integers(operands: Sequence[Operand], dtype: DType) -> list[int]:
    """The positions of the operands that may lose digits on their way to a result of this type."""
    if all(type(x) is Array and x.dtype is dtype for x in operands) or dtype not in FLOATS:
        return []
    # As in NumPy, a Python integer beside an array of floats is a float of that type.
    literals = not any(weak_dtype(x) is None and result_type(x) in FLOATS for x in operands)
    return [i for i, x in enumerate(operands) if (literals or weak_dtype(x) is None) and may_round(x, dtype)]


def keeping_integers(
    exact: Callable[..., Split | Array] | None = None, *, cancels: bool = False
) -> Callable[[Function], Function]:
    """Make an elementwise function use the whole of each integer that the type of its result lacks.

    `exact` is the function of `Split`s; without one, the function itself runs in float64. If digits
    can cancel, a large Python float counts as such an integer: `1700000000 - 1700000005.0` is -5.
    """

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def wrapper(*operands: Any) -> Array:
            plain = function(*operands)
            dtype = plain.dtype
            if (dtype == FLOAT64 and exact is None) or not (integers := _rounded_integers(operands, dtype)):
                return plain
            parts = [split(x) for x in operands]
            fits = [parts[i].fits(dtype) for i in integers]
            if cancels and dtype == FLOAT32:
                small = functools.reduce(operator.and_, (_is_small(parts[i]) for i in integers))
                fits += [small | _is_small(part) | part.fits(dtype) for part in parts]
            wide = exact(*parts) if exact else function(*(part.high for part in parts))
            result = wide.rounded(dtype) if isinstance(wide, Split) else astype(wide, dtype)
            # The two differ only by rounding, so they have one derivative.
            return with_custom_vjp(
                "cast", emit("where", functools.reduce(operator.and_, fits), plain, result), plain
            )

        return cast("Function", wrapper)

    return decorate


def _is_small(x: Split) -> Array:
    return abs(x.high) < MAX_CONSECUTIVE


def two_sum(a: Array, b: Array) -> Split:
    total = a + b
    from_b = total - a
    return Split(total, (a - (total - from_b)) + (b - from_b))


def add(a: Split, b: Split) -> Split:
    total, error = two_sum(a.high, b.high)
    return Split(total, error + (a.low + b.low))


def subtract(a: Split, b: Split) -> Split:
    return add(a, b.negated())


def multiply(a: Split, b: Split) -> Split:
    product = a.high * b.high
    return Split(product, emit("fma", a.high, b.high, -product) + (a.low * b.high + a.high * b.low))


def fma(a: Split, b: Split, c: Split) -> Split:
    return add(multiply(a, b), c)


def divide(a: Split, b: Split) -> Split:
    quotient = a.high / b.high
    rest = emit("fma", -quotient, b.high, a.high) + (a.low - quotient * b.low)
    return Split(quotient, rest / b.high)


def _select(condition: Array, yes: Split, no: Split) -> Split:
    return Split(emit("where", condition, yes.high, no.high), emit("where", condition, yes.low, no.low))


def _modulo(a: Split, b: Split, negative: Array) -> Split:
    """What is left of `a` after the whole multiples of `b`, below zero where `negative`."""
    a, b = _select(negative, a.negated(), a), _select(b.high < 0, b.negated(), b)
    high = emit("remainder", a.high, b.high) + 0  # A zero takes its sign at the end.
    # Each time that the divisor went in, its own correction was left out.
    missed = emit("where", b.low == 0, b.low, emit("round", (a.high - high) / b.high) * b.low)
    rest = two_sum(high, emit("remainder", a.low - missed, b.high))
    for _ in range(2):
        rest = _select(rest.high + rest.low < 0, add(rest, b), rest)
    less = subtract(rest, b)
    rest = _select(less.high + less.low >= 0, less, rest)
    return _select(negative, rest.negated(), rest)


def fmod(a: Split, b: Split) -> Split:
    return _modulo(a, b, 1 / a.high < 0)


def remainder(a: Split, b: Split) -> Split:
    return _modulo(a, b, b.high < 0)


def floor_divide(a: Split, b: Split) -> Split:
    rest, ratio = remainder(a, b), a.high / b.high
    high, low = divide(two_sum(*subtract(a, rest)), b)
    whole = emit("round", high)
    found = Split(emit("where", whole == 0, ratio * 0, whole), emit("round", high - whole + low))
    # An infinite divisor leaves a quotient of 0, or of -1 if the remainder had to cross zero.
    limit = emit("where", abs(rest.high) == math.inf, ratio - 1, ratio)
    return _select((b.high == 0) | (abs(b.high) == math.inf), Split(limit, b.low), found)
