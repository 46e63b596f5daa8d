"""Determinants, by Gaussian elimination in float64."""

from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT64
from oxfuse.ops.array import Array
from oxfuse.ops.creation import iota, ones
from oxfuse.ops.elementwise import equal, fma, where
from oxfuse.ops.promotion import astype
from oxfuse.ops.reductions import argmax
from oxfuse.ops.shapes import expand_dims, reshape


def determinant(x: Array, order: int) -> Array:
    """Of matrices `[..., order, order]`. A pivot is the first of the largest in its column."""
    count = dims.product(x.shape[:-2])
    rest, product = reshape(astype(x, FLOAT64), (count, order, order)), ones(count, FLOAT64)
    for size in range(order, 0, -1):
        chosen = argmax(abs(rest[:, :, 0]), 1)
        pivot_row = expand_dims(rest[iota(count), chosen], 1)
        pivot = pivot_row[:, :, :1]
        product = where(equal(chosen, 0), product, -product) * reshape(pivot, count)
        swapped = equal(expand_dims(chosen, (1, 2)), expand_dims(iota(size - 1) + 1, 1))
        below = where(swapped, rest[:, :1], rest[:, 1:])
        # Under a zero pivot there are only zeros.
        factors = below[:, :, :1] / where(equal(pivot, 0), 1, pivot)
        rest = fma(-factors, pivot_row[:, :, 1:], below[:, :, 1:])
    return reshape(astype(product + 0, x.dtype), x.shape[:-2])
