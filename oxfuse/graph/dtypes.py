"""Element types. They are NumPy dtypes; ml_dtypes supplies those that NumPy lacks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from oxfuse.errors import TypeRule
from oxfuse.numerics._types import find_dtype

DType: TypeAlias = np.dtype[Any]
Data: TypeAlias = NDArray[Any]

# NumPy takes microseconds to spell a type.
dtype_name = lru_cache(256)(str)


class DTypes(Set[DType]):
    """A set of element types. It holds and takes their names, so that only listing it imports ml_dtypes."""

    def __init__(self, members: Iterable[DType | str]) -> None:
        self._names: frozenset[str] = (
            members._names if isinstance(members, DTypes) else frozenset(map(dtype_name, members))
        )

    def __contains__(self, dtype: object) -> bool:
        return dtype_name(dtype) in self._names

    def __iter__(self) -> Iterator[DType]:
        return map(find_dtype, sorted(self._names))

    def __len__(self) -> int:
        return len(self._names)

    def __or__(self, other: Set[Any]) -> DTypes:
        return DTypes(self._names | DTypes(other)._names)

    __ror__ = __or__

    def __sub__(self, other: Set[Any]) -> DTypes:
        return DTypes(self._names - DTypes(other)._names)


BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)
# Strings are Python objects, and stay on the host.
OBJECT: DType = np.dtype(object)
# The type of a box, which holds one Python value (see boxes.py).
HOST: DType = np.dtype([("box", object)])

SIGNED = frozenset(np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
UNSIGNED = frozenset(np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
INTEGERS = SIGNED | UNSIGNED
# Arithmetic happens in these two. Narrow types are only moved and cast (rule 10).
WIDE_FLOATS = frozenset({FLOAT32, FLOAT64})
_FLOAT8 = [f"float8_{layout}" for layout in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]
NARROW_FLOATS = DTypes(["float16", "bfloat16", *_FLOAT8, "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"])
NARROW_INTEGERS = DTypes(["int4", "uint4", "int2", "uint2"])
FLOATS = NARROW_FLOATS | WIDE_FLOATS
NUMBERS = INTEGERS | WIDE_FLOATS
CASTABLE = FLOATS | INTEGERS | NARROW_INTEGERS | {BOOL}
# Pairs of wide floats (rule 14). They are only moved, joined and parted, and no backend sees one.
COMPLEX = frozenset({COMPLEX64, COMPLEX128})
INEXACT = FLOATS | COMPLEX
_COMMON = NUMBERS | COMPLEX | {BOOL}


def as_dtype(dtype: DTypeLike) -> DType:
    """The element type that a name, NumPy type or dtype stands for."""
    if isinstance(dtype, np.dtype) and dtype in _COMMON:
        return dtype
    try:
        found = find_dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise TypeRule(f"{dtype!r} is not an element type") from None
    if found.kind in "OUST":
        return OBJECT
    found = found if found.isnative else found.newbyteorder()
    if found not in CASTABLE and found not in COMPLEX and found != HOST:
        raise TypeRule(f"elements of type {found} are not supported")
    return found


def real_dtype(dtype: DType) -> DType:
    """The type of a complex number's parts. Any other type is its own."""
    return FLOAT32 if dtype == COMPLEX64 else FLOAT64 if dtype == COMPLEX128 else dtype


def complex_dtype(dtype: DType) -> DType:
    """The narrowest complex type that holds a float or complex type."""
    return COMPLEX128 if dtype in (FLOAT64, COMPLEX128) else COMPLEX64


def has_mask(data: object) -> bool:
    """Whether this is an array with masked elements, or a list that holds one. `np.asarray` drops a mask."""
    if isinstance(data, list | tuple):
        return not {int, float}.issuperset(map(type, data)) and any(map(has_mask, data))
    return isinstance(data, np.ndarray) and type(data) is not np.ndarray and bool(np.ma.is_masked(data))


def check_unmasked(data: object) -> None:
    if has_mask(data):
        raise TypeRule("a masked array would lose its mask; pass `a.filled(value)` or `a.compressed()`")


def frozen(array: Data) -> Data:
    """A read-only view, so that nothing reached through a graph can change it."""
    view = array.view()
    view.flags.writeable = False
    return view
