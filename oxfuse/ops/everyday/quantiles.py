"""Medians and quantiles, which are read off sorted lines."""

import math
from collections.abc import Callable
from typing import Any

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, TypeRule
from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT64, FLOATS, INT64
from oxfuse.ops import Array, Operand
from oxfuse.ops.axes import Axes, normal_axes

# From the position of a quantile among the sorted elements, to the position that is read.
_METHODS: dict[str, Callable[[Array], Array]] = {
    "linear": lambda position: position,
    "lower": ops.floor,
    "higher": ops.ceil,
    "nearest": ops.round,
    "midpoint": lambda position: (ops.floor(position) + ops.ceil(position)) / 2,
}


def _between(a: Array, b: Array, t: Array) -> Array:
    """From the nearer end, so that the result never leaves the two. Their middle is rounded once."""
    span = b - a
    line = ops.where(t < 0.5, a + span * t, b - span * (1 - t))
    line = ops.where(t == 0.5, (a + b) / 2, line)
    # An end is infinite, or a sum overflowed.
    return ops.where(t == 0, a, ops.where(ops.isfinite(line), line, a * (1 - t) + b * t))


def _quantile(
    x: Operand, q: Any, whole: int, axis: Axes, method: str, keepdims: bool, skips_nan: bool
) -> Array:
    if method not in _METHODS:
        raise InvalidAttribute(f"method is one of {list(_METHODS)}, not {method!r}")
    x, q = ops.asarray(x), ops.asarray(q, FLOAT64)
    if (dtype := ops.result_type(x, 0.0)) not in FLOATS:
        raise TypeRule(f"elements of type {x.dtype} have no order")
    if (known := ops.known_numbers(q)) is not None and not ((known >= 0) & (known <= whole)).all():
        raise InvalidAttribute(f"q must lie between 0 and {whole}")
    axes = normal_axes(axis, x.ndim)
    rest = [size for i, size in enumerate(x.shape) if i not in axes]
    size = dims.product(x.shape[i] for i in axes)
    lines = ops.reshape(ops.moveaxis(x, axes, range(-len(axes), 0)), (*rest, size))

    numbers = ops.count_nonzero(~ops.isnan(lines), -1, keepdims=True)
    share = q.ravel() / whole
    position = _METHODS[method](share * ops.astype(numbers - 1, FLOAT64))
    defined = (numbers > 0) & (share >= 0) & (share <= 1)
    # A line that has no answer reads the NaN that is put behind it.
    position = ops.where(defined if skips_nan else defined & (numbers == size), position, size)
    ordered = ops.concat([ops.astype(ops.sort(lines), FLOAT64), ops.full((*rest, 1), math.nan, FLOAT64)], -1)
    a, b = (ops.take_along_axis(ordered, ops.astype(end(position), INT64)) for end in (ops.floor, ops.ceil))
    found = ops.moveaxis(_between(a, b, position - ops.floor(position)), -1, 0)
    shape = [1 if i in axes else size for i, size in enumerate(x.shape)] if keepdims else rest
    return ops.reshape(ops.astype(found, dtype), (*q.shape, *shape))


def quantile(
    x: Operand, /, q: Operand, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    """At `q * (count - 1)` among the sorted elements. NaN if there are none, or one is NaN.

    `method` is "linear", "lower", "higher", "nearest" or "midpoint". The axes of `q` come first.
    """
    return _quantile(x, q, 1, axis, method, keepdims, False)


def percentile(
    x: Operand, /, q: Operand, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    """`quantile` at `q / 100`."""
    return _quantile(x, q, 100, axis, method, keepdims, False)


def median(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The middle element, or the mean of the two. NaN if there is none, or an element is NaN."""
    return _quantile(x, 0.5, 1, axis, "linear", keepdims, False)


def nanquantile(
    x: Operand, /, q: Operand, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    """`quantile` of the elements that are not NaN."""
    return _quantile(x, q, 1, axis, method, keepdims, True)


def nanpercentile(
    x: Operand, /, q: Operand, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    """`percentile` of the elements that are not NaN."""
    return _quantile(x, q, 100, axis, method, keepdims, True)


def nanmedian(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """`median` of the elements that are not NaN."""
    return _quantile(x, 0.5, 1, axis, "linear", keepdims, True)
