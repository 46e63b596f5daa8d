"""`x[key]`, as NumPy reads it."""

from itertools import accumulate
from typing import Any

import numpy as np

from oxfuse.errors import IndexOutOfRange, InvalidAttribute, ShapeRule, index_out_of_range
from oxfuse.graph import dims
from oxfuse.graph.bodies import BodyBuilder
from oxfuse.graph.dims import Dim, Expr, Shape
from oxfuse.graph.dtypes import BOOL
from oxfuse.ops.array import Array
from oxfuse.ops.gathers import flat_indices, merge_axes
from oxfuse.ops.promotion import Operand, asarray
from oxfuse.ops.recording import recorder, require_shape
from oxfuse.ops.searching import nonzero
from oxfuse.ops.shapes import (
    as_indices,
    expand_dims,
    from_the_front,
    moveaxis,
    slice_axis,
    squeeze,
    take,
    to_dim,
    window,
)


class _MaskShape(ShapeRule, IndexError):
    """The array API standard asks for an IndexError."""


def getitem(x: Operand, key: Any, /) -> Array:
    """Index by integers, slices, None, an ellipsis, and arrays of integers or booleans."""
    x, entries = with_axes_for_flags(asarray(x), parsed(key))
    entries, together = one_for_each_axis(entries, x)
    if isinstance(recorder().builder, BodyBuilder) and (picked := _scalars_first(x, entries)) is not None:
        return picked
    single: list[int] = []
    arrays: dict[int, Array] = {}
    for axis, entry in enumerate(entries):
        if entry is None:
            x = expand_dims(x, axis)
        elif isinstance(entry, slice):
            x = slice_axis(x, axis, *slice_ends(entry))
        elif isinstance(entry, Array):
            arrays[axis - len(single)] = entry
        else:
            x = _element(x, axis, entry)
            single.append(axis)
    x = squeeze(x, single) if single else x
    return _gather(x, arrays, min(arrays) if together else 0) if arrays else x


def _scalars_first(x: Array, entries: list[Any]) -> Array | None:
    """`x[i, 0]` with the gather before the slices, or each step of a loop would copy `x[:, 0]`."""
    first = stop = next((i for i, entry in enumerate(entries) if not isinstance(entry, slice)), 0)
    while stop < len(entries) and isinstance(entries[stop], int | Array):
        stop += 1
    traced = any(isinstance(entry, Array) for entry in entries[first:stop])
    if not traced or any(isinstance(entry, Array) and entry.ndim for entry in entries):
        return None
    for entry, size in zip(entries[first:stop], x.shape[first:]):
        check_index(entry, size)
    picked = _gather(x, {axis: asarray(entries[axis]) for axis in range(first, stop)}, first)
    return getitem(picked, (*entries[:first], *entries[stop:]))


def parsed(key: Any) -> list[Any]:
    return [_checked(entry) for entry in (key if isinstance(key, tuple) else (key,))]


def with_axes_for_flags(x: Array, entries: list[Any]) -> tuple[Array, list[Any]]:
    """A mask with no axes is a mask for a new axis of size 1."""
    flags = [i for i, entry in enumerate(entries) if is_mask(entry) and entry.ndim == 0]
    if not flags:
        return x, entries
    starts = _first_axes(entries, x)
    x = expand_dims(x, [min(starts[i], x.ndim) + before for before, i in enumerate(flags)])
    return x, [entry[None] if i in flags else entry for i, entry in enumerate(entries)]


def one_for_each_axis(entries: list[Any], x: Array) -> tuple[list[Any], bool]:
    """The entries without masks or an ellipsis, and whether the arrays among them stand together.

    The result has the arrays' axes where they stood, or first if anything stands between them.
    """
    entries = _without_masks(entries, x)
    picking = [i for i, entry in enumerate(entries) if isinstance(entry, int | Expr | Array)]
    return _without_ellipsis(entries, x), bool(picking) and picking[-1] - picking[0] == len(picking) - 1


def slice_ends(entry: slice) -> tuple[Dim | None, Dim | None, int]:
    start, stop = (None if end is None else to_dim(end) for end in (entry.start, entry.stop))
    return start, stop, 1 if entry.step is None else int(to_dim(entry.step))


def check_index(index: Dim, size: Dim) -> None:
    if isinstance(index, int) and isinstance(size, int) and not -size <= index < size:
        raise index_out_of_range(index, size)


def _checked(entry: Any) -> Any:
    if entry is None or entry is Ellipsis or isinstance(entry, slice):
        return entry
    if isinstance(entry, int | np.integer | Expr) and not isinstance(entry, bool):
        return to_dim(entry)
    indices = asarray(entry)
    return indices if indices.dtype == BOOL else as_indices(indices)


def is_mask(entry: Any) -> bool:
    return isinstance(entry, Array) and entry.dtype == BOOL


def _axes_used(entry: Any) -> int:
    return 0 if entry is None or entry is Ellipsis else entry.ndim if is_mask(entry) else 1


def _first_axes(entries: list[Any], x: Array) -> list[int]:
    """The axis of `x` at which each entry starts."""
    rest = max(x.ndim - sum(map(_axes_used, entries)), 0)
    return list(
        accumulate((rest if entry is Ellipsis else _axes_used(entry) for entry in entries), initial=0)
    )


def check_mask(mask: Array, sizes: Shape) -> None:
    """As in NumPy, an empty axis of a mask fits any size."""
    if mask.ndim == len(sizes):
        sizes = tuple(0 if have == 0 else want for have, want in zip(mask.shape, sizes))
    try:
        require_shape(mask.shape, sizes, "the mask")
    except ShapeRule as error:
        raise _MaskShape(error.message) from None


def _without_masks(entries: list[Any], x: Array) -> list[Any]:
    """A mask stands for the indices of its true elements, one array for each of its axes."""
    plain: list[Any] = []
    for entry, axis in zip(entries, _first_axes(entries, x)):
        if is_mask(entry):
            check_mask(entry, x.shape[axis : axis + entry.ndim])
        plain += nonzero(entry) if is_mask(entry) else [entry]
    return plain


def _without_ellipsis(entries: list[Any], x: Array) -> list[Any]:
    ellipses = [i for i, entry in enumerate(entries) if entry is Ellipsis]
    if len(ellipses) > 1:
        raise InvalidAttribute("an index can have only one ellipsis")
    used = sum(entry is not None for entry in entries) - len(ellipses)
    if used > x.ndim:
        raise IndexOutOfRange(
            f"{used} indices are too many for the shape {dims.show(x.shape)}", index=used - 1, size=x.ndim
        )
    at = ellipses[0] if ellipses else len(entries)
    return [*entries[:at], *[slice(None)] * (x.ndim - used), *entries[at + 1 :]]


def _element(x: Array, axis: int, index: Dim) -> Array:
    check_index(index, x.shape[axis])
    return window(x, axis, from_the_front(index, x.shape[axis]), 1)


def _gather(x: Array, arrays: dict[int, Array], at: int) -> Array:
    """Index several axes at once, by making them one axis, which stands `at` this place."""
    if list(arrays) != list(places := range(at, at + len(arrays))):
        x = moveaxis(x, list(arrays), places)
    flat = flat_indices(x.shape[at : places.stop], list(arrays.values()))
    return take(merge_axes(x, at, len(arrays)), flat, axis=at)
