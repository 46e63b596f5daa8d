"""Operations that move elements and compute nothing."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from oxfuse.errors import InvalidAttribute, InvalidShape, OxfuseError, ShapeRule, TypeRule
from oxfuse.graph import dims, primitives
from oxfuse.graph.dims import Dim, Expr, Shape
from oxfuse.graph.dtypes import INT32, INT64, INTEGERS, UINT64
from oxfuse.graph.primitives import with_size
from oxfuse.ops.array import Array
from oxfuse.ops.axes import Axes, normal_axes, normal_axis
from oxfuse.ops.elementwise import minimum
from oxfuse.ops.promotion import Operand, asarray, astype, promote
from oxfuse.ops.recording import emit, require

_DIMS = {int, Expr}


class _NewAxis(InvalidAttribute, IndexError):
    """The array API standard asks for an IndexError."""


def to_dim(size: Any) -> Dim:
    try:
        return size if isinstance(size, Expr) else operator.index(size)
    except OxfuseError:
        raise
    except TypeError:
        raise InvalidShape(f"a size is a whole number or a symbolic dimension, not {size!r}") from None


def to_shape(shape: Dim | Iterable[Dim]) -> Shape:
    if type(shape) in (tuple, list) and _DIMS.issuperset(map(type, shape)):  # type: ignore[arg-type]
        return tuple(shape)  # type: ignore[arg-type]
    several = isinstance(shape, Iterable) and getattr(shape, "ndim", 1) > 0
    return tuple(map(to_dim, shape)) if several else (to_dim(shape),)  # type: ignore[arg-type]


def reshape(x: Operand, /, shape: Dim | Iterable[Dim], *, copy: bool | None = None) -> Array:
    """One size may be -1, and takes what the others leave. `copy` makes no difference."""
    x, shape = asarray(x), to_shape(shape)
    if -1 in shape:
        rest = dims.product(size for size in shape if size != -1)
        if shape.count(-1) > 1 or rest == 0:
            raise ShapeRule(f"the -1 in {dims.show(shape)} could stand for any size")
        missing = x.size // rest
        if isinstance(x.size, int) and isinstance(rest, int) and missing * rest != x.size:
            raise ShapeRule(f"cannot reshape {dims.show(x.shape)} to {dims.show(shape)}")
        shape = with_size(shape, shape.index(-1), missing)
    return emit("reshape", x, shape=shape)


def permute_dims(x: Operand, /, axes: Sequence[int]) -> Array:
    x = asarray(x)
    return emit("transpose", x, perm=normal_axes(axes, x.ndim))


def matrix_transpose(x: Operand, /) -> Array:
    return moveaxis(x, -1, -2)


def moveaxis(x: Operand, source: int | Sequence[int], destination: int | Sequence[int], /) -> Array:
    x = asarray(x)
    sources, destinations = normal_axes(source, x.ndim), normal_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise InvalidAttribute("moveaxis needs as many destinations as sources")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for to, axis in sorted(zip(destinations, sources)):
        order.insert(to, axis)
    return x if order == sorted(order) else permute_dims(x, order)


def expand_dims(x: Operand, /, axis: int | Sequence[int] = 0) -> Array:
    x = asarray(x)
    rank = x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    try:
        new, sizes = normal_axes(axis, rank), iter(x.shape)
    except InvalidAttribute as error:
        raise _NewAxis(error.message) from None
    return reshape(x, [1 if i in new else next(sizes) for i in range(rank)])


def squeeze(x: Operand, /, axis: Axes = None) -> Array:
    """Without `axis`, every axis goes whose size is known to be 1 while building."""
    x = asarray(x)
    gone = [i for i, size in enumerate(x.shape) if size == 1] if axis is None else normal_axes(axis, x.ndim)
    for i in gone:
        require(x.shape[i], "equals", 1, lambda: f"cannot squeeze axes {list(gone)} of {dims.show(x.shape)}")
    return reshape(x, [size for i, size in enumerate(x.shape) if i not in gone])


def broadcast_shapes(*shapes: Iterable[Dim]) -> Shape:
    return primitives.broadcast_shapes(require, *map(to_shape, shapes or [()]))


def broadcast_to(x: Operand, /, shape: Dim | Iterable[Dim]) -> Array:
    x, shape = asarray(x), to_shape(shape)
    return x if x.shape == shape else emit("broadcast", x, shape=shape)


def broadcast_arrays(*arrays: Operand) -> tuple[Array, ...]:
    operands = [asarray(x) for x in arrays]
    shape = broadcast_shapes(*(x.shape for x in operands))
    return tuple(broadcast_to(x, shape) for x in operands)


def concat(arrays: Sequence[Operand], /, axis: int | None = 0) -> Array:
    if not (parts := promote(*arrays)):
        raise InvalidAttribute("there is nothing to join")
    if axis is None:
        parts, axis = [reshape(part, part.size) for part in parts], 0
    return emit("concatenate", *parts, axis=normal_axis(axis, parts[0].ndim))


def stack(arrays: Sequence[Operand], /, axis: int = 0) -> Array:
    return concat([expand_dims(x, axis) for x in promote(*arrays)], axis=axis)


def window(x: Array, axis: int, start: Dim, size: Dim, step: Dim = 1) -> Array:
    """`size` elements along an axis, `step` apart, which must all exist."""
    axis = normal_axis(axis, x.ndim)
    if (start, size, step) == (0, x.shape[axis], 1):
        return x
    return emit("slice", x, axis=axis, start=start, step=step, size=size)


def from_the_front(index: Dim, size: Dim) -> Dim:
    return index + size * dims.less(index, 0)


def slice_axis(x: Array, axis: int, start: Dim | None, stop: Dim | None, step: int = 1) -> Array:
    """Python's `start:stop:step` along one axis."""
    return window(x, axis, *slice_window(x.shape[normal_axis(axis, x.ndim)], start, stop, step))


def slice_window(size: Dim, start: Dim | None, stop: Dim | None, step: int) -> tuple[Dim, Dim, int]:
    """The first element that a slice takes of an axis, their count, and their distance."""
    if step == 0:
        raise InvalidAttribute("a slice's step cannot be zero")
    # Each end is clamped on one side only, which keeps symbolic sizes simple.
    if step > 0:
        first = 0 if start is None else dims.maximum(from_the_front(start, size), 0)
        span = (size if stop is None else dims.minimum(from_the_front(stop, size), size)) - first
    else:
        first = size - 1 if start is None else dims.minimum(from_the_front(start, size), size - 1)
        span = first - (-1 if stop is None else dims.maximum(from_the_front(stop, size), -1))
    count = dims.maximum((span + abs(step) - 1) // abs(step), 0)
    return 0 if count == 0 else first, count, 1 if dims.at_most(count, 1) else step


def split_sizes(x: Array, sizes: Sequence[Dim], axis: int) -> list[Array]:
    """Consecutive pieces that cover an axis."""
    whole = x.shape[normal_axis(axis, x.ndim)]
    require(sum(sizes), "equals", whole, lambda: f"cannot split a size of {whole} into {dims.show(sizes)}")
    pieces, start = [], to_dim(0)
    for size in sizes:
        pieces.append(window(x, axis, start, size))
        start += size
    return pieces


def flip(x: Operand, /, axis: Axes = None) -> Array:
    x = asarray(x)
    for i in normal_axes(axis, x.ndim):
        x = slice_axis(x, i, None, None, -1)
    return x


def tile(x: Operand, repetitions: Dim | Iterable[Dim], /) -> Array:
    x, counts = asarray(x), to_shape(repetitions)
    rank = max(x.ndim, len(counts))
    pairs = list(zip((1,) * (rank - len(counts)) + counts, (1,) * (rank - x.ndim) + x.shape))
    # Only a repeated axis needs a second one beside it.
    spaced = reshape(x, [n for count, size in pairs for n in ((size,) if count == 1 else (1, size))])
    repeated = broadcast_to(
        spaced, [n for count, size in pairs for n in ((size,) if count == 1 else (count, size))]
    )
    return reshape(repeated, [count * size for count, size in pairs])


def as_indices(indices: Any) -> Array:
    found = asarray(indices)
    if found.dtype not in INTEGERS and found.size != 0:
        raise TypeRule(f"indices must be integers, not {found.dtype}")
    if found.dtype == UINT64:
        found = minimum(found, 2**63 - 1)  # Still out of range, where wrapping would count from the end.
    return found if found.dtype == INT32 else astype(found, INT64)


def take(x: Operand, indices: Any, /, axis: int | None = None) -> Array:
    """A negative index counts from the end, and one out of range is an error."""
    x = asarray(x)
    if axis is None:
        x, axis = reshape(x, x.size), 0
    return emit("take", x, as_indices(indices), axis=normal_axis(axis, x.ndim))
