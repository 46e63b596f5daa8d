"""Activations and normalizations."""

from collections.abc import Callable

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT32
from oxfuse.onnx.element_types import element_type
from oxfuse.onnx.operators.operands import same_type
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops import nn
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axis

operator("Relu")(nn.relu)
operator("Sigmoid")(nn.sigmoid)
operator("Softplus")(nn.softplus)


@operator("Gelu", since=20)
def gelu(x: Array, *, approximate: str = "none") -> Array:
    return nn.gelu(x, approximate)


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


def _hardmax(x: Array, axis: int) -> Array:
    if x.size == 0:
        return x
    rows = ops.moveaxis(x, axis, -1)
    first = ops.iota(rows.shape[-1]) == ops.argmax(rows, -1, keepdims=True)
    return ops.moveaxis(ops.astype(first, x.dtype), -1, axis)


_along_an_axis("Hardmax", _hardmax)
_along_an_axis("Softmax", nn.softmax)
_along_an_axis("LogSoftmax", nn.log_softmax)


def _trailing(x: Array, axis: int) -> tuple[int, ...]:
    return tuple(range(normal_axis(axis, x.ndim), x.ndim))


@operator("LayerNormalization")
def layer_normalization(
    x: Array,
    scale: Array,
    b: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> list[Array]:
    same_type(x, scale, b)
    axes = _trailing(x, axis)
    y = nn.layer_norm(x, scale, b, axis=axes, eps=epsilon)
    if outputs == 1:
        return [y]
    wide = ops.astype(x, ops.result_type(x, FLOAT32))
    mean = ops.mean(wide, axes, keepdims=True)
    deviation = ops.sqrt(ops.mean(ops.square(wide - mean), axes, keepdims=True) + epsilon)
    return [y, *(ops.astype(statistic, element_type(stash_type)) for statistic in (mean, 1 / deviation))]


@operator("RMSNormalization", since=23)
def rms_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    return ops.astype(nn.rms_norm(x, scale, axis=_trailing(x, axis), eps=epsilon), scale.dtype)
