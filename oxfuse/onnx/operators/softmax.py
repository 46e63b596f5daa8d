"""Softmax, LogSoftmax and Hardmax."""

from collections.abc import Callable

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.onnx.operators.operands import fixed_size
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops import nn
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axis


def _along_an_axis(name: str, function: Callable[[Array, int], Array]) -> None:
    @operator(name)
    def flattened(input: Array, *, axis: int = 1) -> Array:
        """Before opset 13, the axis and all that follow it count as one."""
        axis = normal_axis(axis, input.ndim)
        if axis == input.ndim - 1:
            return function(input, axis)
        rows = ops.reshape(input, (*input.shape[:axis], dims.product(input.shape[axis:])))
        return ops.reshape(function(rows, axis), input.shape)

    @operator(name, since=13)
    def alone(input: Array, *, axis: int = -1) -> Array:
        return function(input, axis)


def _unless_empty(function: Callable[[Array, int], Array]) -> Callable[[Array, int], Array]:
    """For a function that looks for an arg-max, which an empty axis lacks."""

    def guarded(x: Array, axis: int) -> Array:
        length = x.shape[normal_axis(axis, x.ndim)]
        full = ops.specialize([(1, length)], lambda: f"axis {axis} of {dims.show(x.shape)} is empty")
        return function(x, axis) if full or fixed_size(dims.minimum(length, 1), "whether it is empty") else x

    return guarded


def _hardmax(x: Array, axis: int) -> Array:
    rows = ops.moveaxis(x, axis, -1)
    first = ops.iota(rows.shape[-1]) == ops.argmax(rows, -1, keepdims=True)
    return ops.moveaxis(ops.astype(first, x.dtype), -1, axis)


_along_an_axis("Hardmax", _unless_empty(_hardmax))
_along_an_axis("Softmax", nn.softmax)
_along_an_axis("LogSoftmax", _unless_empty(nn.log_softmax))
