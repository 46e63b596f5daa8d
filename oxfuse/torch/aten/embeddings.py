"""Embeddings."""

import math
from collections.abc import Sequence

from oxfuse import ops
from oxfuse.graph.dims import Dim
from oxfuse.ops import matrices, nn
from oxfuse.ops.array import Array
from oxfuse.torch.aten.checks import checked, require
from oxfuse.torch.aten.table import Result, rule


def never_negative(indices: Array, size: Dim) -> Array:
    """Indices with which a negative one is out of range, and does not count from the end."""
    indices = ops.astype(indices, "int64")
    return ops.where(indices < 0, indices - size, indices)


@rule("embedding", native=True)
def embedding(table: Array, indices: Array, padding: Dim, by_frequency: bool, sparse: bool) -> Array:
    return nn.embedding(never_negative(indices, table.shape[0]), table)


@rule("embedding_dense_backward")
def embedding_backward(
    g: Array, indices: Array, rows: Dim, padding: Dim, by_frequency: bool, result: Result
) -> Array:
    if by_frequency:
        counts = ops.scatter(ops.zeros((rows,), g.dtype), indices, 1, combine="add")
        g = g / ops.take(counts, indices)[..., None]
    g = g if padding == -1 else ops.where((indices == padding)[..., None], 0, g)
    return ops.scatter(ops.zeros(result.shape, g.dtype), indices, g, combine="add")


@rule("embedding_renorm")
def embedding_renorm(table: Array, indices: Array, most: float, order: float) -> Array:
    rows = nn.embedding(indices, table)
    norms = matrices.vector_norm(rows, axis=-1, keepdims=True, ord=order)
    return ops.scatter(table, indices, ops.where(norms > most, rows * (most / (norms + 1e-7)), rows))


_SUM, _MEAN, _MAX = range(3)


def _bags(indices: Array, offsets: Array, count: Dim, padding: Dim) -> tuple[Array, Array]:
    """The bag of each index, and the size of each bag. Padding goes to a spare bag after the others."""
    place, offsets = ops.iota(indices.size), ops.astype(offsets, "int64")
    steps = ops.diff(ops.concat([offsets, ops.asarray([indices.size])]))
    valid = (steps >= 0) & ((ops.iota(offsets.size) > 0) | (offsets == 0))
    offsets = checked(offsets, valid, "offsets must ascend from 0 to at most the number of indices")
    bags = ops.searchsorted(offsets, place, "right") - 1
    bags = ops.where((bags < 0) | (indices == padding), count, bags)
    return bags, ops.scatter(ops.zeros((count + 1,), "int64"), bags, 1, combine="add")


@rule("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    table: Array,
    indices: Array,
    offsets: Array,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Array | None,
    with_last: bool,
    padding: Dim,
    result: Sequence[Result],
) -> list[Array]:
    """A bag's rows are added in order. PyTorch's own gradient reads the other results, whose sizes vary."""
    count, features = result[0].shape
    bags, sizes = _bags(indices, offsets, count, padding)
    rows = embedding(table, indices, padding, by_frequency, sparse)
    spare = ops.zeros((count + 1, features), table.dtype)
    with_padding = ops.searchsorted(ops.astype(offsets, "int64"), ops.iota(indices.size), "right") - 1
    others = [ops.window(x, 0, 0, each.shape[0]) for x, each in zip((with_padding, sizes), result[1:3])]
    others.append(ops.zeros(result[3].shape, result[3].dtype))
    if mode == _MAX:
        largest = ops.scatter(spare - math.inf, bags, rows, combine="maximum")
        attains = (rows == ops.take(largest, bags, axis=0)) | ops.isnan(rows)
        places = ops.where(attains, ops.iota(indices.size)[:, None], indices.size)
        first = ops.scatter(ops.full(spare.shape, indices.size), bags, places, combine="minimum")
        others[2] = ops.window(ops.take(ops.pad(indices, (0, 1)), first), 0, 0, count)
        y = ops.where(sizes[:, None] > 0, largest, 0)
    else:
        y = ops.scatter(spare, bags, rows if weights is None else rows * weights[:, None], combine="add")
        y = y / ops.astype(ops.maximum(sizes, 1), y.dtype)[:, None] if mode == _MEAN else y
    return [ops.window(y, 0, 0, count), *others]


def _of_each_index(g: Array, bags: Array) -> Array:
    return ops.take(ops.pad(g, [(0, 1), (0, 0)]), bags, axis=0)


@rule("_embedding_bag_backward")
def embedding_bag_backward(
    g: Array,
    indices: Array,
    offsets: Array,
    unread_bags: Array,
    unread_sizes: Array,
    largest: Array,
    rows: Dim,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Array | None,
    padding: Dim,
) -> Array:
    require(not sparse, "oxfuse has no sparse gradients")
    bags, sizes = _bags(indices, offsets, g.shape[0], padding)
    table = Result(g.dtype, (rows, g.shape[1]))
    if mode == _MAX:
        g = ops.where(ops.window(sizes, 0, 0, g.shape[0])[:, None] > 0, g, 0)
        return ops.scatter_along_axis(ops.zeros(table.shape, g.dtype), largest, g, 0, combine="add")
    g = _of_each_index(g, bags)
    g = g / ops.astype(ops.take(sizes, bags), g.dtype)[:, None] if mode == _MEAN else g
    return embedding_backward(
        g if weights is None else g * weights[:, None], indices, rows, padding, by_frequency, table
    )


@rule("_embedding_bag_per_sample_weights_backward")
def bag_weights_backward(
    g: Array, table: Array, indices: Array, offsets: Array, unread_bags: Array, mode: int, padding: Dim
) -> Array:
    bags, _ = _bags(indices, offsets, g.shape[0], padding)
    return ops.sum(_of_each_index(g, bags) * nn.embedding(indices, table), 1)
