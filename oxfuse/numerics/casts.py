"""Conversions between element types (rules 1 and 11)."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from oxfuse.numerics._rounding import round_to_odd, sum_to_odd
from oxfuse.numerics._types import (
    Array,
    bit_width,
    find_dtype,
    from_pairs,
    integer_limits,
    is_float,
    is_integer,
    native,
)
from oxfuse.numerics.digests import canonical_bits, canonical_nans
from oxfuse.numerics.mode import ieee_mode


@ieee_mode()
def cast(x: Array, dtype: DTypeLike) -> Array:
    """`x` as another type, rounded once from its value.

    Floats become integers by truncating and saturating, with NaN as 0. Integers wrap. Anything but
    zero is `True`. A float too large for a narrow float becomes infinite, or NaN if the type has no
    infinity, or the largest value if it has neither. float8_e8m0fnu has no even digit, so its ties go up.
    """
    x, target = native(x), find_dtype(dtype)
    if x.dtype == target:
        return x.copy()
    if target.kind == "c":
        part = np.finfo(target).dtype
        imag = cast(x.imag, part) if x.dtype.kind == "c" else np.zeros(x.shape, part)
        return from_pairs(np.stack([cast(x.real, part), imag], -1))
    if x.dtype.kind == "c" and target.kind == "b":
        return np.asarray(x != 0)
    if not all(t.kind == "b" or is_float(t) or is_integer(t) for t in (x.dtype, target)):
        raise TypeError(f"cannot cast {x.dtype} to {target}")
    x = _widen(x)
    if target.kind == "b":
        return np.asarray(x != 0)
    if is_float(target):
        return _to_float(x, target)
    if is_float(x.dtype):
        x = _truncate(x, target)
    if bit_width(target) < 8:
        return _from_bits(x.astype(np.uint8), target)
    return x.astype(target)


@ieee_mode()
def bitcast(x: Array, dtype: DTypeLike) -> Array:
    """The bits of `x` read as another type of the same size. Every NaN has the same bits."""
    x, target = np.asarray(x), find_dtype(dtype)
    if bit_width(x.dtype) != bit_width(target):
        raise TypeError(f"cannot read the bits of {x.dtype} as {target}, which has another size")
    return _from_bits(canonical_bits(x), target)


def _from_bits(bits: Array, target: np.dtype[Any]) -> Array:
    if target.kind == "b":
        return np.asarray(bits != 0)
    if bit_width(target) < 8:
        bits = np.asarray(bits & ((1 << bit_width(target)) - 1))
    return bits.view(target)


def _widen(x: Array) -> Array:
    """The same values in a type that NumPy computes with."""
    if is_float(x.dtype):
        return x.astype(np.float32) if x.dtype.itemsize < 4 else x
    return x if x.dtype.kind in "iu" else x.astype(np.int8)


def _to_float(x: Array, target: np.dtype[Any]) -> Array:
    # Every step but the last rounds to odd, so that only the last one counts.
    if x.dtype.kind in "iu" and x.dtype.itemsize == 8:
        high, low = (x >> 32).astype(np.float64) * 2.0**32, (x & 0xFFFFFFFF).astype(np.float64)
        x = np.asarray(high + low) if target.itemsize == 8 else sum_to_odd(high, low)
    if target.itemsize >= 4:
        return x.astype(target)
    if x.dtype != np.float32:
        nearest = x.astype(np.float32)
        x = round_to_odd(nearest, x.astype(np.float64) - nearest)
    # In a type with no NaN, a NaN's sign would otherwise reach the result.
    return canonical_nans(x).astype(target)


def _truncate(x: Array, target: np.dtype[Any]) -> Array:
    """Floats as 64-bit integers in the range of `target`."""
    limits = integer_limits(target)
    wide = np.int64 if limits.min < 0 else np.uint64
    # The largest integer may be no float, but the power of two after it is.
    above, below = x >= float(limits.max + 1), x <= float(limits.min)
    result = np.where(above | below | np.isnan(x), 0, x).astype(wide)
    result[above] = limits.max
    result[below] = limits.min
    return result
