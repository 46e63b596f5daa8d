"""Elementwise operations that NumPy lacks or defines otherwise (rules 1, 9 and 11).

The operands of each have one dtype, and broadcast.
"""

import math

import numpy as np

from oxfuse.numerics._rounding import sum_to_odd, two_product, two_sum
from oxfuse.numerics._types import Array, is_float, native, unsigned
from oxfuse.numerics.mode import ieee_mode

# The low half of a smaller product could underflow. The limit is near 2**-969.
_SMALLEST_SPLIT_PRODUCT = 2.0**-960


@ieee_mode()
def fma(a: Array, b: Array, c: Array) -> Array:
    """`a * b + c` rounded once, in float32 or float64."""
    if a.dtype.type is np.float32:
        # Float64 holds the product of two float32 exactly.
        product = np.multiply(a, b, dtype=np.float64)
        return sum_to_odd(product, c.astype(np.float64)).astype(np.float32)
    if a.dtype.type is np.float64:
        return _fma_float64(a, b, c)
    raise TypeError(f"fma takes float32 or float64, not {a.dtype}")


def _fma_float64(a: Array, b: Array, c: Array) -> Array:
    # Boldo and Melquiond, "Emulation of a FMA and correctly rounded sums" (2008).
    product, product_loss = two_product(a, b)
    total, total_loss = two_sum(c, product)
    result = np.asarray(total + sum_to_odd(total_loss, product_loss))
    # An overflow in any step leaves the result infinite or NaN.
    proved = np.isfinite(result) & (np.abs(product) >= _SMALLEST_SPLIT_PRODUCT)
    if not proved.all():
        rest = ~proved
        result[rest] = _fma_at_extremes(*(x[rest] for x in np.broadcast_arrays(a, b, c)))
    return result


def _fma_at_extremes(a: Array, b: Array, c: Array) -> Array:
    product = a * b
    exact_product = (a == 0) | (b == 0) | ~np.isfinite(a) | ~np.isfinite(b)
    result = np.where(exact_product, product + c, c)
    # A product under 2**-60 of `c` cannot move it.
    negligible = np.maximum(np.abs(product), _SMALLEST_SPLIT_PRODUCT) * 2.0**60 < np.abs(c)
    hard = ~exact_product & ~negligible & np.isfinite(c)
    result[hard] = list(map(_fma_in_integers, a[hard].tolist(), b[hard].tolist(), c[hard].tolist()))
    return result


def _fma_in_integers(a: float, b: float, c: float) -> float:
    (a_top, a_bottom), (b_top, b_bottom), (c_top, c_bottom) = (x.as_integer_ratio() for x in (a, b, c))
    top = a_top * b_top * c_bottom + c_top * a_bottom * b_bottom
    try:
        return top / (a_bottom * b_bottom * c_bottom)  # Python rounds a quotient of integers correctly.
    except OverflowError:
        return math.inf if top > 0 else -math.inf


@ieee_mode()
def divide(a: Array, b: Array) -> Array:
    """The quotient. For integers it truncates and wraps, and is 0 where `b` is 0."""
    if is_float(a.dtype):
        return np.asarray(np.divide(a, b))
    # Flooring a multiple of `b` is truncating. NumPy defines both x // 0 and MIN // -1 as rule 11 does.
    return np.asarray(np.floor_divide(np.subtract(a, remainder(a, b)), b))


@ieee_mode()
def remainder(a: Array, b: Array) -> Array:
    """What a truncating division leaves, with the sign of `a`. For integers it is 0 where `b` is 0."""
    if not is_float(a.dtype):
        # Dividing by 1 leaves 0 too, and cannot trap as MIN % -1 does.
        b = np.where((b == 0) | (b == -1), np.ones((), b.dtype), b)
    return np.asarray(np.fmod(a, b))  # Always exact, so no library has a last bit to choose.


@ieee_mode()
def maximum(a: Array, b: Array) -> Array:
    """The larger operand, or NaN if either is. `+0` is larger than `-0`."""
    return _break_ties(np.maximum(a, b), a, b, np.bitwise_and)


@ieee_mode()
def minimum(a: Array, b: Array) -> Array:
    """The smaller operand, or NaN if either is. `-0` is smaller than `+0`."""
    return _break_ties(np.minimum(a, b), a, b, np.bitwise_or)


def _break_ties(extreme: Array, a: Array, b: Array, merge: np.ufunc) -> Array:
    extreme = np.asarray(extreme)
    if is_float(extreme.dtype):
        # Equal floats differ at most in the sign of zero, so merging their bits chooses that sign.
        merge(unsigned(native(a)), unsigned(native(b)), out=unsigned(extreme), where=a == b)
    return extreme


def shift_left(a: Array, b: Array) -> Array:
    """`a << b`, wrapping. A count outside [0, bits) gives 0."""
    inside = _is_valid_count(b)
    return np.asarray(np.left_shift(a, b * inside) * inside)


def shift_right(a: Array, b: Array) -> Array:
    """`a >> b`, keeping the sign. A count outside [0, bits) gives 0, or -1 where `a` is negative."""
    inside = _is_valid_count(b)
    sign = np.negative((a < 0).astype(a.dtype))
    return np.asarray(np.where(inside, np.right_shift(a, b * inside), sign))


def _is_valid_count(count: Array) -> Array:
    return np.asarray((count >= 0) & (count < 8 * count.dtype.itemsize))
