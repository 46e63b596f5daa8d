"""Reading and replacing elements at positions that are data."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from oxfuse.errors import ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import BOOL, COMPLEX
from oxfuse.graph.primitives import with_size
from oxfuse.ops import reductions
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axis
from oxfuse.ops.creation import iota
from oxfuse.ops.elementwise import add, where
from oxfuse.ops.parts import complex_form, each_part
from oxfuse.ops.promotion import Operand, asarray, astype, widened
from oxfuse.ops.recording import emit
from oxfuse.ops.shapes import as_indices, broadcast_to, moveaxis, reshape, take


def positions_along(shape: Shape, axis: int) -> Array:
    """0, 1, ... along one axis, ready to broadcast against the shape."""
    return reshape(iota(shape[axis]), with_size((1,) * len(shape), axis, shape[axis]))


def flat_indices(sizes: Shape, indices: Sequence[Array]) -> Array:
    """Indices into several axes as indices into the one axis that they make together."""
    if len(indices) == 1:
        return indices[0]
    flat = asarray(0)
    for size, each in zip(sizes, indices, strict=True):
        # Taking from 0, 1, ... checks each index against its own axis, and counts it from the front.
        flat = flat * size + take(iota(size), each)
    return flat


def merge_axes(x: Array, first: int, count: int) -> Array:
    stop = first + count
    return reshape(x, (*x.shape[:first], dims.product(x.shape[first:stop]), *x.shape[stop:]))


def _flat_along_axis(x: Array, indices: Array, axis: int) -> Array:
    if indices.ndim != x.ndim:
        raise ShapeRule(f"indices {dims.show(indices.shape)} need the rank of {dims.show(x.shape)}")
    axis = normal_axis(axis, x.ndim)
    return flat_indices(
        x.shape, [indices if i == axis else positions_along(x.shape, i) for i in range(x.ndim)]
    )


def take_along_axis(x: Operand, indices: Any, /, axis: int = -1) -> Array:
    """Each line along the axis has its own indices. On the other axes they broadcast with `x`."""
    x = asarray(x)
    return take(x, _flat_along_axis(x, as_indices(indices), axis))


def weighted_take(x: Array, indices: Array, weights: Array, *, axis: int, from_left: bool) -> Array:
    """The sum over taps of `take(x, indices[tap], axis) * weights[tap]`, from the left or else by rule 4.

    A tap whose index is negative or too large is left out. Bytes count as float32s.
    """
    return emit("weighted_take", x, indices, weights, axis=axis, from_left=from_left)


def summed_terms(x: Array, indices: Array, weights: Array, *, axis: int, from_left: bool) -> Array:
    """What `weighted_take` computes."""

    def terms(indices: Array, weights: Array) -> Array:
        used, spread = (
            (indices >= 0) & (indices < x.shape[axis]),
            (*indices.shape, *[1] * (x.ndim - axis - 1)),
        )
        values = astype(take(x, where(used, indices, 0), axis=axis), weights.dtype)
        return where(reshape(used, spread), values * reshape(weights, spread), -0.0)

    if from_left:
        return reduce(add, map(terms, indices, weights))
    return reductions.sum(terms(moveaxis(indices, 0, -1), moveaxis(weights, 0, -1)), axis + indices.ndim - 1)


def scatter(x: Operand, indices: Any, updates: Operand, /, axis: int = 0, *, combine: str = "copy") -> Array:
    """A copy of `x` with `updates` at the places that `take(x, indices, axis)` reads.

    `combine` is "copy", "add", "multiply", "maximum" or "minimum". Updates to one place
    apply in row-major order.
    """
    x, indices = asarray(x), as_indices(indices)
    axis = normal_axis(axis, x.ndim)
    updates = broadcast_to(asarray(updates, x.dtype), with_size(x.shape, axis, *indices.shape))
    if x.dtype == BOOL:
        combine = {"add": "maximum", "multiply": "minimum"}.get(combine, combine)
    rows = moveaxis(x, axis, 0)
    new_rows = moveaxis(updates, range(axis, axis + indices.ndim), range(indices.ndim))
    return moveaxis(_scatter_rows(rows, indices, new_rows, combine), 0, axis)


def _scatter_rows(x: Array, indices: Array, updates: Array, combine: str) -> Array:
    if x.dtype in COMPLEX and combine == "add":
        return each_part(lambda part, new: _scatter_rows(part, indices, new, combine), x, updates)
    if x.dtype in COMPLEX and combine == "multiply":
        return complex_form("scatter_product")(x, indices, updates)
    return (emit if combine == "copy" else widened(emit))("scatter", x, indices, updates, combine=combine)


def scatter_along_axis(
    x: Operand, indices: Any, updates: Operand, /, axis: int = -1, *, combine: str = "copy"
) -> Array:
    """As `scatter`, at the places that `take_along_axis` reads."""
    x = asarray(x)
    flat = _flat_along_axis(x, as_indices(indices), axis)
    return reshape(scatter(reshape(x, x.size), flat, updates, combine=combine), x.shape)
