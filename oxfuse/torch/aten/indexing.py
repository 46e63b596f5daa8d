"""Reading and writing at positions that are data. Updates to one place apply in row-major order (rule 5)."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import BOOL, FLOATS, INEXACT, INT64, UINT8, DType
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axis
from oxfuse.torch.aten.arithmetic import scaled
from oxfuse.torch.aten.checks import require
from oxfuse.torch.aten.embeddings import never_negative
from oxfuse.torch.aten.table import Result, converted, rule
from oxfuse.torch.aten.views import with_an_axis

Indices: TypeAlias = Sequence[Array | None]
Writer: TypeAlias = Callable[[Array, Array, str], Array]
"""From an array, updates and how they combine, to the updated array."""

_COMBINE = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}


def _key(indices: Indices) -> tuple[Any, ...]:
    """PyTorch reads bytes as a mask."""
    return tuple(
        slice(None) if i is None else ops.astype(i, BOOL) if i.dtype == UINT8 else i for i in indices
    )


@rule("index.Tensor", "_unsafe_index", native=True)
def index(x: Array, indices: Indices) -> Array:
    return x[_key(indices)]


@rule("index_put", "_unsafe_index_put", "_index_put_impl", widens=False)
def index_put(x: Array, indices: Indices, values: Array, accumulate: bool, unsafe: bool = False) -> Array:
    return ops.update_at(x, _key(indices), converted(values, x.dtype), "add" if accumulate else "copy")


def _clamped(x: Array, indices: Indices) -> Indices:
    return [None if i is None else ops.clip(i, -size, size - 1) for i, size in zip(indices, x.shape)]


@rule("_unsafe_masked_index", native=True)
def masked_index(x: Array, mask: Array, indices: Indices, fill: Array, result: Result) -> Array:
    found = ops.zeros(result.shape, x.dtype) if x.size == 0 else index(x, _clamped(x, indices))
    return ops.where(mask, found, converted(fill, x.dtype))


@rule("_unsafe_masked_index_put_accumulate", widens=False)
def masked_index_add(x: Array, mask: Array, indices: Indices, values: Array) -> Array:
    return x if x.size == 0 else index_put(x, _clamped(x, indices), ops.where(mask, values, False), True)


@rule("take", native=True)
def take(x: Array, indices: Array) -> Array:
    return ops.take(x, indices)


@rule("put", widens=False)
def put(x: Array, indices: Array, source: Array, accumulate: bool) -> Array:
    updates = ops.reshape(source, indices.shape)
    return ops.scatter(ops.reshape(x, x.size), indices, updates, combine="add" if accumulate else "copy")


def _slices(x: Array, axis: int, indices: Array) -> Array:
    return never_negative(ops.reshape(indices, indices.size), with_an_axis(x).shape[axis])


@rule("index_select", native=True)
def index_select(x: Array, axis: int, indices: Array) -> Array:
    return ops.take(with_an_axis(x), _slices(x, axis, indices), axis)


def _to_slices(axis: int, indices: Array) -> Writer:
    def write(x: Array, updates: Array, combine: str) -> Array:
        # Unlike `ops.scatter`, this moves no axis, and so can work in place.
        key = *[slice(None)] * normal_axis(axis, with_an_axis(x).ndim), _slices(x, axis, indices)
        return ops.update_at(with_an_axis(x), key, updates, combine)

    return write


def _check_source(x: Array, axis: int, indices: Array, source: Array) -> None:
    shape = list(with_an_axis(x).shape)
    shape[axis] = indices.size
    ops.require_shape(with_an_axis(source).shape, shape, "the source")
    require(source.dtype == x.dtype, f"the source must have the type {x.dtype}, not {source.dtype}")


@rule("index_copy", widens=False)
def index_copy(x: Array, axis: int, indices: Array, source: Array) -> Array:
    _check_source(x, axis, indices, source)
    return _to_slices(axis, indices)(x, source, "copy")


@rule("index_add")
def index_add(x: Array, axis: int, indices: Array, source: Array, alpha: Array) -> Array:
    _check_source(x, axis, indices, source)
    return _to_slices(axis, indices)(x, scaled(source, converted(alpha, x.dtype)), "add")


@rule("index_reduce")
def index_reduce(x: Array, axis: int, indices: Array, source: Array, how: str, include_self: bool) -> Array:
    _check_source(x, axis, indices, source)
    return _reduced(_to_slices(axis, indices), x, source, how, include_self)


@rule("index_fill", native=True)
def index_fill(x: Array, axis: int, indices: Array, value: Array) -> Array:
    return ops.scatter(with_an_axis(x), ops.reshape(indices, indices.size), converted(value, x.dtype), axis)


def _corner(x: Array, shape: Shape) -> Array:
    for axis, size in enumerate(shape):
        x = ops.window(x, axis, 0, size)
    return x


def _places(x: Array, axis: int, indices: Array) -> Array:
    """In the flattened `x`. On the other axes, the indices may cover only its beginning."""
    shape, indices = with_an_axis(x).shape, with_an_axis(indices)
    axis, places = normal_axis(axis, len(shape)), ops.asarray(0, INT64)
    for i, size in enumerate(shape):
        if i == axis:
            own = ops.take(ops.iota(size), never_negative(indices, size))
        else:
            ops.require(
                indices.shape[i], "is at most", size, lambda: "the indices are larger than the tensor"
            )
            own = ops.positions_along(indices.shape, i)
        places = places * size + own
    return places


@rule("gather", native=True)
def gather(x: Array, axis: int, indices: Array, sparse_grad: bool, result: Result) -> Array:
    return ops.zeros(result.shape, x.dtype) if indices.size == 0 else ops.take(x, _places(x, axis, indices))


def _to_elements(axis: int, indices: Array) -> Writer:
    def write(x: Array, updates: Array, combine: str) -> Array:
        if indices.size == 0:
            return x
        updates = _corner(updates, with_an_axis(indices).shape) if updates.ndim else updates
        flat = ops.scatter(ops.reshape(x, x.size), _places(x, axis, indices), updates, combine=combine)
        return ops.reshape(flat, x.shape)

    return write


@rule("scatter", widens=False)
def scatter(x: Array, axis: int, indices: Array, source: Array, reduce: str = "copy") -> Array:
    return _to_elements(axis, indices)(x, converted(source, x.dtype), reduce)


@rule("scatter_add")
def scatter_add(x: Array, axis: int, indices: Array, source: Array) -> Array:
    return scatter(x, axis, indices, source, "add")


@rule("scatter_reduce")
def scatter_reduce(x: Array, axis: int, indices: Array, source: Array, how: str, include_self: bool) -> Array:
    return _reduced(_to_elements(axis, indices), x, source, how, include_self)


def _identity(combine: str, dtype: DType) -> Array:
    if combine in ("add", "multiply") or dtype == BOOL:
        return ops.asarray(combine in ("multiply", "minimum"), dtype)
    low, high = (-math.inf, math.inf) if dtype in FLOATS else (ops.iinfo(dtype).min, ops.iinfo(dtype).max)
    return ops.asarray(low if combine == "maximum" else high, dtype)


def _reduced(write: Writer, x: Array, source: Array, how: str, include_self: bool) -> Array:
    combine = _COMBINE[how]
    y = write(x if include_self else write(x, _identity(combine, x.dtype), "copy"), source, combine)
    if how != "mean":
        return y
    counts = write(ops.full(x.shape, include_self, INT64), ops.asarray(1), "add")
    counts = converted(ops.maximum(counts, 1), ops.real(y).dtype if y.dtype in INEXACT else INT64)
    return y / counts if y.dtype in INEXACT else y // counts


@rule("masked_scatter", native=True)
def masked_scatter(x: Array, mask: Array, source: Array, result: Result) -> Array:
    mask = ops.broadcast_to(mask, result.shape)
    # Place 0 is a spare, for what precedes the first true element.
    values = ops.concat([ops.zeros(1, source.dtype), source], axis=None)
    return ops.where(mask, ops.take(values, ops.reshape(ops.cumulative_sum(mask), mask.shape)), x)


@rule("masked_scatter_backward", native=True)
def masked_scatter_backward(g: Array, mask: Array, shape: Shape) -> Array:
    mask, size = ops.broadcast_to(mask, g.shape), dims.product(shape)
    places = ops.where(mask, ops.reshape(ops.cumulative_sum(mask), mask.shape), 0)
    return ops.window(ops.scatter(ops.zeros(size + 1, g.dtype), places, g), 0, 1, size)
