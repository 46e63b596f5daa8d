"""Gathers, scatters and the other operators that pick elements by position."""

from collections.abc import Callable

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import show
from oxfuse.graph.dtypes import FLOATS, INT64, OBJECT
from oxfuse.onnx.element_types import element_type
from oxfuse.onnx.operators.operands import fixed_size, same_type, sizes
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axis

_COMBINERS = {"none": "copy", "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


def _element_indices(data: Array, indices: Array, axis: int) -> Array:
    """Where each index points in the flattened data. Unlike NumPy's, they may cover only part of it."""

    def problem() -> str:
        return f"indices {show(indices.shape)} do not fit {show(data.shape)} beside axis {axis}"

    ops.require(indices.ndim, "equals", data.ndim, problem)
    parts = [ops.positions_along(indices.shape, i) for i in range(data.ndim)]
    parts[normal_axis(axis, data.ndim)] = indices
    for part, have, room in zip(parts, indices.shape, data.shape):
        if part is not indices:
            ops.require(have, "is at most", room, problem)
    return ops.flat_indices(data.shape, parts)


def _tuple_indices(data: Array, indices: Array, batch_dims: int = 0) -> tuple[Array, Array]:
    """The data with the indexed axes as one, and the tuples of the last axis as indices into it."""
    if not 0 <= batch_dims < indices.ndim:
        raise InvalidAttribute(f"indices {show(indices.shape)} need more than {batch_dims} axes")
    length = fixed_size(indices.shape[-1], "the length of an index")
    if (count := batch_dims + length) > data.ndim:
        raise ShapeRule(f"indices {show(indices.shape)} address more axes than {show(data.shape)} has")
    picks = indices.shape[:-1]
    parts = [ops.positions_along(picks, i) for i in range(batch_dims)]
    parts += [indices[..., i] for i in range(length)]
    return ops.merge_axes(data, 0, count), ops.broadcast_to(
        ops.flat_indices(data.shape[:count], parts), picks
    )


def _scatter_rows(rows: Array, indices: Array, updates: Array, reduction: str) -> Array:
    same_type(rows, updates)
    ops.require_shape(updates.shape, (*indices.shape, *rows.shape[1:]), "updates")
    if reduction == "mean":
        return _scatter_mean(rows, indices, updates)
    if reduction not in _COMBINERS:
        raise InvalidAttribute(f"reduction is one of {[*_COMBINERS, 'mean']}, not {reduction!r}")
    return ops.scatter(rows, indices, updates, combine=_COMBINERS[reduction])


@ops.widened
def _scatter_mean(rows: Array, indices: Array, updates: Array) -> Array:
    ones = ops.ones((rows.shape[0],) + (1,) * (rows.ndim - 1), INT64)
    counts = ops.scatter(ones, indices, 1, combine="add")
    wide = rows.dtype if rows.dtype in FLOATS or rows.dtype.itemsize == 8 else INT64
    totals = ops.scatter(ops.astype(rows, wide), indices, updates, combine="add")
    divide: Callable[[Array, Array], Array] = ops.divide if wide in FLOATS else ops.floor_divide
    return ops.astype(divide(totals, ops.astype(counts, wide)), rows.dtype)


@operator("GatherElements", since=11)
def gather_elements(data: Array, indices: Array, *, axis: int = 0) -> Array:
    return ops.take(data, _element_indices(data, indices, axis))


@operator("GatherND", since=11)
def gather_nd(data: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    rows, flat = _tuple_indices(data, indices, batch_dims)
    ops.require_shape(indices.shape[:batch_dims], data.shape[:batch_dims], "the batch axes of the indices")
    return ops.take(rows, flat, axis=0)


@operator("Scatter", since=9)
@operator("ScatterElements", since=11)
def scatter_elements(
    data: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    flat = _element_indices(data, indices, axis)
    return ops.reshape(_scatter_rows(ops.reshape(data, data.size), flat, updates, reduction), data.shape)


@operator("ScatterND", since=11)
def scatter_nd(data: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    return ops.reshape(_scatter_rows(*_tuple_indices(data, indices), updates, reduction), data.shape)


@operator("TensorScatter", since=24)
def tensor_scatter(
    past_cache: Array,
    update: Array,
    write_indices: Array | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Array:
    if mode not in ("linear", "circular"):
        raise InvalidAttribute(f"mode is 'linear' or 'circular', not {mode!r}")
    if (axis := normal_axis(axis, past_cache.ndim)) == 0:
        raise InvalidAttribute("the sequence axis cannot be the batch axis")
    ops.require_shape((update.ndim,), (past_cache.ndim,), "the rank of the update")
    parts = [ops.positions_along(update.shape[: axis + 1], i) for i in range(axis + 1)]
    if write_indices is not None:
        places = parts[axis] + ops.reshape(write_indices, (past_cache.shape[0],) + (1,) * axis)
        room = past_cache.shape[axis]
        # A negative place must be refused, and not counted from the end.
        parts[axis] = places % room if mode == "circular" else ops.where(places < 0, places - room, places)
    flat = ops.flat_indices(past_cache.shape[: axis + 1], parts)
    return ops.reshape(
        _scatter_rows(ops.merge_axes(past_cache, 0, axis + 1), flat, update, "none"), past_cache.shape
    )


@operator("Trilu", since=14)
def trilu(input: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    if input.ndim < 2:
        raise ShapeRule(f"a matrix needs at least two axes, not the shape {show(input.shape)}")
    rows, columns = input.shape[-2:]
    offset = 0 if k is None else ops.clip(ops.astype(ops.reshape(k, ()), INT64), -(2**62), 2**62)
    diagonal = ops.iota(rows)[:, None] + offset
    kept = diagonal <= ops.iota(columns) if upper else ops.iota(columns) <= diagonal
    return ops.where(kept, input, ops.asarray("" if input.dtype == OBJECT else 0, input.dtype))


@operator("EyeLike", since=9)
def eye_like(input: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    if input.ndim != 2:
        raise ShapeRule(f"needs a matrix, not the shape {show(input.shape)}")
    (rows, columns), k = input.shape, min(max(k, -dims.MAX_SIZE), dims.MAX_SIZE)
    length = dims.maximum(dims.minimum(rows - max(-k, 0), columns - max(k, 0)), 0)
    ones = (ops.iota(length) + max(-k, 0)) * (columns + 1) + k
    zeros = ops.zeros(input.size, input.dtype if dtype is None else element_type(dtype))
    return ops.reshape(ops.scatter(zeros, ones, ops.ones((), zeros.dtype)), input.shape)


@operator("OneHot", since=9)
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    ops.require_shape((depth.size, values.size), (1, 2), "the sizes of depth and values")
    (size,) = sizes(ops.astype(depth, INT64), "depth")
    axis = normal_axis(axis, indices.ndim + 1)
    chosen = ops.expand_dims(ops.astype(indices, INT64), axis)
    classes = ops.positions_along((*indices.shape[:axis], size, *indices.shape[axis:]), axis)
    off, on = ops.reshape(values, 2)
    return ops.where(ops.equal(ops.where(chosen < 0, chosen + size, chosen), classes), on, off)


@operator("ReverseSequence", since=10)
def reverse_sequence(input: Array, sequence_lens: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    if {batch_axis, time_axis} != {0, 1} or input.ndim < 2:
        raise InvalidAttribute("batch_axis and time_axis must be the input's axes 0 and 1, in either order")
    front = input.shape[:2]
    ops.require_shape(sequence_lens.shape, (front[batch_axis],), "sequence_lens")
    lengths = ops.expand_dims(sequence_lens, time_axis)
    parts = [ops.positions_along(front, axis) for axis in range(2)]
    steps = parts[time_axis]
    parts[time_axis] = ops.where(steps < lengths, lengths - 1 - steps, steps)
    return ops.take(ops.merge_axes(input, 0, 2), ops.flat_indices(front, parts), axis=0)
