"""Sorting, searching and sets. Sorts are stable, with NaN largest and the zeros equal (rule 9)."""

from typing import NamedTuple

from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import (
    BOOL,
    COMPLEX,
    FLOAT32,
    FLOATS,
    INT64,
    INTEGERS,
    NARROW_FLOATS,
    OBJECT,
    SIGNED,
    UINT64,
)
from oxfuse.ops import mixed
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axis
from oxfuse.ops.creation import full, iota
from oxfuse.ops.elementwise import equal, not_equal, where
from oxfuse.ops.gathers import scatter, take_along_axis
from oxfuse.ops.parts import imag, real
from oxfuse.ops.promotion import Operand, asarray, astype, promote, result_type
from oxfuse.ops.recording import emit, fresh_symbol, known_numbers
from oxfuse.ops.reductions import any as any_true
from oxfuse.ops.reductions import cumulative_sum
from oxfuse.ops.shapes import concat, moveaxis, reshape, split_sizes, stack, take, window


def as_comparable(x: Array) -> Array:
    """Narrow floats are compared as float32."""
    return astype(x, FLOAT32) if x.dtype in NARROW_FLOATS else x


def _sort_keys(x: Array) -> Array:
    """As in NumPy, complex numbers go by their real part, then the imaginary. Those get a last axis."""
    return stack([real(x), imag(x)], -1) if x.dtype in COMPLEX else as_comparable(x)


def first_in_order(x: Array, count: Dim, axis: int, descending: bool) -> Array:
    """The start of `argsort`, which is quicker to find than the whole."""
    lines = moveaxis(x, axis, -1)
    *outer, size = lines.shape
    keys = reshape(_sort_keys(lines), (dims.product(outer), size, 2 if x.dtype in COMPLEX else 1))
    order = emit("argsort", keys, count=count, descending=bool(descending))
    return moveaxis(reshape(order, (*outer, count)), -1, axis)


def argsort(x: Operand, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Array:
    """Equal elements keep their order, whatever `stable` says. NaN is largest, and the zeros are equal."""
    x = asarray(x)
    return first_in_order(x, x.shape[normal_axis(axis, x.ndim)], axis, descending)


def sort(x: Operand, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Array:
    """In the order of `argsort`."""
    return take_along_axis(x, argsort(x, axis, descending=descending), axis)


def searchsorted(x1: Operand, x2: Operand, /, side: str = "left", sorter: Operand | None = None) -> Array:
    """Where each element of `x2` would go in the ascending vector `x1`."""
    if side not in ("left", "right"):
        raise InvalidAttribute(f"side is 'left' or 'right', not {side!r}")

    def search(table: Array, x: Array) -> Array:
        return emit(
            "searchsorted", table if sorter is None else take(table, sorter), x, right=side == "right"
        )

    types = {result_type(x1), result_type(x2)}
    if types & COMPLEX:
        table, x = promote(x1, x2)
        ranks = unique_all(concat([table, x], axis=None)).inverse_indices
        before, after = split_sizes(ranks, [table.size, x.size], 0)
        return search(reshape(before, table.shape), reshape(after, x.shape))
    if types & INTEGERS and any(dtype in FLOATS for dtype in types):
        return search(*mixed.comparable(x1, x2, strict=side == "left"))
    if types & SIGNED and UINT64 in types and result_type(x1, x2) in FLOATS:
        # No type holds both, so a value that the table's type lacks goes to one end.
        table, x = asarray(x1), asarray(x2)
        if x.dtype == UINT64:
            return where(x >= 2**63, table.size, search(astype(table, INT64), astype(x, INT64)))
        return where(x < 0, 0, search(table, astype(x, UINT64)))
    return search(*map(as_comparable, promote(x1, x2)))


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Array:
    """Whether each element of `x1` equals one of `x2`, as `==` has it."""
    # A Python integer keeps its value, so that 300 is not among any bytes.
    x, among = (
        asarray(each, result_type(x1, x2) if type(each) in (float, complex) else None) for each in (x1, x2)
    )
    size = among.size
    # The extra element gives every position something to take.
    table = concat([sort(reshape(among, size)), full(1, "" if among.dtype == OBJECT else False, among.dtype)])
    place = searchsorted(window(table, 0, 0, size), x)
    found = equal(take(table, place), x) & (place < size)
    return ~found if invert else found


def flat_nonzero(x: Array) -> Array:
    mask = reshape(not_equal(x, asarray("")) if x.dtype == OBJECT else astype(x, BOOL), x.size)
    if (known := known_numbers(mask)) is not None:
        return asarray(known.nonzero()[0], INT64)
    return emit("nonzero", mask, symbols=(fresh_symbol(),))


def nonzero(x: Operand, /) -> tuple[Array, ...]:
    """For each axis, the indices of the elements that are not zero, in row-major order."""
    x = asarray(x)
    if x.ndim == 0:
        raise ShapeRule("nonzero needs at least one axis")
    rest, inner = flat_nonzero(x), []
    for size in x.shape[:0:-1]:
        # Nothing is negative, so the primitive's truncation will do.
        outer = emit("divide", rest, asarray(size, INT64))
        inner.append(rest - outer * size)
        rest = outer
    return (rest, *inner[::-1])


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def unique_slices(x: Array, axis: int) -> UniqueAll:
    """The distinct slices along an axis, in lexicographic order."""
    slices = _sort_keys(moveaxis(x, axis, 0))
    size, width = slices.shape[0], dims.product(slices.shape[1:])
    order = reshape(emit("argsort", reshape(slices, (1, size, width)), count=size, descending=False), size)
    rows, steps = take(reshape(slices, (size, width)), order, axis=0), iota(size)
    earlier = window(concat([window(rows, 0, 0, dims.minimum(size, 1)), rows]), 0, 0, size)
    starts = any_true(not_equal(rows, earlier), 1) | (steps == 0)
    inverse = scatter(steps, order, cumulative_sum(starts) - 1)
    begins = flat_nonzero(starts)
    firsts, counts = (
        take(order, begins),
        window(concat([begins, asarray([size])]), 0, 1, begins.size) - begins,
    )
    return UniqueAll(take(x, firsts, axis=axis), firsts, inverse, counts)


def unique_all(x: Operand, /) -> UniqueAll:
    """The distinct elements in ascending order, among which every NaN counts as its own.

    With them come where each first occurs, which of them each element is, and how often each occurs.
    """
    x = asarray(x)
    found = unique_slices(reshape(x, x.size), 0)
    return found._replace(inverse_indices=reshape(found.inverse_indices, x.shape))


def unique_counts(x: Operand, /) -> UniqueCounts:
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Operand, /) -> UniqueInverse:
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Operand, /) -> Array:
    return unique_all(x).values
