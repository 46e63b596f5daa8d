"""Operators that make, measure and rearrange tensors."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, MissingAttribute
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, OBJECT, Data
from oxfuse.graph.primitives import with_size
from oxfuse.onnx.operators.operands import axis_count, fixed_axes, fixed_ints, same_type, sizes
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axes, normal_axis
from oxfuse.weights.store import Weight


@operator("Identity", boxes=True)
def identity(input: Array) -> Array:
    return input


@operator("Constant")
def constant(
    *,
    value: Weight | Data | None = None,
    sparse_value: Data | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_string: str | None = None,
    value_strings: Sequence[str] | None = None,
) -> Array:
    if isinstance(value, Weight):
        return ops.constant(value)
    choices: list[tuple[Any, Any]] = [(value, None), (sparse_value, None), (value_float, FLOAT32)]
    choices += [(value_floats, FLOAT32), (value_int, INT64), (value_ints, INT64)]
    choices += [(value_string, OBJECT), (value_strings, OBJECT)]
    for data, dtype in choices:
        if data is not None:
            return ops.asarray(data, dtype)
    raise MissingAttribute("needs `value`", attribute="value")


@operator("ConstantOfShape", since=9)
def constant_of_shape(input: Array, *, value: Data | None = None) -> Array:
    return ops.full(sizes(input, "the shape"), np.float32(0) if value is None else ops.reshape(value, ()))


@operator("Range", since=11)
@ops.widened
def range_(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    same_type(start, limit, delta)
    start, limit, delta = (ops.reshape(x, ()) for x in (start, limit, delta))
    if start.dtype in FLOATS:
        first, last, step = (ops.astype(x, FLOAT64) for x in (start, limit, delta))
        count = ops.astype(ops.ceil((last - first) / step), INT64)
    else:
        first, last, step = (ops.astype(x, INT64) for x in (start, limit, delta))
        count = last - first if ops.known_dims(step) == [1] else -((first - last) // step)
        first, step = start, delta  # Integers wrap alike at any width.
    places = ops.astype(ops.iota(ops.measure(ops.maximum(count, 0))), first.dtype)
    if start.dtype not in FLOATS and (ops.known_dims(first), ops.known_dims(step)) == ([0], [1]):
        return places
    return ops.astype(places * step + first, start.dtype)


@operator("Shape")
def shape(data: Array, *, start: int = 0, end: int | None = None) -> Array:
    return ops.asarray(data.shape[start:end], INT64)


@operator("Size")
def size(data: Array) -> Array:
    return ops.asarray(data.size, INT64)


@operator("Reshape")
def reshape(data: Array, shape: Array, *, allowzero: int = 0) -> Array:
    if ops.known_dims(shape) is None:
        return ops.reshape(data, sizes(_resolved_shape(data, shape, allowzero), "the shape"))
    wanted = sizes(shape, "the shape")
    if not _are_plain(wanted, data, allowzero):
        return ops.reshape(data, _renamed(sizes(_resolved_shape(data, shape, allowzero), "the shape")))
    if not allowzero:
        if 0 in wanted[data.ndim :]:
            raise InvalidAttribute(
                f"a 0 in {dims.show(wanted)} has no size to copy from {dims.show(data.shape)}"
            )
        wanted = [data.shape[i] if size == 0 else size for i, size in enumerate(wanted)]
    return ops.reshape(data, wanted)


def _are_plain(wanted: Sequence[Dim], data: Array, allowzero: int) -> bool:
    """Whether the computed sizes can be taken to stand for themselves, as -1 and 0 do not.

    Where the data are empty, a computed 0 is taken to be what empties them.
    """

    def least(size: Dim) -> Dim:
        empties = allowzero or dims.exact_quotient(data.size, size) is not None
        return 0 if empties else dims.minimum(data.size, 1)

    conditions = [(least(size), size) for size in wanted if not isinstance(size, int)]
    return ops.specialize(
        conditions, lambda: f"cannot reshape {dims.show(data.shape)} to {dims.show(wanted)}"
    )


def _renamed(shape: Sequence[Dim]) -> list[Dim]:
    """With a symbol for each size that has a case for 0, since such expressions grow with every layer."""
    return [size if isinstance(size, int) else ops.measure_anew(ops.asarray(size, INT64)) for size in shape]


def _resolved_shape(data: Array, shape: Array, allowzero: int) -> Array:
    """The shape, with its 0 and -1 filled in as the graph runs."""
    rank = axis_count(shape, "the shape")
    if not allowzero:
        shape = ops.where(ops.equal(shape, 0), ops.asarray((data.shape + (0,) * rank)[:rank], INT64), shape)
    return ops.where(ops.equal(shape, -1), ops.truncating_divide(data.size, -ops.prod(shape)), shape)


@operator("Flatten")
def flatten(input: Array, *, axis: int = 1) -> Array:
    cut = input.ndim if axis == input.ndim else normal_axis(axis, input.ndim)
    return ops.reshape(input, (dims.product(input.shape[:cut]), dims.product(input.shape[cut:])))


@operator("Squeeze")
def squeeze(data: Array, axes: Array | None = None) -> Array:
    if listed := fixed_axes(axes, data.ndim):
        return ops.squeeze(data, listed)
    ones = fixed_ints(ops.asarray([dims.differs(size, 1) for size in data.shape], INT64), "which sizes are 1")
    return ops.squeeze(data, [axis for axis, differs in enumerate(ones) if not differs])


@operator("Unsqueeze")
def unsqueeze(data: Array, axes: Array) -> Array:
    return ops.expand_dims(data, fixed_ints(axes, "axes"))


@operator("Transpose")
def transpose(data: Array, *, perm: Sequence[int] | None = None) -> Array:
    return ops.permute_dims(data, range(data.ndim)[::-1] if perm is None else list(perm))


@operator("Expand", since=8)
def expand(input: Array, shape: Array) -> Array:
    return ops.broadcast_to(input, ops.broadcast_shapes(input.shape, sizes(shape, "the shape")))


@operator("Tile")
def tile(input: Array, repeats: Array) -> Array:
    return ops.tile(input, sizes(repeats, "repeats"))


@operator("Concat")
def concat(first: Array, *others: Array, axis: int) -> Array:
    same_type(first, *others)
    parts, axis = [first, *others], normal_axis(axis, first.ndim)
    conditions = [
        (dims.minimum(dims.differs(a, b), 1), x.shape[axis])
        for other in others
        for i, (a, b) in enumerate(zip(first.shape, other.shape))
        if i != axis and a != b
        for x in (first, other)
    ]
    if all(x.ndim == first.ndim for x in others) and not ops.specialize(
        conditions, lambda: _unjoinable(parts, axis)
    ):
        parts = _fitted(parts, axis)
    return ops.concat(parts, axis=axis)


def _unjoinable(parts: Sequence[Array], axis: int) -> str:
    return f"cannot join {' and '.join(dims.show(x.shape) for x in parts)} along axis {axis}"


def _fitted(parts: Sequence[Array], axis: int) -> list[Array]:
    """As in ONNX Runtime, a part that has no length takes its other sizes from the first that has."""
    common = parts[0].shape
    for x in reversed(parts):
        counts = dims.minimum(x.shape[axis], 1)
        common = tuple(b + (a - b) * counts for a, b in zip(x.shape, common))
    common = tuple(_renamed(with_size(common, axis, 0)))
    shapes = [with_size(common, axis, x.shape[axis]) for x in parts]
    for x, shape in zip(parts, shapes):
        mismatches = dims.total(map(dims.differs, x.shape, shape))
        ops.require(mismatches * x.shape[axis], "equals", 0, lambda: _unjoinable(parts, axis))
    return list(map(ops.reshape, parts, shapes))


@operator("Split")
def split(
    input: Array, split: Array | None = None, *, axis: int = 0, num_outputs: int | None = None, outputs: int
) -> list[Array]:
    if split is not None and split.size != 0:
        return ops.split_sizes(input, sizes(split, "split", count=outputs), axis)
    whole, count = input.shape[normal_axis(axis, input.ndim)], num_outputs or outputs
    if count != outputs:
        raise InvalidAttribute(f"num_outputs is {count}, but the node has {outputs}")
    each = -(-whole // count)
    ends: list[Dim] = [dims.minimum(each * i, whole) if num_outputs else each * i for i in range(count + 1)]
    return ops.split_sizes(input, [end - start for start, end in pairwise(ends)], axis)


@operator("Slice")
def slice_(
    data: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    firsts, lasts = sizes(starts, "starts", signed=True), sizes(ends, "ends", signed=True)
    along = normal_axes(range(len(firsts)) if axes is None else fixed_ints(axes, "axes"), data.ndim)
    strides = [1] * len(firsts) if steps is None else fixed_ints(steps, "steps")
    if not len(firsts) == len(lasts) == len(along) == len(strides):
        raise InvalidAttribute("starts, ends, axes and steps differ in length")
    for axis, start, end, step in zip(along, firsts, lasts, strides):
        # Going backwards, ONNX moves a start that lies before the axis onto its first element.
        clamped = dims.maximum(ops.from_the_front(start, data.shape[axis]), 0) if step < 0 else start
        data = ops.slice_axis(data, axis, clamped, end, step)
    return data


@operator("Gather")
def gather(data: Array, indices: Array, *, axis: int = 0) -> Array:
    known = ops.known_dims(indices) if indices.size == 1 and indices.ndim == 0 else None
    length = data.shape[normal_axis(axis, data.ndim)]
    if known is not None:
        position = ops.from_the_front(known[0], length)
        if dims.at_most(0, position) and dims.at_most(position + 1, length):
            return ops.squeeze(ops.window(data, axis, position, 1), axis)
    return ops.take(data, indices, axis=axis)
