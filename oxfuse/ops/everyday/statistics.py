"""Weighted means, covariances, and reductions that skip NaN."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dtypes import BOOL, COMPLEX, FLOAT64, FLOATS, INT64, DType
from oxfuse.ops import Array, Operand
from oxfuse.ops.axes import Axes, normal_axes
from oxfuse.ops.everyday.matrices import vector
from oxfuse.ops.promotion import in_floats


def ptp(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """`max(x) - min(x)`"""
    return ops.max(x, axis, keepdims=keepdims) - ops.min(x, axis, keepdims=keepdims)


def average(
    x: Operand, /, axis: Axes = None, weights: Operand | None = None, *, keepdims: bool = False
) -> Array:
    """`sum(x * weights) / sum(weights)`. The weights have the shape of `x`, or the sizes along `axis`."""
    if weights is None:
        return ops.mean(x, axis, keepdims=keepdims)
    (x, w), dtype = in_floats(x, weights)
    axes = normal_axes(axis, x.ndim)
    if w.ndim == x.ndim:
        ops.require_shape(w.shape, x.shape, "the shape of the weights")
    else:
        ops.require_shape(w.shape, [x.shape[i] for i in axes], "the shape of the weights")
        w = ops.moveaxis(ops.reshape(w, w.shape + (1,) * (x.ndim - w.ndim)), range(w.ndim), axes)
    return ops.astype(ops.sum(x * w, axes, keepdims=keepdims) / ops.sum(w, axes, keepdims=keepdims), dtype)


def bincount(x: Operand, /, weights: Operand | None = None, minlength: int = 0) -> Array:
    """How often each whole number from 0 occurs, or the sum of its weights, in order and in float64."""
    x = ops.asarray(x)
    x = ops.astype(x, INT64) if x.dtype == BOOL else ops.astype(ops.as_indices(x), INT64)
    ops.require_shape(x.shape, (x.size,), "the shape of the numbers")
    # A negative number stands in for the length, which is then refused as a size.
    lowest = ops.minimum(ops.min(x), minlength)
    length = ops.measure(ops.where(lowest < 0, lowest, ops.maximum(ops.max(x) + 1, minlength)))
    if weights is None:
        return ops.scatter(ops.zeros(length, INT64), x, 1, combine="add")
    ops.require_shape(ops.asarray(weights).shape, x.shape, "the shape of the weights")
    totals = ops.scatter(ops.zeros(length, FLOAT64), x, weights, combine="add")
    return ops.astype(totals, ops.result_type(weights, 0.0))


def _finite_range(x: Array) -> tuple[Array, Array]:
    """Of the finite elements, in float64. Without any, it is from 0 to 1."""
    x = ops.where(ops.isfinite(x), ops.astype(x, FLOAT64), math.nan)
    low, high = nanmin(x), nanmax(x)
    return ops.where(ops.isnan(low), 0, low), ops.where(ops.isnan(high), 1, high)


def _checked_range(low: Operand, high: Operand) -> tuple[Array, Array]:
    ends = ops.asarray(low, FLOAT64), ops.asarray(high, FLOAT64)
    first, last = map(ops.known_numbers, ends)
    if first is not None and last is not None and not -math.inf < first <= last < math.inf:
        raise InvalidAttribute(f"a histogram's range must be finite and ascend, unlike ({first}, {last})")
    return ends


def histogram(
    x: Operand,
    /,
    bins: Any = 10,
    range: tuple[Operand, Operand] | None = None,
    density: bool = False,
    weights: Operand | None = None,
) -> tuple[Array, Array]:
    """The count or weight in each bin, and the edges. `bins` is their number, or the ascending edges.

    A bin holds its left edge, and the last one its right edge too. NaN lies in none.
    The default range is that of the finite elements.
    """
    x = ops.asarray(x)
    dtype = ops.result_type(x, 0.0)
    if isinstance(bins, str):
        raise InvalidAttribute(f"bins is a number or the edges, not the rule {bins!r}")
    if np.ndim(bins):
        edges = vector(bins if isinstance(bins, Array | np.ndarray) else ops.asarray(bins, FLOAT64), "bins")
        if (known := ops.known_numbers(edges)) is not None and not (known[:-1] <= known[1:]).all():
            raise InvalidAttribute("a histogram's edges must ascend")
    else:
        low, high = _finite_range(x) if range is None else _checked_range(*range)
        margin = ops.astype(low == high, FLOAT64) / 2
        # Integers may have more digits than the default float.
        wide = dtype if x.dtype in FLOATS else FLOAT64
        edges = ops.linspace(low - margin, high + margin, ops.to_dim(bins) + 1, dtype=wide)
    count = edges.size - 1
    ops.require(1, "is at most", count, lambda: "a histogram needs a bin")
    places = ops.where(x == edges[-1], count, ops.searchsorted(edges, x, side="right"))
    # The two bins outside the edges are counted too, and dropped.
    totals = ops.zeros(count + 2, INT64 if weights is None else FLOAT64)
    totals = ops.scatter(totals, places, 1 if weights is None else weights, combine="add")[1:-1]
    if density:
        return ops.astype(totals / ops.diff(ops.astype(edges, FLOAT64)) / ops.sum(totals), dtype), edges
    return totals if weights is None else ops.astype(totals, ops.result_type(weights, 0.0)), edges


def _covariances(x: Operand, y: Operand | None, rowvar: bool, ddof: float) -> tuple[Array, DType]:
    parts, dtype = in_floats(x, *([] if y is None else [y]))
    for part in parts:
        if part.ndim not in (1, 2):
            raise ShapeRule(f"observations are a vector or a matrix, not of shape {dims.show(part.shape)}")
    rows = ops.concat([part[None] if part.ndim == 1 else part if rowvar else part.T for part in parts])
    d = rows - ops.mean(rows, 1, keepdims=True)
    freedom = ops.maximum(ops.asarray(rows.shape[1], ops.real(d).dtype) - ddof, 0)
    return d @ ops.conj(d).T / freedom, dtype


def _scalar_if_single(matrix: Array) -> Array:
    return ops.reshape(matrix, ()) if matrix.size == 1 else matrix


def cov(
    x: Operand,
    /,
    y: Operand | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: float | None = None,
) -> Array:
    """`d @ conj(d).T / (count - ddof)`, where a row of `d` is a variable less its mean."""
    matrix, dtype = _covariances(x, y, rowvar, int(not bias) if ddof is None else ddof)
    return ops.astype(_scalar_if_single(matrix), dtype)


def corrcoef(x: Operand, /, y: Operand | None = None, rowvar: bool = True) -> Array:
    """`cov`, divided by the deviation of the row and then by that of the column, and clipped to ±1."""
    matrix, dtype = _covariances(x, y, rowvar, 1)
    deviations = ops.sqrt(ops.real(ops.diagonal(matrix)))
    matrix = matrix / deviations[:, None] / deviations
    return ops.astype(_scalar_if_single(matrix if dtype in COMPLEX else ops.clip(matrix, -1, 1)), dtype)


def nansum(
    x: Operand, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Array:
    """`sum` with 0 for NaN."""
    x = ops.asarray(x)
    return ops.sum(ops.where(ops.isnan(x), False, x), axis, dtype=dtype, keepdims=keepdims)


def _count(x: Array, axis: Axes, keepdims: bool) -> Array:
    return ops.astype(ops.count_nonzero(~ops.isnan(x), axis, keepdims=keepdims), ops.real(x).dtype)


def nanmean(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """`nansum`, divided by the count of the elements that are not NaN."""
    (x,), dtype = in_floats(x)
    return ops.astype(nansum(x, axis, keepdims=keepdims) / _count(x, axis, keepdims), dtype)


def _nan_variance(x: Operand, axis: Axes, ddof: float, keepdims: bool) -> tuple[Array, DType]:
    (wide,), dtype = in_floats(x)
    d = ops.where(ops.isnan(wide), 0, wide - nanmean(wide, axis, keepdims=True))
    freedom = _count(wide, axis, keepdims) - ddof
    total = ops.sum(ops.real(d * ops.conj(d)), axis, keepdims=keepdims)
    return total / ops.where(freedom > 0, freedom, math.nan), total.dtype if dtype in COMPLEX else dtype


def nanvar(x: Operand, /, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    """`sum(d * d) / (count - ddof)` over the elements that are not NaN, with `d = x - nanmean(x)`."""
    return ops.astype(*_nan_variance(x, axis, ddof, keepdims))


def nanstd(x: Operand, /, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    """`sqrt(nanvar(x))`"""
    variance, dtype = _nan_variance(x, axis, ddof, keepdims)
    return ops.astype(ops.sqrt(variance), dtype)


def _nan_extreme(extreme: Callable[..., Array], neutral: float, x: Operand, **options: Any) -> Array:
    x = ops.asarray(x)
    if x.dtype not in FLOATS:
        return extreme(x, **options)
    missing = ops.isnan(x)
    return ops.where(
        ops.all(missing, **options), math.nan, extreme(ops.where(missing, neutral, x), **options)
    )


def nanmax(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """`max` of the elements that are not NaN, and NaN if there are none."""
    return _nan_extreme(ops.max, -math.inf, x, axis=axis, keepdims=keepdims)


def nanmin(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """`min` of the elements that are not NaN, and NaN if there are none."""
    return _nan_extreme(ops.min, math.inf, x, axis=axis, keepdims=keepdims)
