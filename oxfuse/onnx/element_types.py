"""ONNX's numbers for element types."""

from functools import cache

from numpy.typing import DTypeLike

from oxfuse.errors import TypeRule
from oxfuse.graph.dtypes import DType, as_dtype, dtype_name

_TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "object",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
    27: "float6_e2m3fn",
    28: "float6_e3m2fn",
}
_CODES = {name: code for code, name in _TYPES.items()}
_PACKED_BITS = {21: 4, 22: 4, 23: 4, 25: 2, 26: 2, 27: 6, 28: 6}
_named = cache(as_dtype)


def element_type(code: int | DTypeLike) -> DType:
    """The type with this number. The builder's users may name a dtype instead."""
    if not isinstance(code, int):
        return as_dtype(code)
    if code not in _TYPES:
        raise TypeRule(f"ONNX element type {code} is not supported")
    return _named(_TYPES[code])


def type_name(code: int) -> str:
    """NumPy's name for the type with this number, supported or not."""
    return _TYPES.get(code) or {14: "complex64", 15: "complex128"}.get(code, "undefined")


def type_code(dtype: DTypeLike) -> int:
    """ONNX's number for an element type."""
    return _CODES[dtype_name(as_dtype(dtype))]


@cache
def stored_bits(dtype: DType) -> int:
    """The width of an element in a file, where the narrowest types are packed."""
    return _PACKED_BITS.get(type_code(dtype), 8 * dtype.itemsize)
