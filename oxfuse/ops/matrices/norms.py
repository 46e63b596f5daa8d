"""Norms and condition numbers. They are computed in float64, scaled out of overflow's way."""

import math
from typing import Literal, TypeAlias

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dtypes import COMPLEX128, FLOAT64
from oxfuse.ops.array import Array
from oxfuse.ops.axes import Axes, normal_axes
from oxfuse.ops.matrices.definitions.arithmetic import scale_for
from oxfuse.ops.matrices.factors import svdvals
from oxfuse.ops.matrices.operands import (
    as_matrices,
    in_double,
    inexact_type,
    largest_part,
    rounded,
    squared_magnitude,
)
from oxfuse.ops.matrices.systems import inv
from oxfuse.ops.promotion import Operand

Order: TypeAlias = float | Literal["fro", "nuc"]


def _largest(sizes: Array, axes: Axes) -> Array:
    """Of none, zero."""
    largest = ops.max(sizes, axes, keepdims=True)
    return ops.where(largest < 0, 0, largest)


def _euclidean(x: Array, axes: Axes) -> Array:
    if x.dtype not in (FLOAT64, COMPLEX128):  # Their squares are in range.
        return ops.sqrt(ops.sum(squared_magnitude(in_double(x)), axes, keepdims=True))
    scale = scale_for(_largest(largest_part(x), axes))
    return ops.sqrt(ops.sum(squared_magnitude(x * scale), axes, keepdims=True)) / scale


def _along(x: Array, axes: Axes, order: Order) -> Array:
    """The vector norm in float64, with the axes kept."""
    if isinstance(order, str) or math.isnan(order):
        raise InvalidAttribute(f"the order of a vector norm is a number, not {order!r}")
    if order == 2:
        return _euclidean(x, axes)
    sizes = abs(in_double(x))
    if order in (0, 1):
        return ops.sum(sizes if order else sizes != 0, axes, dtype=FLOAT64, keepdims=True)
    extreme = _largest(sizes, axes) if order > 0 else ops.min(sizes, axes, keepdims=True)
    if math.isinf(order):
        return extreme
    unit = ops.where((extreme > 0) & (extreme < math.inf), extreme, 1)
    return ops.sum((sizes / unit) ** float(order), axes, keepdims=True) ** (1 / float(order)) * unit


def vector_norm(x: Operand, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    """Over all the given axes together. The order 0 counts the elements that are not zero."""
    x = ops.asarray(x)
    axes = normal_axes(axis, x.ndim)
    result = rounded(_along(x, axes, ord), inexact_type(x))
    return result if keepdims else ops.squeeze(result, axes)


def _of_matrices(a: Array, order: Order) -> Array:
    """In float64, with the axes kept."""
    if order in ("fro", "f"):
        return _euclidean(a, (-2, -1))
    if order == "nuc" or order in (2, -2):
        return _along(svdvals(in_double(a)), -1, 1 if order == "nuc" else order * math.inf)[..., None]
    if isinstance(order, str) or abs(order) not in (1, math.inf):
        raise InvalidAttribute(f"the order of a matrix norm is 'fro', 'nuc', ±1, ±2 or ±inf, not {order!r}")
    return _along(_along(a, -2 if abs(order) == 1 else -1, 1), (-2, -1), order * math.inf)


def matrix_norm(x: Operand, /, *, keepdims: bool = False, ord: Order | None = "fro") -> Array:
    result = rounded(_of_matrices(as_matrices(x), "fro" if ord is None else ord), inexact_type(x))
    return result if keepdims else result[..., 0, 0]


def norm(x: Operand, /, ord: Order | None = None, axis: Axes = None, keepdims: bool = False) -> Array:
    """As NumPy's: `vector_norm` over one axis, and `matrix_norm` over two."""
    x = ops.asarray(x)
    axes = normal_axes(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)  # type: ignore[arg-type]
    if len(axes) != 2:
        raise ShapeRule(f"a norm goes over one or two axes of {dims.show(x.shape)}, not {len(axes)}")
    result = matrix_norm(ops.moveaxis(x, axes, (-2, -1)), ord=ord)
    return ops.expand_dims(result, axes) if keepdims else result


def cond(x: Operand, /, p: Order | None = None) -> Array:
    """As NumPy's: `norm(x, p) * norm(inv(x), p)`. For 2, the default, and -2, a ratio of singular values."""
    a = in_double(as_matrices(x))
    ops.require(1, "is at most", a.shape[-2] * a.shape[-1], lambda: "an empty matrix has no condition number")
    if p is None or p in (2, -2):
        values = svdvals(a)
        result = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        result = (_of_matrices(a, p) * _of_matrices(inv(a), p))[..., 0, 0]
    singular = ops.isnan(result) & ~ops.any(ops.isnan(a), (-2, -1))
    return rounded(ops.where(singular, math.inf, result), inexact_type(x))
