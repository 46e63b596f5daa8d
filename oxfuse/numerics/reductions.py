"""Sums, products and extremes along axes (rules 4, 5 and 9).

`axes` are sorted and not negative. Reduced axes stay in the result, with extent 1.
"""

import math

import numpy as np

from oxfuse.numerics._types import Array, is_float
from oxfuse.numerics.mode import ieee_mode

CHUNK = 16384
_LANES = 32


@ieee_mode()
def reduce_sum(x: Array, axes: tuple[int, ...]) -> Array:
    """The sum of rule 4. Integers wrap."""
    if not is_float(x.dtype):
        return np.asarray(np.add.reduce(x, axes, x.dtype.type, keepdims=True))
    return _as_result(_total(_terms(x, axes)), x, axes)


@ieee_mode()
def reduce_mean(x: Array, axes: tuple[int, ...]) -> Array:
    """The mean of rule 4. That of nothing is NaN."""
    if not is_float(x.dtype):
        raise TypeError(f"a mean takes floats, not {x.dtype}")
    terms = _terms(x, axes)
    return _as_result(_total(terms) / len(terms), x, axes)


@ieee_mode()
def reduce_prod(x: Array, axes: tuple[int, ...]) -> Array:
    """The product of rule 5. That of nothing is 1, and integers wrap."""
    terms = _terms(x, axes)
    product = _accumulate(np.multiply, terms, 0)[-1] if len(terms) else np.ones(terms.shape[1:])
    return _as_result(product, x, axes)


@ieee_mode()
def cumulative_sum(x: Array, axis: int) -> Array:
    """The running sums of rule 5. The first is the first element itself."""
    return _accumulate(np.add, x, axis).astype(x.dtype.type, copy=False)


@ieee_mode()
def cumulative_prod(x: Array, axis: int) -> Array:
    """The running products of rule 5."""
    return _accumulate(np.multiply, x, axis).astype(x.dtype.type, copy=False)


@ieee_mode()
def reduce_max(x: Array, axes: tuple[int, ...]) -> Array:
    """The maximum of rule 9. That of nothing is the type's lowest value."""
    largest = np.asarray(np.maximum.reduce(x, axes, keepdims=True, initial=_limits(x)[0]))
    return _prefer_zero(largest, x, axes, negative=False)


@ieee_mode()
def reduce_min(x: Array, axes: tuple[int, ...]) -> Array:
    """The minimum of rule 9. That of nothing is the type's highest value."""
    smallest = np.asarray(np.minimum.reduce(x, axes, keepdims=True, initial=_limits(x)[1]))
    return _prefer_zero(smallest, x, axes, negative=True)


@ieee_mode()
def argmax(x: Array, axis: int) -> Array:
    """The index of the first NaN, or else of the first maximum. `+0` is larger than `-0`."""
    return _first_index(reduce_max(x, (axis,)), x, axis)


@ieee_mode()
def argmin(x: Array, axis: int) -> Array:
    """The index of the first NaN, or else of the first minimum. `-0` is smaller than `+0`."""
    return _first_index(reduce_min(x, (axis,)), x, axis)


def _terms(x: Array, axes: tuple[int, ...]) -> Array:
    """A matrix with a column for each result, holding its terms in row-major order."""
    kept = tuple(axis for axis in range(x.ndim) if axis not in axes)
    rows, columns = (math.prod(x.shape[axis] for axis in group) for group in (axes, kept))
    return x.transpose(axes + kept).reshape(rows, columns)


def _as_result(values: Array, x: Array, axes: tuple[int, ...]) -> Array:
    shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    return values.astype(x.dtype.type).reshape(shape)


def _total(terms: Array) -> Array:
    """The float64 sum of rule 4 along the first axis."""
    if len(terms) > CHUNK:
        chunks, left_over = divmod(len(terms), CHUNK)
        whole_chunks = terms[: chunks * CHUNK].reshape(chunks, CHUNK, *terms.shape[1:])
        totals = _total(whole_chunks.swapaxes(0, 1))
        if left_over:
            totals = np.concatenate([totals, _total(terms[chunks * CHUNK :])[np.newaxis]])
        return _total(totals)
    if len(terms) == 0:
        return np.zeros(terms.shape[1:])
    # A lane without terms would hold +0, which changes no other lane, so it is left out.
    lanes = np.zeros_like(terms[:_LANES], np.float64)
    for start in range(0, len(terms), _LANES):
        row = terms[start : start + _LANES]
        lanes[: len(row)] += row
    for half in (16, 8, 4, 2, 1):
        upper = lanes[half : 2 * half]
        lanes[: len(upper)] += upper
    return np.asarray(lanes[0])


def _accumulate(operation: np.ufunc, x: Array, axis: int) -> Array:
    # Unlike `reduce`, `accumulate` has a defined order: each result comes from the one before.
    return operation.accumulate(x, axis, np.float64 if is_float(x.dtype) else x.dtype.type)


def _limits(x: Array) -> tuple[float, float]:
    if is_float(x.dtype):
        return -math.inf, math.inf
    if x.dtype.kind == "b":
        return False, True
    return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max


def _prefer_zero(extreme: Array, x: Array, axes: tuple[int, ...], negative: bool) -> Array:
    """Where an extreme is zero NumPy may return either one. Take the preferred sign if `x` has it."""
    if is_float(x.dtype) and not extreme.all():
        present = np.any((x == 0) & (np.signbit(x) == negative), axes, keepdims=True)
        np.copyto(extreme, -0.0 if negative else 0.0, where=present & (extreme == 0))
    return extreme


def _first_index(extreme: Array, x: Array, axis: int) -> Array:
    if x.shape[axis] == 0:
        raise ValueError(f"axis {axis} is empty, so it has no extreme to give the index of")
    found = x == extreme
    if is_float(x.dtype):
        found = (found & (np.signbit(x) == np.signbit(extreme))) | np.isnan(x)
    return np.asarray(np.argmax(found, axis, keepdims=True), np.int64)
