"""Sorting, selecting and searching. Equal elements keep their order, and NaN is largest (rule 9)."""

from typing import Any

from oxfuse import ops
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, INT64, INTEGERS
from oxfuse.ops import everyday
from oxfuse.ops.array import Array
from oxfuse.torch.aten.checks import checked, require
from oxfuse.torch.aten.ranges import linspace
from oxfuse.torch.aten.scans import running_extreme
from oxfuse.torch.aten.table import NATIVE, Result, Scalar, common_type, converted, rule
from oxfuse.torch.aten.views import with_an_axis

NATIVE.update(["unique_consecutive", "unique_dim_consecutive"])


def _at(x: Array, indices: Array, axis: int) -> list[Array]:
    return [ops.take_along_axis(x, indices, axis), indices]


@rule("sort")
def sort(x: Array, dim: int, descending: bool, stable: bool | None = None) -> list[Array]:
    x = with_an_axis(x)
    return _at(x, ops.argsort(x, dim, descending=descending), dim)


@rule("topk")
def topk(x: Array, count: Dim, axis: int, largest: bool, ordered: bool) -> list[Array]:
    x = with_an_axis(x)
    return _at(x, ops.first_in_order(x, count, axis, largest), axis)


@rule("kthvalue")
def kthvalue(x: Array, rank: Dim, axis: int, keepdim: bool) -> list[Array]:
    x = with_an_axis(x)
    return _at(x, ops.window(ops.first_in_order(x, rank, axis, False), axis, rank - 1, 1), axis)


def _median(name: str, skips_nan: bool) -> None:
    @rule(f"{name}.dim")
    def along(x: Array, axis: int, keepdim: bool = False) -> list[Array]:
        """The lower of the two in the middle, or else the first NaN."""
        x = with_an_axis(x)
        count = ops.sum(~ops.isnan(x), axis, keepdims=True)
        middle = ops.maximum(count - 1, 0) // 2
        place = middle if skips_nan else ops.where(count < x.shape[axis], count, middle)
        return _at(x, ops.take_along_axis(ops.argsort(x, axis), place, axis), axis)

    @rule(f"{name}.default")
    def of_all(x: Array) -> Array:
        return ops.asarray(float("nan")) if x.size == 0 else along(ops.reshape(x, x.size), 0)[0]


_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


@rule("mode")
def mode(x: Array, axis: int, keepdim: bool) -> list[Array]:
    """The smallest of the most frequent values, where it last occurs."""
    x = with_an_axis(x)
    values, order = sort(x, axis, False)
    places = ops.positions_along(x.shape, axis % x.ndim)
    starts = running_extreme(ops.where(values != ops.roll(values, 1, axis), places, 0), axis, True)[0]
    return _at(x, ops.take_along_axis(order, ops.argmax(places - starts, axis, keepdims=True), axis), axis)


def bisected(rows: Array, x: Array, right: bool) -> Array:
    """`searchsorted` along the last axis, where each row of `x` may have its own ascending row."""
    if rows.ndim == 1:
        return ops.searchsorted(rows, x, "right" if right else "left")
    size, count = int(rows.shape[-1]), ops.zeros(x.shape, INT64)
    for bit in reversed(range(size.bit_length())):
        trial = ops.minimum(count + (1 << bit), size)
        seen = ops.take_along_axis(rows, trial - 1)
        before = (seen <= x) | ops.isnan(x) if right else (seen < x) | (ops.isnan(x) & ~ops.isnan(seen))
        count = ops.where(before, trial, count)
    return count


def _in_common_type(a: Array, b: Array) -> list[Array]:
    return [ops.as_comparable(converted(x, common_type(a, b))) for x in (a, b)]


@rule("searchsorted", widens=False)
def searchsorted(rows: Array, x: Array, out_int32: bool, right: bool, side: str | None, sorter: Any) -> Array:
    require(side in (None, "right") or (side == "left" and not right), f"the side cannot be {side!r}")
    rows, x = _in_common_type(rows, x)
    return bisected(
        rows if sorter is None else ops.take_along_axis(rows, sorter), x, right or side == "right"
    )


@rule("bucketize", widens=False)
def bucketize(x: Array, boundaries: Array, out_int32: bool, right: bool) -> Array:
    require(boundaries.ndim == 1, "the boundaries must have one axis")
    return searchsorted(boundaries, x, out_int32, right, None, None)


@rule("isin", native=True)
def isin(x: Array, among: Array, assume_unique: bool, invert: bool) -> Array:
    return ops.isin(*_in_common_type(x, among), invert=invert)


def _asked(found: ops.UniqueAll, inverse: bool, counts: bool) -> list[Array]:
    nothing = ops.zeros(0, INT64)
    return [found.values, found.inverse_indices if inverse else nothing, found.counts if counts else nothing]


@rule("_unique2", widens=False)
def unique(x: Array, ordered: bool, inverse: bool, counts: bool) -> list[Array]:
    return _asked(ops.unique_all(x), inverse, counts)


@rule("_unique", widens=False)
def unique_without_counts(x: Array, ordered: bool, inverse: bool) -> list[Array]:
    return unique(x, ordered, inverse, False)[:2]


@rule("unique_dim", widens=False)
def unique_slices(x: Array, axis: int, ordered: bool, inverse: bool, counts: bool) -> list[Array]:
    return _asked(ops.unique_slices(x, axis), True, True)


@rule("bincount", widens=False)
def bincount(x: Array, weights: Array | None, length: int) -> Array:
    require(x.dtype in INTEGERS and length >= 0, "bincount takes integers, and a length that is not negative")
    if weights is not None and weights.dtype != FLOAT32:
        weights = converted(weights, FLOAT64)
    return everyday.bincount(checked(x, x >= 0, "bincount takes no negative numbers"), weights, length)


def _widened_range(low: Scalar, high: Scalar, margin: float) -> tuple[Array, Array]:
    """In float64, with a margin on each side if it is one point."""
    first, last = converted(low, FLOAT64), converted(high, FLOAT64)
    first = checked(first, ops.isfinite(last - first) & (first <= last), "a range must be finite, and ascend")
    return ops.where(first == last, first - margin, first), ops.where(first == last, last + margin, last)


@rule("histc")
def histc(x: Array, bins: Dim, low: Scalar, high: Scalar) -> Array:
    """The bin is `(x - low) * bins / (high - low)` in float64, truncated."""
    x = converted(ops.reshape(x, x.size), FLOAT64)
    ends = (ops.min(x), ops.max(x)) if low == high and x.size != 0 else (low, high)
    first, last = _widened_range(ends[0], ends[1], 1)
    places = ops.clip(converted((x - first) * bins / (last - first), INT64), 0, bins - 1)
    return ops.scatter(ops.zeros(bins, INT64), places, (x >= first) & (x <= last), combine="add")


@rule("histogram.bins_tensor")
def histogram(x: Array, edges: Array, weight: Array | None, density: bool) -> list[Array]:
    """The last bin includes its right edge. Weights add up in order, in float64."""
    x, bins = ops.reshape(x, x.size), edges.size - 1
    weights = converted(1 if weight is None else ops.reshape(weight, x.size), FLOAT64)
    places = ops.clip(ops.searchsorted(edges, x, "right") - 1, 0, bins - 1)
    inside = ops.where((x >= edges[0]) & (x <= edges[-1]), weights, 0)
    totals = ops.scatter(ops.zeros(bins, FLOAT64), places, inside, combine="add")
    return [converted(totals / ops.sum(totals) / ops.diff(edges) if density else totals, x.dtype), edges]


@rule("histogram.bin_ct")
def even_histogram(x: Array, bins: Dim, range: Any, weight: Array | None, density: bool) -> list[Array]:
    ends = range or ((0, 1) if x.size == 0 else (ops.min(x), ops.max(x)))
    edges = linspace(*_widened_range(ends[0], ends[1], 0.5), bins + 1, Result(x.dtype, ()))
    return histogram(x, converted(edges, x.dtype), weight, density)


@rule("nonzero_static", native=True)
def nonzero_static(x: Array, size: Dim, fill_value: Array, result: Result) -> Array:
    places = ops.searchsorted(
        ops.cumulative_sum(converted(x, ops.result_type(True))), ops.iota(size), "right"
    )
    rest, columns = places, [ops.zeros((size, 0), INT64)]
    for length in reversed(x.shape):
        rest, column = divmod(rest, length)
        columns.insert(0, column[:, None])
    return ops.where((places < x.size)[:, None], ops.concat(columns, 1), fill_value)
