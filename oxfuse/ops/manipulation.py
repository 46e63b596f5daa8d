"""Rearrangements that are written with the basic ones of `shapes`."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Expr
from oxfuse.graph.primitives import with_size
from oxfuse.ops.array import Array
from oxfuse.ops.axes import Axes, normal_axis
from oxfuse.ops.creation import full, iota
from oxfuse.ops.elementwise import clip, where
from oxfuse.ops.promotion import Operand, asarray
from oxfuse.ops.recording import known_numbers, measure, require
from oxfuse.ops.reductions import cumulative_sum
from oxfuse.ops.reductions import min as smallest
from oxfuse.ops.reductions import sum as sum_of
from oxfuse.ops.searching import searchsorted
from oxfuse.ops.shapes import (
    as_indices,
    broadcast_arrays,
    broadcast_to,
    concat,
    expand_dims,
    moveaxis,
    permute_dims,
    reshape,
    slice_axis,
    split_sizes,
    take,
    to_dim,
)


def swapaxes(x: Operand, axis1: int, axis2: int, /) -> Array:
    x = asarray(x)
    a, b = normal_axis(axis1, x.ndim), normal_axis(axis2, x.ndim)
    return permute_dims(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


def unstack(x: Operand, /, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple(moveaxis(x, axis, 0))


def split(x: Operand, sections: int | Sequence[Dim], /, axis: int = 0) -> tuple[Array, ...]:
    """Cut into a number of equal pieces, or at each of a list of positions."""
    x = asarray(x)
    if isinstance(sections, Sequence) or np.ndim(sections):
        ends = [None, *map(to_dim, sections), None]  # type: ignore[arg-type]
        return tuple(slice_axis(x, axis, start, stop) for start, stop in pairwise(ends))
    if (count := int(to_dim(sections))) < 1:
        raise InvalidAttribute(f"cannot split into {count} pieces")
    return tuple(split_sizes(x, [x.shape[normal_axis(axis, x.ndim)] // count] * count, axis))


def meshgrid(*arrays: Operand, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise InvalidAttribute(f"indexing is 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    ones = (1,) * len(arrays)
    return broadcast_arrays(*(reshape(x, with_size(ones, axis, -1)) for x, axis in zip(arrays, axes)))


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Sequence) else [values]


def roll(x: Operand, /, shift: Operand | Sequence[Operand], axis: Axes = None) -> Array:
    x = asarray(x)
    if axis is None:
        return reshape(roll(reshape(x, x.size), shift, 0), x.shape)
    shifts, axes = _listed(shift), _listed(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise InvalidAttribute(f"{len(shifts)} shifts do not match {len(axes)} axes")
    for i in range(max(len(shifts), len(axes))):
        along = normal_axis(axes[i % len(axes)], x.ndim)
        size = x.shape[along]
        x = take(x, (iota(size) - as_indices(shifts[i % len(shifts)])) % size, axis=along)
    return x


def _repeated_positions(repeats: Array, size: Dim) -> Array:
    counts = broadcast_to(repeats, size)
    # A negative count stands in for the total, which is then refused as a size.
    lowest = smallest(counts)
    total = measure(where(lowest < 0, lowest, sum_of(counts)))
    return searchsorted(cumulative_sum(counts), iota(total), side="right")


def repeat(x: Operand, repeats: Any, /, axis: int | None = None) -> Array:
    """`repeats` is one count, or a count for each element."""
    x = asarray(x)
    if axis is None:
        x, axis = reshape(x, x.size), 0
    axis = normal_axis(axis, x.ndim)
    size = x.shape[axis]
    if not isinstance(repeats, Expr):
        counts = known_numbers(as_indices(repeats))
        if counts is None:
            return take(x, _repeated_positions(as_indices(repeats), size), axis=axis)
        if counts.ndim > 1 or (counts < 0).any():
            raise InvalidAttribute("repeats are a count or a list of counts, and none may be negative")
        if counts.size != 1:
            require(size, "equals", counts.size, lambda: f"{counts.size} repeats do not fit {size} elements")
            return take(x, np.repeat(np.arange(counts.size), counts), axis=axis)
        repeats = counts.item()
    copies = broadcast_to(expand_dims(x, axis + 1), with_size(x.shape, axis, size, repeats))
    return reshape(copies, with_size(x.shape, axis, size * repeats))


def _mirrored(position: Array, size: Dim, period: Dim, turn: Dim) -> Array:
    position = position % period
    return where(position < size, position, turn - position)


# From a position, which may lie outside an axis of some size, to the element that is shown there.
_PADDINGS: dict[str, Callable[[Array, Dim], Array]] = {
    "edge": lambda position, size: clip(position, 0, size - 1),
    "wrap": lambda position, size: position % size,
    "reflect": lambda position, size: _mirrored(position, size, 2 * size - 2, 2 * size - 2),
    "symmetric": lambda position, size: _mirrored(position, size, 2 * size, 2 * size - 1),
}


def _pairs(values: Any, rank: int, what: str) -> list[list[Any]]:
    """One value, one pair, or one of either for each axis, as a pair for each axis."""
    rows = _listed(values.tolist() if isinstance(values, np.ndarray) and values.ndim else values)
    rows = [_listed(row) for row in rows] if rows and isinstance(rows[0], Sequence) else [rows]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise InvalidAttribute(f"{what} is a number, a pair, or a pair for each of {rank} axes")
    return [[row[0], row[-1]] for row in (rows * rank)[:rank]]


def pad(x: Operand, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    """As `numpy.pad`, in the modes constant, edge, wrap, reflect and symmetric."""
    x = asarray(x)
    if mode not in (modes := ["constant", *_PADDINGS]):
        raise InvalidAttribute(f"mode is one of {modes}, not {mode!r}")
    fills = _pairs(constant_values, x.ndim, "constant_values")
    for axis, widths in enumerate(_pairs(pad_width, x.ndim, "pad_width")):
        before, after = map(to_dim, widths)
        if before == after == 0:
            continue
        require(0, "is at most", dims.minimum(before, after), lambda: "a padding cannot be negative")
        if mode == "constant":
            first, last = (
                full(with_size(x.shape, axis, width), fill, dtype=x.dtype)
                for width, fill in zip((before, after), fills[axis])
            )
        else:
            size = x.shape[axis]
            require(1, "is at most", size, lambda: f"the mode {mode!r} cannot pad an empty axis")
            places = iota(before) - before, iota(after) + size
            first, last = (take(x, _PADDINGS[mode](outside, size), axis=axis) for outside in places)
        x = concat([first, x, last], axis=axis)
    return x


def _diagonal_numbers(x: Array) -> Array:
    if x.ndim < 2:
        raise ShapeRule(f"a matrix needs at least two axes, not the shape {dims.show(x.shape)}")
    return iota(x.shape[-1]) - expand_dims(iota(x.shape[-2]), 1)


def tril(x: Operand, /, k: Operand = 0) -> Array:
    """Zero above diagonal `k` of the last two axes."""
    x = asarray(x)
    return where(_diagonal_numbers(x) <= k, x, False)


def triu(x: Operand, /, k: Operand = 0) -> Array:
    """Zero below diagonal `k` of the last two axes."""
    x = asarray(x)
    return where(_diagonal_numbers(x) >= k, x, False)


def diagonal(x: Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """As `numpy.diagonal`: the diagonal becomes the last axis."""
    x, offset = moveaxis(x, (axis1, axis2), (-2, -1)), int(to_dim(offset))
    row, column = max(-offset, 0), max(offset, 0)
    steps = iota(dims.maximum(dims.minimum(x.shape[-2] - row, x.shape[-1] - column), 0))
    return x[..., steps + row, steps + column]
