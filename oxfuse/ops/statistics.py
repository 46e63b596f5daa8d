"""Spread, counts and differences."""

from collections.abc import Callable

from oxfuse.errors import InvalidAttribute
from oxfuse.graph import dims
from oxfuse.graph.dtypes import BOOL, FLOAT32, FLOAT64, UINT64
from oxfuse.graph.primitives import with_size
from oxfuse.ops import mixed, reductions
from oxfuse.ops.array import Array
from oxfuse.ops.axes import Axes, normal_axes, normal_axis
from oxfuse.ops.elementwise import add, divide, isfinite, maximum, sqrt, where
from oxfuse.ops.functions import exp, log
from oxfuse.ops.parts import imag, is_complex, real
from oxfuse.ops.promotion import Operand, asarray, astype, promote_to_float, result_type, widened
from oxfuse.ops.shapes import broadcast_to, concat, slice_axis, to_dim

# A spread in float32 that is further than this from the truth has been spoiled by the rounding of the mean.
_MAX_RELATIVE_ERROR = 2.0**-20


def distance_below_max(x: Array, axis: Axes) -> Array:
    """`max(x) - x` of integers, which uint64 always holds."""
    return astype(reductions.max(x, axis, keepdims=True), UINT64) - astype(x, UINT64)


def shift_invariant(function: Callable[[Array], Array], x: Operand, axis: Axes, keepdims: bool) -> Array:
    """A function of floats that adding a constant along `axis` leaves alone, such as the variance.

    Integers too large for float32 are first moved towards zero, exactly, and computed in float64.
    """
    plain = function(*promote_to_float(x))
    if not mixed.may_round(x, FLOAT32):
        return plain
    x = asarray(x)
    wide = astype(function(0 - astype(distance_below_max(x, axis), FLOAT64)), plain.dtype)
    parts = mixed.split(x)
    small, fits = (
        reductions.all(holds, axis, keepdims=keepdims)
        for holds in (abs(parts.high) <= mixed.MAX_CONSECUTIVE, parts.fits(FLOAT32))
    )
    return where(small | (fits & (abs(plain - wide) <= abs(wide) * _MAX_RELATIVE_ERROR)), plain, wide)


def _variance(x: Array, axis: Axes, correction: float, keepdims: bool) -> Array:
    if is_complex(x):
        return add(*(_variance(part(x), axis, correction, keepdims) for part in (real, imag)))
    d = x - reductions.mean(x, axis, keepdims=True)
    if correction == 0:
        return reductions.mean(d * d, axis, keepdims=keepdims)
    count = dims.product(x.shape[i] for i in normal_axes(axis, x.ndim))
    freedom = maximum(asarray(count, x.dtype) - asarray(correction, x.dtype), 0)
    return divide(reductions.sum(d * d, axis, keepdims=keepdims), freedom)


def _one_correction(correction: float, ddof: float) -> float:
    if correction != 0 and ddof != 0:
        raise InvalidAttribute("`ddof` is another name for `correction`; give one of them")
    return correction or ddof


@widened
def var(
    x: Operand, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False, ddof: float = 0
) -> Array:
    """`d = x - mean(x)`; `mean(d * d)`, or with a correction `sum(d * d) / (count - correction)`.

    `ddof` is NumPy's name for the correction.
    """
    correction = _one_correction(correction, ddof)
    return shift_invariant(lambda x: _variance(x, axis, correction, keepdims), x, axis, keepdims)


@widened
def std(
    x: Operand, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False, ddof: float = 0
) -> Array:
    """`sqrt(var(x))`"""
    correction = _one_correction(correction, ddof)
    return shift_invariant(lambda x: sqrt(_variance(x, axis, correction, keepdims)), x, axis, keepdims)


def log_sum_exp(x: Array, axis: Axes) -> Array:
    """`log(sum(exp(x - shift))) + shift`, with the axes kept. The shift is the maximum, if finite."""
    largest = reductions.max(real(x), axis, keepdims=True)
    shift = where(isfinite(largest), largest, 0)
    return log(reductions.sum(exp(x - shift), axis, keepdims=True)) + shift


def count_nonzero(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return reductions.sum(astype(x, BOOL), axis, keepdims=keepdims)


def diff(
    x: Operand, /, n: int = 1, axis: int = -1, prepend: Operand | None = None, append: Operand | None = None
) -> Array:
    """Each element less the one before it, `n` times over."""
    x = asarray(x)
    axis = normal_axis(axis, x.ndim)
    if (n := int(to_dim(n))) < 0:
        raise InvalidAttribute(f"the order of a difference cannot be {n}")
    given = [part for part in (prepend, x, append) if part is not None]
    if n and len(given) > 1:
        dtype = result_type(*map(result_type, given))
        parts = [asarray(part, dtype) for part in given]
        edge = with_size(x.shape, axis, 1)
        x = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis=axis)
    for _ in range(n):
        later, earlier = slice_axis(x, axis, 1, None), slice_axis(x, axis, None, -1)
        x = later ^ earlier if x.dtype == BOOL else later - earlier
    return x
