"""`x.at[key]`: a copy of `x` with other elements where `x[key]` reads."""

from collections.abc import Callable
from typing import Any, NamedTuple

from oxfuse.errors import InvalidAttribute
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import INEXACT, INT64, INTEGERS, SIGNED
from oxfuse.ops.array import Array
from oxfuse.ops.creation import iota
from oxfuse.ops.elementwise import add, clip, where
from oxfuse.ops.gathers import flat_indices, scatter
from oxfuse.ops.indexing import (
    check_index,
    check_mask,
    getitem,
    is_mask,
    one_for_each_axis,
    parsed,
    slice_ends,
    with_axes_for_flags,
)
from oxfuse.ops.inspection import iinfo
from oxfuse.ops.promotion import Operand, asarray, astype
from oxfuse.ops.shapes import broadcast_shapes, broadcast_to, concat, reshape, slice_window, take, window

__all__ = ["get_at", "update_at"]

# What becomes of an index that is out of range. By default it is an error.
_MODES = None, "promise_in_bounds", "clip", "drop", "fill"
_EVERYTHING = slice(None)


class _Places(NamedTuple):
    """Where a key points, in an array whose first axes are merged into one."""

    table: Shape
    rows: Array
    inside: Array | None
    """Which of the rows count, if the others are to be left out."""


def get_at(x: Operand, key: Any, mode: str | None = None, fill_value: Operand | None = None) -> Array:
    if _checked(mode) is None:
        return getitem(x, key)
    x = asarray(x)
    table, rows, inside = _places(x, key, mode)
    found = take(reshape(x, table), rows, axis=0)
    if inside is None:
        return found
    if fill_value is None:
        limits = iinfo(x.dtype) if x.dtype in INTEGERS else None
        lacking = float("nan") if x.dtype in INEXACT else True
        fill_value = lacking if limits is None else limits.min if x.dtype in SIGNED else limits.max
    return where(_leading(inside, found.ndim), found, asarray(fill_value, x.dtype))


def update_at(x: Operand, key: Any, values: Operand, combine: str, mode: str | None = None) -> Array:
    """`combine` is that of `scatter`."""
    x, mode = asarray(x), _checked(mode)
    values, entries = asarray(values, x.dtype), parsed(key)
    if combine in _IN_BULK and (result := _in_bulk(x, entries, values, _IN_BULK[combine])) is not None:
        return result
    table, rows, inside = _places(x, tuple(entries), mode)
    flat, updates = reshape(x, table), _fitted(values, (*rows.shape, *table[1:]))
    if inside is None:
        return reshape(scatter(flat, rows, updates, combine=combine), x.shape)
    # What is dropped goes to a spare row.
    spare = concat([flat, broadcast_to(asarray(0, x.dtype), (1, *table[1:]))])
    updated = scatter(spare, where(inside, rows, table[0]), updates, combine=combine)
    return reshape(window(updated, 0, 0, table[0]), x.shape)


def _checked(mode: str | None) -> str | None:
    if mode not in _MODES:
        raise InvalidAttribute(f"mode is one of {_MODES}, not {mode!r}")
    return None if mode == "promise_in_bounds" else mode


def _fitted(values: Array, shape: Shape) -> Array:
    """As in NumPy, the values may have more axes than their places, if those have the size 1."""
    while values.ndim > len(shape) and values.shape[0] == 1:
        values = reshape(values, values.shape[1:])
    return broadcast_to(values, shape)


def _leading(x: Array, rank: int, start: int = 0) -> Array:
    """With axes of 1 around its own, which begin at `start`."""
    return reshape(x, (*[1] * start, *x.shape, *[1] * (rank - start - x.ndim)))


def _places(x: Array, key: Any, mode: str | None) -> _Places:
    x, entries = with_axes_for_flags(x, parsed(key))
    entries, together = one_for_each_axis(entries, x)
    while entries and isinstance(entries[-1], slice) and entries[-1] == _EVERYTHING:
        entries.pop()
    picking = [i for i, entry in enumerate(entries) if entry is not None and not isinstance(entry, slice)]
    picked = broadcast_shapes(*(entries[i].shape for i in picking if isinstance(entries[i], Array)))
    # The arrays' axes lie where they stood, or first. Each slice and each None has an axis of its own.
    at = picking[0] if together else 0
    rank = len(entries) - len(picking) + len(picked)
    own_axes = iter([*range(at), *range(at + len(picked), rank)])

    sizes, indices, inside = list[Dim](), list[Array](), None
    for entry in entries:
        if entry is None:
            next(own_axes)
            continue
        sizes.append(size := x.shape[len(sizes)])
        if isinstance(entry, slice):
            first, count, step = slice_window(size, *slice_ends(entry))
            indices.append(_leading(iota(count) * step + first, rank, next(own_axes)))
            continue
        if mode is None and not isinstance(entry, Array):
            check_index(entry, size)
        index = entry if isinstance(entry, Array) else asarray(entry, INT64)
        index = _leading(index, rank, at + len(picked) - index.ndim)
        if mode is not None:
            index = astype(index, INT64)
            index = where(index < 0, index + size, index)
            if mode != "clip":
                fits = (index >= 0) & (index < size)
                inside = fits if inside is None else inside & fits
            index = clip(index, 0, size - 1)
        indices.append(index)
    rows = flat_indices(tuple(sizes), indices) if indices else _leading(asarray(0, INT64), rank)
    return _Places((dims.product(sizes), *x.shape[len(sizes) :]), rows, inside)


_IN_BULK: dict[str, Callable[[Array, Array], Array]] = {"copy": lambda old, new: new, "add": add}


def _in_bulk(
    x: Array, entries: list[Any], values: Array, combined: Callable[[Array, Array], Array]
) -> Array | None:
    """The update without a list of places, where that costs less and has the same bits."""
    if len(entries) == 1 and is_mask(mask := entries[0]) and values.ndim <= x.ndim - mask.ndim:
        check_mask(mask, x.shape[: mask.ndim])
        if mask.size == 0:
            return x
        return where(_leading(mask, x.ndim), combined(x, broadcast_to(values, x.shape)), x)
    if not all(entry is Ellipsis or isinstance(entry, slice) for entry in entries):
        return None
    slices = one_for_each_axis(entries, x)[0]
    windows = [slice_window(size, *slice_ends(entry)) for size, entry in zip(x.shape, slices)]
    shape = tuple(count for _, count, _ in windows)
    # A small part is cheaper to write in place than the rest is to copy.
    if any(step != 1 for *_, step in windows) or not dims.at_most(x.size, 4 * dims.product(shape)):
        return None

    def rebuilt(part: Array, axis: int) -> Array:
        if axis == x.ndim:
            return combined(part, _fitted(values, shape))
        first, count, _ = windows[axis]
        middle, rest = rebuilt(window(part, axis, first, count), axis + 1), x.shape[axis] - first - count
        if count == x.shape[axis]:
            return middle
        return concat([window(part, axis, 0, first), middle, window(part, axis, first + count, rest)], axis)

    return rebuilt(x, 0)
