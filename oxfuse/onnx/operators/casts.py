"""Conversions between element types, where ONNX prescribes more than rules 1 and 11."""

import math

from numpy.typing import DTypeLike

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph.dtypes import (
    BOOL,
    FLOAT64,
    FLOATS,
    INT64,
    INTEGERS,
    NARROW_INTEGERS,
    OBJECT,
    UINT8,
    DType,
)
from oxfuse.numerics._types import integer_limits
from oxfuse.onnx.element_types import element_type
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.quantization import saturating_cast

_POWER_OF_TWO = "float8_e8m0fnu"
# Added to the bits of a float64, each carries into the exponent exactly if that mode rounds up.
_CARRIES = {"down": 0, "nearest": 1 << 51, "up": (1 << 52) - 1}


def _to_power_of_two(x: Array, saturate: int, round_mode: str) -> Array:
    if round_mode not in _CARRIES:
        raise InvalidAttribute(f"round_mode is one of {list(_CARRIES)}, not {round_mode!r}")
    x = ops.astype(x, FLOAT64)
    inside = ops.clip(x, 2.0**-127, 2.0**127)
    exponent = (ops.bitcast(inside, INT64) + _CARRIES[round_mode]) & (0x7FF << 52)
    valid = ops.equal(inside, inside if saturate else x)
    return ops.astype(ops.where(valid, ops.bitcast(exponent, FLOAT64), math.nan), _POWER_OF_TWO)


def _zero_outside(x: Array, target: DType) -> Array:
    """The operator's text leaves such a float undefined, and its node tests give 0."""
    limits = integer_limits(target)
    x = ops.astype(x, FLOAT64)
    return ops.where((limits.min - 1 < x) & (x < limits.max + 1), x, 0)


@operator("Cast")
def cast(input: Array, *, to: int | DTypeLike, saturate: int = 1, round_mode: str = "up") -> Array:
    target = element_type(to)
    if input.dtype == target:
        return input
    if target == OBJECT:
        exact = input.dtype if input.dtype in INTEGERS else FLOAT64 if input.dtype in FLOATS else INT64
        return ops.emit("format_numbers", ops.astype(input, exact))
    if input.dtype == OBJECT:
        input = ops.emit("parse_numbers", input, dtype=FLOAT64 if target in FLOATS else INT64)
    if target.name == _POWER_OF_TWO:
        return _to_power_of_two(input, saturate, round_mode)
    if saturate and target.name.startswith("float8"):
        return saturating_cast(input, target)
    if input.dtype in FLOATS and target in NARROW_INTEGERS and target.name.startswith("int"):
        input = _zero_outside(input, target)
    return ops.astype(input, target)


@operator("CastLike", since=15)
def cast_like(input: Array, target_type: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return cast(input, to=target_type.dtype, saturate=saturate, round_mode=round_mode)


@operator("BitCast", since=26)
def bit_cast(input: Array, *, to: int | DTypeLike) -> Array:
    target = element_type(to)
    bits = ops.astype(input, UINT8) if input.dtype == BOOL else input
    return ops.astype(ops.bitcast(bits, UINT8 if target == BOOL else target), target)
