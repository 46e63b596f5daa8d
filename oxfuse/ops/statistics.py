"""Spread, counts and differences."""

from oxfuse.errors import InvalidAttribute
from oxfuse.graph import dims
from oxfuse.graph.dtypes import BOOL
from oxfuse.graph.primitives import with_size
from oxfuse.ops import reductions
from oxfuse.ops.array import Array
from oxfuse.ops.axes import Axes, normal_axes, normal_axis
from oxfuse.ops.elementwise import divide, maximum, sqrt
from oxfuse.ops.promotion import Operand, asarray, astype, promote_to_float, widened
from oxfuse.ops.shapes import broadcast_to, concat, slice_axis, to_dim


@widened
def var(x: Operand, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False) -> Array:
    """`d = x - mean(x)`; `mean(d * d)`, or with a correction `sum(d * d) / (count - correction)`."""
    (x,) = promote_to_float(x)
    d = x - reductions.mean(x, axis, keepdims=True)
    if correction == 0:
        return reductions.mean(d * d, axis, keepdims=keepdims)
    count = dims.product(x.shape[i] for i in normal_axes(axis, x.ndim))
    freedom = maximum(asarray(count, x.dtype) - asarray(correction, x.dtype), 0)
    return divide(reductions.sum(d * d, axis, keepdims=keepdims), freedom)


@widened
def std(x: Operand, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False) -> Array:
    """`sqrt(var(x))`"""
    return sqrt(var(x, axis, correction=correction, keepdims=keepdims))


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
    parts = [asarray(part) for part in (prepend, x, append) if part is not None]
    if n and len(parts) > 1:
        edge = with_size(x.shape, axis, 1)
        x = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis=axis)
    for _ in range(n):
        later, earlier = slice_axis(x, axis, 1, None), slice_axis(x, axis, None, -1)
        x = later ^ earlier if x.dtype == BOOL else later - earlier
    return x
