"""Sums and the other accumulations (rules 4, 5 and 9)."""

from typing import Any

from numpy.typing import DTypeLike

from oxfuse.graph import dims
from oxfuse.graph.dtypes import BOOL, COMPLEX, INEXACT, INT64, UINT64, UNSIGNED, WIDE_FLOATS
from oxfuse.graph.primitives import with_size
from oxfuse.ops import mixed
from oxfuse.ops.array import Array
from oxfuse.ops.axes import Axes, normal_axes, normal_axis
from oxfuse.ops.creation import full
from oxfuse.ops.elementwise import where
from oxfuse.ops.parts import complex_form, each_part
from oxfuse.ops.promotion import Operand, asarray, astype, promote_to_float, widened
from oxfuse.ops.recording import emit
from oxfuse.ops.shapes import concat, reshape, squeeze


def _accumulate(op: str, x: Array, **attributes: Any) -> Array:
    if x.dtype in COMPLEX and op in ("sum", "mean", "cumulative_sum"):
        return each_part(lambda part: emit(op, part, **attributes), x)
    if x.dtype in COMPLEX and op in ("prod", "cumulative_prod"):
        return complex_form(op)(x, **attributes)
    return emit(op, x, **attributes)


@widened
def _reduce(op: str, x: Array, axis: Axes, keepdims: bool) -> Array:
    axes = tuple(sorted(normal_axes(axis, x.ndim)))
    result = _accumulate(op, x, axes=axes)
    return result if keepdims else squeeze(result, axes)


def _accumulated(x: Operand, dtype: DTypeLike | None) -> Array:
    x = asarray(x)
    if dtype is None:
        dtype = x.dtype if x.dtype in INEXACT else UINT64 if x.dtype in UNSIGNED else INT64
    return astype(x, dtype)


def sum(x: Operand, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False) -> Array:
    return _reduce("sum", _accumulated(x, dtype), axis, keepdims)


def prod(
    x: Operand, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Array:
    return _reduce("prod", _accumulated(x, dtype), axis, keepdims)


def mean(
    x: Operand, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Array:
    plain = _reduce("mean", promote_to_float(x)[0] if dtype is None else astype(x, dtype), axis, keepdims)
    if plain.dtype not in WIDE_FLOATS or not mixed.may_round(x, plain.dtype):
        return plain
    fits = all(mixed.split(x).fits(plain.dtype), axis, keepdims=keepdims)
    return where(fits, plain, _integer_mean(asarray(x), axis, keepdims).rounded(plain.dtype))


def _integer_mean(x: Array, axis: Axes, keepdims: bool) -> mixed.Split:
    """The upper and lower 32 bits are summed apart, so that neither sum wraps."""
    x = _accumulated(x, None)
    upper, lower = (sum(half, axis, keepdims=keepdims) for half in (x >> 32, x & 0xFFFFFFFF))
    total = mixed.add(mixed.multiply(mixed.split(upper), mixed.split(2.0**32)), mixed.split(lower))
    count = dims.product(x.shape[i] for i in normal_axes(axis, x.ndim))
    return mixed.divide(mixed.two_sum(*total), mixed.split(count))


def max(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Of no elements, the lowest value of the type."""
    return _reduce("max", asarray(x), axis, keepdims)


def min(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Of no elements, the highest value of the type."""
    return _reduce("min", asarray(x), axis, keepdims)


def any(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return max(astype(x, BOOL), axis, keepdims=keepdims)


def all(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return min(astype(x, BOOL), axis, keepdims=keepdims)


@widened
def _arg_extreme(op: str, x: Array, axis: int | None, keepdims: bool) -> Array:
    if axis is None:
        return reshape(emit(op, reshape(x, x.size), axis=0), (1,) * x.ndim if keepdims else ())
    result = emit(op, x, axis=normal_axis(axis, x.ndim))
    return result if keepdims else squeeze(result, axis)


def argmax(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The first largest element, or the first NaN."""
    return _arg_extreme("argmax", asarray(x), axis, keepdims)


def argmin(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The first smallest element, or the first NaN."""
    return _arg_extreme("argmin", asarray(x), axis, keepdims)


@widened
def _scan(op: str, x: Array, axis: int | None, initial: int | None) -> Array:
    if axis is None:
        x, axis = reshape(x, x.size), 0
    axis = normal_axis(axis, x.ndim)
    result = _accumulate(op, x, axis=axis)
    if initial is None:
        return result
    return concat([full(with_size(x.shape, axis, 1), initial, dtype=x.dtype), result], axis=axis)


def cumulative_sum(
    x: Operand, /, axis: int | None = None, *, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Array:
    return _scan("cumulative_sum", _accumulated(x, dtype), axis, 0 if include_initial else None)


def cumulative_prod(
    x: Operand, /, axis: int | None = None, *, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Array:
    return _scan("cumulative_prod", _accumulated(x, dtype), axis, 1 if include_initial else None)
