"""NumPy's short ways to join, cut and turn arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph.dims import Dim
from oxfuse.ops import Array, Operand
from oxfuse.ops.axes import normal_axis


def copy(x: Operand, /) -> Array:
    return ops.asarray(x)


def ravel(x: Operand, /, order: str = "C") -> Array:
    """In the order "C" or "F". Elements have no order in memory, so "K" and "A" are "C"."""
    return ops.asarray(x).ravel("C" if order in ("K", "A") else order)


def transpose(x: Operand, /, axes: Sequence[int] | None = None) -> Array:
    """`permute_dims`, which without `axes` reverses them."""
    return ops.asarray(x).transpose(axes)


def fliplr(x: Operand, /) -> Array:
    return ops.flip(x, 1)


def flipud(x: Operand, /) -> Array:
    return ops.flip(x, 0)


def _of_rank(x: Operand, rank: int) -> Array:
    x = ops.asarray(x)
    return ops.reshape(x, (1,) * (rank - x.ndim) + x.shape)


def atleast_1d(*arrays: Operand) -> Any:
    """One array, or a tuple if several are given."""
    found = tuple(_of_rank(x, 1) for x in arrays)
    return found[0] if len(found) == 1 else found


def atleast_2d(*arrays: Operand) -> Any:
    """A vector becomes a row. One array, or a tuple if several are given."""
    found = tuple(_of_rank(x, 2) for x in arrays)
    return found[0] if len(found) == 1 else found


def vstack(arrays: Sequence[Operand], /) -> Array:
    """Join along the first axis. A vector is a row."""
    return ops.concat([_of_rank(x, 2) for x in ops.promote(*arrays)])


def hstack(arrays: Sequence[Operand], /) -> Array:
    """Join along the second axis, or vectors end to end."""
    parts = [_of_rank(x, 1) for x in ops.promote(*arrays)]
    return ops.concat(parts, axis=int(bool(parts) and parts[0].ndim > 1))


def column_stack(arrays: Sequence[Operand], /) -> Array:
    """Join along the second axis. A vector is a column."""
    return ops.concat([x if x.ndim > 1 else _of_rank(x, 2).T for x in ops.promote(*arrays)], axis=1)


def dstack(arrays: Sequence[Operand], /) -> Array:
    """Join along the third axis, which a vector or a matrix gains behind."""
    return ops.concat([x if x.ndim > 2 else _of_rank(x, 2)[..., None] for x in ops.promote(*arrays)], axis=2)


def delete(x: Operand, key: Any, /, axis: int | None = None) -> Array:
    """Without the elements that `key` picks along the axis."""
    x, axis = (ravel(x), 0) if axis is None else (ops.asarray(x), axis)
    kept = ops.full(x.shape[normal_axis(axis, x.ndim)], True).at[list(key) if isinstance(key, tuple) else key]
    return ops.take(x, flatnonzero(kept.set(False)), axis=axis)


def flatnonzero(x: Operand, /) -> Array:
    return ops.flat_nonzero(ops.asarray(x))


def argwhere(x: Operand, /) -> Array:
    """A row of indices for each element that is not zero."""
    x = ops.asarray(x)
    return ops.stack(ops.nonzero(_of_rank(x, 1)), axis=1)[:, : x.ndim]


def append(x: Operand, values: Operand, /, axis: int | None = None) -> Array:
    return ops.concat([x, values], axis=axis)


def block(arrays: Any, /) -> Array:
    """Join the innermost lists along the last axis, those around them along the one before, and so on."""

    def blocks(tree: Any, depth: int) -> list[tuple[Any, int]]:
        if isinstance(tree, tuple) or (isinstance(tree, list) and not tree):
            raise InvalidAttribute("blocks are arranged in lists, none of which is empty")
        return (
            [each for x in tree for each in blocks(x, depth + 1)]
            if isinstance(tree, list)
            else [(tree, depth)]
        )

    given, depths = zip(*blocks(arrays, 0))
    if len(set(depths)) > 1:
        raise InvalidAttribute("every block must lie in equally many lists")
    parts = ops.promote(*given)
    rank, remaining = max(depths[0], *(x.ndim for x in parts)), iter(parts)

    def joined(tree: Any, axis: int) -> Array:
        return (
            ops.concat([joined(x, axis + 1) for x in tree], axis=axis)
            if axis
            else _of_rank(next(remaining), rank)
        )

    return joined(arrays, -depths[0])


def array_split(x: Operand, sections: int | Sequence[Dim], /, axis: int = 0) -> tuple[Array, ...]:
    """As `split`, but a count need not divide the size: the first pieces are longer by one."""
    x = ops.asarray(x)
    if isinstance(sections, Sequence) or np.ndim(sections):
        return ops.split(x, sections, axis)
    if (count := int(ops.to_dim(sections))) < 1:
        raise InvalidAttribute(f"cannot split into {count} pieces")
    size = x.shape[normal_axis(axis, x.ndim)]
    ends: list[Dim] = [0]
    for piece in range(1, count):
        ends.append(ends[-1] + (size + count - piece) // count)
    return ops.split(x, ends[1:], axis)
