"""Gradients of the primitives that move elements."""

from oxfuse import ops
from oxfuse.frontend.gradients.reductions import attains
from oxfuse.frontend.gradients.rules import in_float64, ones_where, rule, times
from oxfuse.frontend.gradients.totals import Piece, Rows
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import INT64
from oxfuse.ops.array import Array


@rule("reshape")
def _reshape(i: int, g: Array, y: Array, x: Array, *, shape: Shape) -> Array:
    return ops.reshape(g, x.shape)


@rule("transpose")
def _transpose(i: int, g: Array, y: Array, x: Array, *, perm: tuple[int, ...]) -> Array:
    return ops.moveaxis(g, range(x.ndim), perm)


@rule("slice")
def _slice(
    i: int, g: Array, y: Array, x: Array, *, axis: int, start: Dim, step: Dim, size: Dim
) -> Array | Piece:
    if step not in (1, -1):
        return ops.scatter(ops.zeros_like(x), ops.iota(size) * step + start, g, axis, combine="add")
    if step == -1:
        g, start = ops.flip(g, axis), start - size + 1
    # The start of an empty slice may lie anywhere.
    return Piece(g, axis, dims.clamp(start, 0, x.shape[axis] - size))


@rule("concatenate")
def _concatenate(i: int, g: Array, y: Array, *parts: Array, axis: int) -> Array:
    return ops.window(g, axis, sum(part.shape[axis] for part in parts[:i]), parts[i].shape[axis])


@rule("take")
def _take(i: int, g: Array, y: Array, x: Array, indices: Array, *, axis: int) -> Rows:
    return Rows(g, indices, axis, x.shape)


@rule("weighted_take")
def _weighted_take(
    i: int, g: Array, y: Array, x: Array, indices: Array, weights: Array, *, axis: int, from_left: bool
) -> Array:
    used, spread = (indices >= 0) & (indices < x.shape[axis]), (*indices.shape, *[1] * (x.ndim - axis - 1))
    places, g = ops.where(used, indices, 0), ops.expand_dims(g, axis)
    if i == 0:
        updates = times(g, ops.reshape(ops.where(used, weights, 0), spread))
        return ops.scatter(ops.zeros_like(x), places, updates, axis, combine="add")
    lines = (*range(axis), *range(axis + indices.ndim, g.ndim))
    return ops.where(used, ops.sum(times(g, ops.take(x, places, axis=axis)), lines), 0)


@rule("scatter")
def _scatter(i: int, g: Array, y: Array, x: Array, indices: Array, updates: Array, *, combine: str) -> Array:
    def beside_updates(rows: Array) -> Array:
        return ops.take(rows, indices, axis=0)

    def beside_operand(rows: Array) -> Array:
        return beside_updates(rows) if i else rows

    def count(in_x: Array, in_updates: Array) -> Array:
        return ops.scatter(ones_where(in_x, g), indices, ones_where(in_updates, g), combine="add")

    own = updates if i else x
    match combine:
        case "add":
            return beside_operand(g)
        case "copy" if i == 0:
            return ops.scatter(g, indices, 0)
        case "copy" if indices.size == 1:
            return beside_updates(g)
        case "copy":
            numbers = ops.reshape(ops.iota(indices.size), indices.shape)
            last = beside_updates(ops.scatter(ops.zeros(x.shape[0], INT64), indices, numbers)) == numbers
            return ops.where(ops.reshape(last, (*last.shape, *[1] * (x.ndim - 1))), beside_updates(g), 0)
        case "multiply":
            product = ops.scatter(_zeros_as_ones(x), indices, _zeros_as_ones(updates), combine="multiply")
            other_zeros = beside_operand(count(x == 0, updates == 0)) > ones_where(own == 0, g)
            others = ops.where(other_zeros, 0, beside_operand(product) / _zeros_as_ones(own))
            return times(in_float64(beside_operand(g)), others)
        case _:
            ties = count(attains(x, y), attains(updates, beside_updates(y)))
            return ops.where(attains(own, beside_operand(y)), beside_operand(g / ties), 0)


def _zeros_as_ones(x: Array) -> Array:
    return in_float64(ops.where(x == 0, 1, x))
