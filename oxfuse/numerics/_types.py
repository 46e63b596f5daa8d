"""Facts about element types. NumPy's `kind` does not tell those of ml_dtypes apart.

ml_dtypes can take a second to import, so it waits until one of its types is asked for.
"""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]


def find_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """`np.dtype`, which also knows names such as "bfloat16"."""
    try:
        return np.dtype(dtype)
    except TypeError:
        if not isinstance(dtype, str):
            raise
    import_module("ml_dtypes")  # It gives NumPy the names of its types.
    return np.dtype(dtype)


def _library_of(dtype: np.dtype[Any]) -> Any:
    return np if issubclass(dtype.type, np.number) else import_module("ml_dtypes")


def float_limits(dtype: np.dtype[Any]) -> Any:
    return _library_of(dtype).finfo(dtype.type)


def integer_limits(dtype: np.dtype[Any]) -> Any:
    return _library_of(dtype).iinfo(dtype.type)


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
        return int(float_limits(dtype).bits)
    if is_integer(dtype):
        return int(integer_limits(dtype).bits)
    return 8 * dtype.itemsize


def native(x: Array) -> Array:
    """`x` in this machine's byte order, so that its bits can be read through a view."""
    x = np.asarray(x)
    return x if x.dtype.isnative else x.byteswap().view(np.dtype(x.dtype.type))


def unsigned(x: Array) -> Array:
    """A view of a native array's bits."""
    return x.view(f"u{x.dtype.itemsize}")


def as_pairs(z: Array) -> Array:
    """A view of a native complex array as reals, with a last axis for the real and the imaginary part."""
    return z[..., None].view(z.real.dtype)


def from_pairs(pairs: Array) -> Array:
    """The inverse of `as_pairs`."""
    return np.ascontiguousarray(pairs).view(np.complex64 if pairs.itemsize == 4 else np.complex128)[..., 0]
