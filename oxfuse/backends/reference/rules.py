"""What each primitive computes, in NumPy. Operands come first, then attributes with sizes filled in."""

from collections.abc import Callable
from typing import Any

import numpy as np

from oxfuse.backends.reference import numerals
from oxfuse.backends.reference.searching import SEARCHES
from oxfuse.backends.reference.strings import STRINGS
from oxfuse.backends.reference.trees import tree_votes
from oxfuse.errors import ShapeRule, index_out_of_range
from oxfuse.graph.dims import MAX_SIZE
from oxfuse.graph.dtypes import Data
from oxfuse.numerics import attention, convolution, interpolation, matmul
from oxfuse.numerics._types import from_pairs
from oxfuse.numerics.tables import ALONG_AXES, ELEMENTWISE


def _slice(x: Data, *, axis: int, start: int, step: int, size: int) -> Data:
    first = (slice(None),) * axis
    if size == 0:
        return x[(*first, slice(0))]
    if step == 0:
        return np.repeat(x[(*first, slice(start, start + 1))], size, axis)
    return x[(*first, slice(start, None, step))][(*first, slice(size))]


def check_indices(indices: Data, size: int) -> None:
    outside = (indices < -size) | (indices >= size)
    if outside.any():
        raise index_out_of_range(int(indices[outside].flat[0]), size)


def _take(x: Data, indices: Data, *, axis: int) -> Data:
    check_indices(indices, x.shape[axis])
    return x[(slice(None),) * axis + (indices, ...)]


def _scatter(x: Data, indices: Data, updates: Data, *, combine: str) -> Data:
    check_indices(indices, len(x))
    result, rows = x.copy(), indices.ravel().astype(np.int64) % max(len(x), 1)
    updates = updates.reshape(len(rows), *x.shape[1:])
    # Each round takes the earliest waiting update of every row.
    order = np.argsort(rows, kind="stable")
    rounds = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    for now in np.split(order[np.argsort(rounds, kind="stable")], np.cumsum(np.bincount(rounds))[:-1]):
        new = updates[now]
        result[rows[now]] = new if combine == "copy" else ELEMENTWISE[combine](result[rows[now]], new)
    return result


def _measure(x: Data, *, symbols: tuple[str]) -> Data:
    if not 0 <= x <= MAX_SIZE:
        raise ShapeRule(f"{x} cannot be a size")
    return np.empty((int(x), 0), bool)


RULES: dict[str, Callable[..., Any]] = {
    **ELEMENTWISE,
    **ALONG_AXES,
    **SEARCHES,
    **STRINGS,
    "matmul": matmul.matmul,
    "matmul_bytes": matmul.matmul_bytes,
    "attend": attention.attend,
    "convolve": convolution.convolve,
    "convolve_transposed": convolution.convolve_transposed,
    "convolve_bytes": convolution.convolve_bytes,
    "window_sum": convolution.window_sum,
    "window_max": convolution.window_max,
    "tree_votes": tree_votes,
    "complex": lambda real, imag: from_pairs(np.stack(np.broadcast_arrays(real, imag), -1)),
    "real": np.real,
    "imag": np.imag,
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, perm: x.transpose(perm),
    "broadcast": lambda x, shape: np.broadcast_to(x, shape),
    "slice": _slice,
    "concatenate": lambda *parts, axis: np.concatenate(parts, axis),
    "take": _take,
    "weighted_take": interpolation.weighted_take,
    "scatter": _scatter,
    "iota": lambda size: np.arange(size, dtype=np.int64),
    "sizes": lambda values: np.array(values, np.int64),
    "measure": _measure,
    "format_numbers": numerals.format_numbers,
    "parse_numbers": numerals.parse_numbers,
}
