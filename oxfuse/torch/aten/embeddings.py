"""Embeddings."""

from oxfuse import ops
from oxfuse.graph.dims import Dim
from oxfuse.ops import nn
from oxfuse.ops.array import Array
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
