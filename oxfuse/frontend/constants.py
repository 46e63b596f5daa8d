"""The array API standard's constants and element types. The types are NumPy's dtypes."""

from math import e, inf, nan, pi

import numpy as np

__all__ = [
    "bool",
    "complex64",
    "complex128",
    "e",
    "float16",
    "float32",
    "float64",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "nan",
    "newaxis",
    "pi",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]

newaxis = None

bool = np.dtype(np.bool_)
int8, int16, int32, int64 = map(np.dtype, ("int8", "int16", "int32", "int64"))
uint8, uint16, uint32, uint64 = map(np.dtype, ("uint8", "uint16", "uint32", "uint64"))
complex64, complex128 = map(np.dtype, ("complex64", "complex128"))
float16, float32, float64 = map(np.dtype, ("float16", "float32", "float64"))
