"""Gaussian elimination, substitution and Cholesky's method. Each step subtracts an outer product."""

import math

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT64
from oxfuse.ops.array import Array
from oxfuse.ops.matrices.definitions.arithmetic import (
    MATRIX,
    adjoint,
    column,
    columns_of,
    diagonal,
    identity,
    minus_product,
    or_nan,
    over,
    re,
    repeat,
    row,
    rows_of,
    size_of,
    with_parts_of,
)


def row_numbers(a: Array) -> Array:
    return ops.broadcast_to(ops.astype(rows_of(a), FLOAT64), (a.shape[0], 1, a.shape[2], 1))


def lu(a: Array) -> list[Array]:
    return _eliminated(a, row_numbers(a))


def _eliminated(a: Array, companion: Array) -> list[Array]:
    """L and U in one matrix, and the companion with its rows swapped alike."""

    def step(k: Array, a: Array, companion: Array) -> list[Array]:
        i, j = rows_of(a), columns_of(a)
        chosen = ops.argmax(ops.where(i >= k, size_of(column(a, k)), -1), 2, keepdims=True)
        source = ops.where(i == k, chosen, ops.where(i == chosen, k, i))
        a, companion = (ops.take_along_axis(x, source, 2) for x in (a, companion))
        pivot = column(row(a, k), k)
        # Under a zero pivot there are only zeros.
        factors = over(column(a, k), ops.where(size_of(pivot) == 0, identity((1, a.shape[1], 1, 1)), pivot))
        updated = ops.where(j == k, factors, minus_product(a, factors, row(a, k)))
        return [ops.where((i > k) & (j >= k), updated, a), companion]

    return repeat(dims.minimum(*a.shape[2:]), step, a, companion)


def solve(a: Array, b: Array) -> list[Array]:
    factors, b = _eliminated(a, b)
    (b,) = solve_triangular(factors, b, lower=True, unit=True)
    return solve_triangular(factors, b, lower=False, unit=False)


def solve_triangular(a: Array, b: Array, *, lower: bool, unit: bool) -> list[Array]:
    def step(number: Array, b: Array) -> list[Array]:
        i, k = rows_of(b), number if lower else a.shape[2] - 1 - number
        factors = column(a, k)
        x = row(b, k) if unit else over(row(b, k), row(factors, k))
        return [ops.where(i > k if lower else i < k, minus_product(b, factors, x), ops.where(i == k, x, b))]

    return repeat(a.shape[2], step, b)


def cholesky(a: Array) -> list[Array]:
    def step(k: Array, u: Array) -> list[Array]:
        i, top = rows_of(u), row(u, k)
        root = with_parts_of(u, ops.sqrt(re(column(top, k))))
        top = ops.where(columns_of(u) == k, root, over(top, root))
        return [ops.where(i > k, minus_product(u, adjoint(top), top), ops.where(i == k, top, u))]

    (u,) = repeat(a.shape[2], step, adjoint(a))
    roots = diagonal(re(u))
    return or_nan(ops.all((roots > 0) & (roots < math.inf), MATRIX, keepdims=True), adjoint(ops.triu(u)))
