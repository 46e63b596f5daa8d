"""Gradients of reductions, of scans, and of softmax."""

from oxfuse import ops
from oxfuse.frontend.gradients.rules import in_float64, ones_where, over, rule, times
from oxfuse.graph import dims
from oxfuse.ops.array import Array
from oxfuse.ops.axes import Axes


@rule("sum")
def _sum(i: int, g: Array, y: Array, x: Array, *, axes: tuple[int, ...]) -> Array:
    return ops.broadcast_to(g, x.shape)


@rule("mean")
def _mean(i: int, g: Array, y: Array, x: Array, *, axes: tuple[int, ...]) -> Array:
    count = dims.product(x.shape[axis] for axis in axes)
    return ops.broadcast_to(g / ops.asarray(count, g.dtype), x.shape)


def attains(x: Array, extreme: Array) -> Array:
    return ops.equal(x, extreme) | ops.isnan(x)


@rule("max", "min")
def _extreme(i: int, g: Array, y: Array, x: Array, *, axes: tuple[int, ...]) -> Array:
    tied = attains(x, y)
    return ops.where(tied, g / ops.sum(ones_where(tied, g), axes, keepdims=True), 0)


@rule("prod")
def _prod(i: int, g: Array, y: Array, x: Array, *, axes: tuple[int, ...]) -> Array:
    """The product of the elements before each, times that of those after it. Nothing is divided by zero."""
    kept = x.ndim - len(axes)
    moved = ops.moveaxis(in_float64(x), axes, range(kept, x.ndim))
    rows = ops.merge_axes(moved, kept, len(axes))

    def before(rows: Array) -> Array:
        return ops.window(ops.cumulative_prod(rows, -1, include_initial=True), -1, 0, rows.shape[-1])

    others = ops.reshape(times(before(rows), ops.flip(before(ops.flip(rows, -1)), -1)), moved.shape)
    return times(in_float64(g), ops.moveaxis(others, range(kept, x.ndim), axes))


def _sum_from_the_end(x: Array, axis: int) -> Array:
    return ops.flip(ops.cumulative_sum(ops.flip(x, axis), axis), axis)


@rule("cumulative_sum")
def _cumulative_sum(i: int, g: Array, y: Array, x: Array, *, axis: int) -> Array:
    return _sum_from_the_end(g, axis)


@rule("cumulative_prod")
def _cumulative_prod(i: int, g: Array, y: Array, x: Array, *, axis: int) -> Array:
    """Each product is divided by the element, except that a line's first zero is left out beforehand."""
    g, x = in_float64(g), in_float64(x)
    first_zero = (x == 0) & (ops.cumulative_sum(x == 0, axis) == 1)
    others, zero = ops.where(first_zero, 1, x), ops.where(first_zero, x, 1)
    terms = times(g, ops.cumulative_prod(others, axis))
    whole_terms = times(terms, ops.cumulative_prod(zero, axis))
    divided = over(_sum_from_the_end(whole_terms, axis), others)
    return ops.where(first_zero, _sum_from_the_end(terms, axis), divided)


@rule("softmax")
def _softmax(i: int, g: Array, y: Array, x: Array, *, axis: Axes) -> Array:
    return times(y, g - ops.sum(times(g, y), axis, keepdims=True))


@rule("log_softmax")
def _log_softmax(i: int, g: Array, y: Array, x: Array, *, axis: int) -> Array:
    return g - times(ops.exp(y), ops.sum(g, axis, keepdims=True))
