"""Facts about element types. NumPy's `kind` does not tell those of ml_dtypes apart."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@cache
def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.name.startswith(("float", "bfloat"))


@cache
def is_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.name.startswith(("int", "uint"))


@cache
def bit_width(dtype: np.dtype[Any]) -> int:
    """The bits that hold a value. Types narrower than a byte use its low bits."""
    if is_float(dtype):
        return int(ml_dtypes.finfo(dtype.type).bits)  # type: ignore[no-untyped-call]
    if is_integer(dtype):
        return int(ml_dtypes.iinfo(dtype.type).bits)  # type: ignore[no-untyped-call]
    return 8 * dtype.itemsize


def native(x: Array) -> Array:
    """`x` in this machine's byte order, so that its bits can be read through a view."""
    x = np.asarray(x)
    return x if x.dtype.isnative else x.byteswap().view(np.dtype(x.dtype.type))


def unsigned(x: Array) -> Array:
    """A view of a native array's bits."""
    return x.view(f"u{x.dtype.itemsize}")
