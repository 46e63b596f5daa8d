"""The exact mean and norm of integers, whose sums may not fit in 64 bits. Both keep the reduced axes."""

import numpy as np

from oxfuse import ops
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT64, INT64, INTEGERS, UINT64
from oxfuse.graph.primitives import shared_dtype
from oxfuse.ops.array import Array

_HALF_WORD = 2**32


def integer_mean(x: Array, axes: tuple[int, ...], count: Dim) -> Array:
    """The true mean, truncated."""
    shared_dtype([x.value], INTEGERS)
    if x.dtype.itemsize < 8:
        total = ops.sum(x, axes, dtype=INT64, keepdims=True)
        return ops.astype(ops.truncating_divide(total, count), x.dtype)
    # The quotients add up to about the mean, and the remainders to less than the count squared.
    n = ops.astype(count, x.dtype)
    whole, rest = (ops.sum(part(x, n), axes, keepdims=True) for part in (ops.truncating_divide, ops.fmod))
    whole, rest = whole + ops.truncating_divide(rest, n), ops.fmod(rest, n)
    # A fraction of the other sign takes the mean towards zero.
    return ops.where(
        (whole > 0) & (rest < 0), whole - 1, ops.where((whole < 0) & (rest > 0), whole + 1, whole)
    )


def integer_norm(x: Array, axes: tuple[int, ...]) -> Array:
    """The true Euclidean norm, truncated, or the type's highest value if that is less.

    An estimate in float64 is corrected by a step of Newton's method, and then by the sign of what remains.
    """
    shared_dtype([x.value], INTEGERS)
    magnitude = ops.where(x < 0, 0 - ops.astype(x, UINT64), ops.astype(x, UINT64))
    sums = [ops.sum(part, axes, keepdims=True) for part in _square(magnitude)]

    def excess(root: Array) -> Array:
        """The sum of the squares less `root * root`, in float64 and with the right sign."""
        high, middle, low, wrapped = (total - part for total, part in zip(sums, _square(root)))
        rough = (_signed(high) * _HALF_WORD + middle) * _HALF_WORD + low
        return ops.round((rough - _signed(wrapped)) / 2.0**64) * 2.0**64 + _signed(wrapped)

    real = ops.astype(magnitude, FLOAT64)
    estimate = ops.sqrt(ops.sum(real * real, axes, keepdims=True))
    first = ops.astype(ops.round(estimate), UINT64)
    step = ops.astype(ops.round(excess(first) / ops.maximum(estimate * 2, 1)), INT64)
    nearest = first + ops.astype(step, UINT64)
    root = ops.where(excess(nearest) < 0, nearest - 1, nearest)
    overflows = (estimate > 2.0**64 + 2.0**32) | ((step > 0) & (nearest < first))
    highest = np.uint64(np.iinfo(x.dtype).max)
    return ops.astype(ops.where(overflows, highest, ops.minimum(root, highest)), x.dtype)


def _square(x: Array) -> list[Array]:
    """Of uint64, `high * 2**64 + middle * 2**32 + low` with only `high` exact; and the wrapped square."""
    upper, lower = ops.truncating_divide(x, _HALF_WORD), ops.astype(ops.fmod(x, _HALF_WORD), FLOAT64)
    return [upper * upper, ops.astype(upper, FLOAT64) * lower * 2, lower * lower, x * x]


def _signed(x: Array) -> Array:
    """A wrapped difference of uint64 as a float."""
    return ops.astype(ops.astype(x, INT64), FLOAT64)
