"""Reductions and running sums."""

from collections.abc import Callable

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT64, FLOATS
from oxfuse.onnx.operators.integer_reductions import integer_mean, integer_norm
from oxfuse.onnx.operators.operands import fixed_axes, fixed_ints
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axes, normal_axis

Reduce = Callable[[Array, tuple[int, ...]], Array]
# Sets the number of rounds of LogCumSumExp along a symbolic axis.
_MAX_UNKNOWN_SCAN = 2**24


def _reduction(name: str) -> Callable[[Reduce], Reduce]:
    """Registers a function that reduces the given axes and keeps them."""

    def register(function: Reduce) -> Reduce:
        @operator(name)
        def reduce(
            data: Array, axes: Array | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
        ) -> Array:
            listed = fixed_axes(axes, data.ndim)
            chosen = normal_axes(listed if listed or noop_with_empty_axes else None, data.ndim)
            result = ops.widened(function)(data, chosen)
            return result if keepdims else ops.squeeze(result, chosen)

        return function

    return register


@_reduction("ReduceSum")
def _sum(x: Array, axes: tuple[int, ...]) -> Array:
    return ops.sum(x, axes, dtype=x.dtype, keepdims=True) if axes else x


@_reduction("ReduceMean")
def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    """Of no elements, 0: an exported EmbeddingBag relies on it."""
    if not axes:
        return x
    count = dims.product(x.shape[axis] for axis in axes)
    if x.dtype not in FLOATS:
        return integer_mean(x, axes, count)
    mean = ops.mean(x, axes, keepdims=True)
    return mean if dims.at_most(1, count) else ops.where(ops.equal(ops.asarray(count), 0), 0, mean)


@_reduction("ReduceL2")
def _norm(x: Array, axes: tuple[int, ...]) -> Array:
    return ops.sqrt(_sum(x * x, axes)) if x.dtype in FLOATS else integer_norm(x, axes)


_reduction("ReduceProd")(lambda x, axes: ops.prod(x, axes, dtype=x.dtype, keepdims=True))
_reduction("ReduceMax")(lambda x, axes: ops.max(x, axes, keepdims=True))
_reduction("ReduceMin")(lambda x, axes: ops.min(x, axes, keepdims=True))
_reduction("ReduceL1")(lambda x, axes: _sum(abs(x), axes))
_reduction("ReduceSumSquare")(lambda x, axes: _sum(x * x, axes))
_reduction("ReduceLogSum")(lambda x, axes: ops.astype(ops.log(_sum(_as_floats(x), axes)), x.dtype))


def _as_floats(x: Array) -> Array:
    return x if x.dtype in FLOATS else ops.astype(x, FLOAT64)


@_reduction("ReduceLogSumExp")
def _log_sum_exp(x: Array, axes: tuple[int, ...]) -> Array:
    return ops.astype(ops.log_sum_exp(_as_floats(x), axes), x.dtype)


def _arg_extreme(name: str, function: Callable[..., Array]) -> None:
    @operator(name)
    def arg_extreme(data: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        if not select_last_index:
            return function(data, axis, keepdims=bool(keepdims))
        from_the_end = function(ops.flip(data, axis=axis), axis, keepdims=bool(keepdims))
        return (data.shape[axis] - 1) - from_the_end


_arg_extreme("ArgMax", ops.argmax)
_arg_extreme("ArgMin", ops.argmin)


def _running(name: str, function: Callable[..., Array], since: int) -> None:
    @operator(name, since)
    def running(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
        along = normal_axis(fixed_ints(axis, "the axis")[0], x.ndim)
        ordered = ops.flip(x, axis=along) if reverse else x
        result = function(ordered, along, dtype=x.dtype, include_initial=bool(exclusive))
        result = ops.window(result, along, 0, x.shape[along])
        return ops.flip(result, axis=along) if reverse else result


_running("CumSum", ops.cumulative_sum, since=11)
_running("CumProd", ops.cumulative_prod, since=26)


@operator("LogCumSumExp", since=29)
@ops.widened
def log_cum_sum_exp(x: Array, *, axis: int = 0) -> Array:
    """Each round doubles how far back a prefix reaches, so no term is lost beside a larger, later one."""
    size = x.shape[normal_axis(axis, x.ndim)]
    longest = size if isinstance(size, int) else _MAX_UNKNOWN_SCAN
    ops.require(size, "is at most", longest, lambda: f"a symbolic axis can have at most {longest} elements")
    places = ops.iota(size)
    for power in range(max(longest - 1, 0).bit_length()):
        earlier = ops.take(x, ops.maximum(places - 2**power, 0), axis=axis)
        reaches = ops.positions_along(x.shape, axis % x.ndim) >= 2**power
        x = ops.where(reaches, ops.logaddexp(earlier, x), x)
    return x
