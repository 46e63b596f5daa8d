"""Distances between rows, with their gradients."""

import math

import numpy as np
import torch
from torch import Tensor

from oxfuse import ops
from oxfuse.ops import matrices
from oxfuse.ops.array import Array
from oxfuse.torch.aten.checks import require
from oxfuse.torch.aten.table import Result, rule
from oxfuse.torch.overrides import override

aten = torch.ops.aten


def _differences(a: Array, b: Array) -> Array:
    return a[..., None, :] - b[..., None, :, :]


@rule("_cdist_forward")
def cdist(a: Array, b: Array, order: float, mode: int | None) -> Array:
    return matrices.vector_norm(_differences(a, b), axis=-1, ord=order)


@rule("_euclidean_dist")
def cdist_by_products(a: Array, b: Array) -> Array:
    squares = ops.sum(a * a, -1)[..., None] + ops.sum(b * b, -1)[..., None, :]
    return ops.sqrt(ops.maximum(squares - 2 * (a @ b.mT), 0))


@override(aten.cdist.default)
def _as_asked(a: Tensor, b: Tensor, order: float = 2, mode: int | None = None) -> Tensor:
    """By default PyTorch lets the number of rows choose between the two."""
    require(
        a.ndim > 1 and b.ndim > 1 and a.shape[-1] == b.shape[-1], "cdist takes matrices with equal columns"
    )
    require(a.dtype == b.dtype, f"cdist takes one dtype, not {a.dtype} and {b.dtype}")
    return aten._euclidean_dist(a, b) if order == 2 and mode == 1 else aten._cdist_forward(a, b, order, 2)


@rule("_cdist_backward")
def cdist_backward(g: Array, a: Array, b: Array, order: float, distances: Array, result: Result) -> Array:
    return _slopes(g, a, b, order, distances) if g.size != 0 else ops.zeros(result.shape, g.dtype)


def _slopes(g: Array, a: Array, b: Array, order: float, distances: Array) -> Array:
    d, distances = _differences(a, b), distances[..., None]
    if order in (0, 1):
        slopes = ops.sign(d) * order
    elif order == math.inf:
        slopes = ops.where(abs(d) == distances, ops.sign(d), 0)
    else:
        slopes = d / distances if order == 2 else ops.sign(d) * (abs(d) / distances) ** (order - 1)
    return ops.sum(ops.where(d == 0, 0, g[..., None] * slopes), -2)


def _pairs(x: Array) -> Array:
    """The places above the diagonal of a flat matrix, with a row and a column for each row of `x`."""
    rows, columns = np.triu_indices(int(x.shape[0]), 1)
    return ops.asarray(rows * int(x.shape[0]) + columns)


@rule("_pdist_forward")
def pdist(x: Array, order: float) -> Array:
    return ops.take(cdist(x, x, order, None), _pairs(x))


@rule("_pdist_backward")
def pdist_backward(g: Array, x: Array, order: float, distances: Array) -> Array:
    def symmetric(values: Array) -> Array:
        count = x.shape[0]
        above = ops.reshape(
            ops.scatter(ops.zeros((count * count,), x.dtype), _pairs(x), values), (count, count)
        )
        return above + above.mT

    return _slopes(symmetric(g), x, x, order, symmetric(distances))
