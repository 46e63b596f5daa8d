"""ONNX's numbers for element types."""

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from oxfuse.errors import TypeRule
from oxfuse.graph.dtypes import DType, as_dtype

_TYPES: dict[int, DTypeLike] = {
    1: np.float32,
    2: np.uint8,
    3: np.int8,
    4: np.uint16,
    5: np.int16,
    6: np.int32,
    7: np.int64,
    8: object,
    9: np.bool_,
    10: np.float16,
    11: np.float64,
    12: np.uint32,
    13: np.uint64,
    16: ml_dtypes.bfloat16,
    17: ml_dtypes.float8_e4m3fn,
    18: ml_dtypes.float8_e4m3fnuz,
    19: ml_dtypes.float8_e5m2,
    20: ml_dtypes.float8_e5m2fnuz,
    21: ml_dtypes.uint4,
    22: ml_dtypes.int4,
    23: ml_dtypes.float4_e2m1fn,
    24: ml_dtypes.float8_e8m0fnu,
    25: ml_dtypes.uint2,
    26: ml_dtypes.int2,
    27: ml_dtypes.float6_e2m3fn,
    28: ml_dtypes.float6_e3m2fn,
}
_PACKED_BITS = {21: 4, 22: 4, 23: 4, 25: 2, 26: 2, 27: 6, 28: 6}


def element_type(code: int | DTypeLike) -> DType:
    """The type with this number. The builder's users may name a dtype instead."""
    if not isinstance(code, int):
        return as_dtype(code)
    if code not in _TYPES:
        raise TypeRule(f"ONNX element type {code} is not supported")
    return as_dtype(_TYPES[code])


def type_code(dtype: DTypeLike) -> int:
    """ONNX's number for an element type."""
    wanted = as_dtype(dtype)
    return next(code for code, each in _TYPES.items() if wanted == each)


def stored_bits(dtype: DType) -> int:
    """The width of an element in a file, where the narrowest types are packed."""
    return _PACKED_BITS.get(type_code(dtype), 8 * dtype.itemsize)
