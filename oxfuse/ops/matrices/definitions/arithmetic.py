"""Arithmetic on stacks: float64 arrays [batch, parts, rows, columns].

A real stack has one part. A complex one has two, and a stack of one part scales both.
"""

import math
from collections.abc import Callable, Sequence

from oxfuse import ops
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import FLOAT64, INT64
from oxfuse.ops.array import Array
from oxfuse.ops.control import loop
from oxfuse.ops.gathers import positions_along

MATRIX = (1, 2, 3)
"""The axes of one matrix."""


def re(x: Array) -> Array:
    return ops.window(x, 1, 0, 1)


def im(x: Array) -> Array:
    return ops.window(x, 1, 1, 1) if is_complex(x) else ops.zeros_like(x)


def is_complex(x: Array) -> bool:
    return x.shape[1] == 2


def joined(real: Array, imaginary: Array) -> Array:
    return ops.concat(ops.broadcast_arrays(real, imaginary), axis=1)


def as_complex(x: Array) -> Array:
    return x if is_complex(x) else joined(x, im(x))


def with_parts_of(like: Array, x: Array) -> Array:
    return as_complex(x) if is_complex(like) else re(x)


def conj(x: Array) -> Array:
    return joined(re(x), -im(x)) if is_complex(x) else x


def adjoint(x: Array) -> Array:
    return conj(x).mT


def size_of(x: Array) -> Array:
    """`abs(re) + abs(im)`."""
    return abs(re(x)) + abs(im(x)) if is_complex(x) else abs(x)


def times(a: Array, b: Array) -> Array:
    if not is_complex(a):
        return a * b
    return joined(re(a) * re(b) - im(a) * im(b), re(a) * im(b) + im(a) * re(b))


def over(a: Array, b: Array) -> Array:
    """By Smith's method, which squares nothing."""
    if not is_complex(a):
        return a / b
    plain = abs(im(b)) <= abs(re(b))
    large, small = ops.where(plain, re(b), im(b)), ops.where(plain, im(b), re(b))
    ratio = small / large
    real = ops.where(plain, re(a) + im(a) * ratio, im(a) + re(a) * ratio)
    imaginary = ops.where(plain, im(a) - re(a) * ratio, im(a) * ratio - re(a))
    return joined(real, imaginary) / (large + small * ratio)


def minus_product(c: Array, a: Array, b: Array) -> Array:
    """`c - a * b`, as a fused multiply-add for each part of `b`."""
    c = ops.fma(-a, re(b), c)
    return ops.fma(joined(im(a), -re(a)), im(b), c) if is_complex(a) else c


def product(a: Array, b: Array) -> Array:
    """One real matrix product, whose terms take the two parts of each element of `b` in turn."""
    if not is_complex(a):
        return a @ b
    terms = 2 * a.shape[3]
    left = ops.stack([a, joined(-im(a), re(a))], axis=-1).reshape(*a.shape[:3], terms)
    return left @ ops.swapaxes(b, 1, 2).reshape(b.shape[0], 1, terms, b.shape[3])


def rows_of(x: Array) -> Array:
    return positions_along(x.shape, 2)


def columns_of(x: Array) -> Array:
    return positions_along(x.shape, 3)


def row(x: Array, k: Array) -> Array:
    return ops.take(x, ops.reshape(k, 1), axis=2)


def column(x: Array, k: Array) -> Array:
    return ops.take(x, ops.reshape(k, 1), axis=3)


def entry(x: Array, place: Array) -> Array:
    """Of a column, at a place that may differ between matrices. Outside the column it is zero."""
    return ops.sum(ops.where(rows_of(x) == place, x, 0), 2, keepdims=True)


def diagonal(x: Array, offset: int = 0) -> Array:
    """`x[i, i + offset]` for each row, as a column. Outside the matrix it is zero."""
    return ops.sum(ops.where(columns_of(x) == rows_of(x) + offset, x, 0), 3, keepdims=True)


def shifted(x: Array, by: int) -> Array:
    """`x[i + by]` for each row, where `by` is 1 or -1. Outside it is zero."""
    zero = ops.zeros((*x.shape[:2], 1, x.shape[3]), x.dtype)
    return ops.window(ops.concat([zero, x, zero], axis=2), 2, 1 + by, x.shape[2])


def identity(shape: Shape) -> Array:
    ones = (positions_along(shape, 1) == 0) & (positions_along(shape, 2) == positions_along(shape, 3))
    return ops.broadcast_to(ops.astype(ones, FLOAT64), shape)


def scale_for(magnitude: Array) -> Array:
    """The power of two that brings a magnitude to [1, 2), or as near as a normal number can."""
    return ops.bitcast((2046 - ops.clip(ops.bitcast(magnitude, INT64) >> 52, 1, 2045)) << 52, FLOAT64)


def normalized(x: Array, axes: Sequence[int] = MATRIX) -> tuple[Array, Array]:
    """Scaled by `scale_for` its largest part along the axes, and that factor."""
    scale = scale_for(ops.max(abs(x), axes, keepdims=True))
    return x * scale, scale


def screened(x: Array) -> tuple[Array, Array]:
    """With zeros for each matrix that is not finite, and which of them are finite."""
    finite = ops.all(ops.isfinite(x), MATRIX, keepdims=True)
    return ops.where(finite, x, 0), finite


def or_nan(succeeded: Array, *results: Array) -> list[Array]:
    return [ops.where(succeeded, y, math.nan) for y in results]


def repeat(
    count: Dim | Array, step: Callable[..., Sequence[Array]], *state: Array, until_settled: bool = False
) -> list[Array]:
    """`state = step(k, *state)` for each k below the count. What else it returns is stacked, and follows.

    `until_settled` stops once the first of the state, which says which matrices are busy, is all false.
    """

    def body(k: Array, current: list[Array]) -> tuple[Array | bool, Sequence[Array], Sequence[Array]]:
        results = step(k, *current)
        return ops.any(results[0]) if until_settled else True, results[: len(state)], results[len(state) :]

    last, stacked = loop(body, ops.asarray(count, INT64), ops.asarray(True), state)
    return last + stacked


def all_busy(x: Array) -> Array:
    return ops.full((x.shape[0], 1, 1, 1), True)
