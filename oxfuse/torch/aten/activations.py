"""Activations and softmaxes, with their gradients."""

import math

from oxfuse import ops
from oxfuse.ops import nn
from oxfuse.ops.array import Array
from oxfuse.torch.aten.arithmetic import unary
from oxfuse.torch.aten.table import Result, computing_type, converted, pointwise, rule

for _name in ("relu", "sigmoid", "silu", "mish", "hardswish"):
    unary(getattr(nn, _name), _name)


@pointwise("gelu")
def gelu(x: Array, approximate: str) -> Array:
    return nn.gelu(x, approximate)


@pointwise("gelu_backward")
def gelu_backward(g: Array, x: Array, approximate: str) -> Array:
    if approximate == "none":
        density = ops.exp(x * x * -0.5) * math.sqrt(0.5 / math.pi)
        return g * ((ops.erf(x / math.sqrt(2)) + 1) * 0.5 + x * density)
    square = x * x
    t = ops.tanh((x + square * x * 0.044715) * math.sqrt(2 / math.pi))
    slope = (square * (3 * 0.044715) + 1) * math.sqrt(2 / math.pi)
    return g * ((t + 1 + x * (1 - t * t) * slope) * 0.5)


@pointwise("threshold_backward")
def threshold_backward(g: Array, x: Array, threshold: Array) -> Array:
    return ops.where(x <= threshold, 0, g)


@pointwise("sigmoid_backward")
def sigmoid_backward(g: Array, y: Array) -> Array:
    return g * ops.conj((1 - y) * y)


@pointwise("tanh_backward")
def tanh_backward(g: Array, y: Array) -> Array:
    return g * ops.conj(1 - y * y)


@pointwise("silu_backward")
def silu_backward(g: Array, x: Array) -> Array:
    s = nn.sigmoid(x)
    return g * s * (x * (1 - s) + 1)


def _with_an_axis(x: Array) -> Array:
    """PyTorch takes a scalar's axis to be 0 or -1."""
    return x if x.ndim else x[None]


@rule("_softmax")
def softmax(x: Array, axis: int, half_to_float: bool) -> Array:
    return nn.softmax(_with_an_axis(x), axis)


@rule("_safe_softmax")
def safe_softmax(x: Array, axis: int, dtype: object, result: Result) -> Array:
    x = _with_an_axis(converted(converted(x, result.dtype), computing_type(result.dtype)))
    return ops.moveaxis(nn.masked_softmax(ops.moveaxis(x, axis, -1)), -1, axis)


@rule("_log_softmax")
def log_softmax(x: Array, axis: int, half_to_float: bool) -> Array:
    return nn.log_softmax(_with_an_axis(x), axis)


@rule("_softmax_backward_data")
def softmax_backward(g: Array, y: Array, axis: int, dtype: object) -> Array:
    return y * (g - ops.sum(_with_an_axis(g * y), axis, keepdims=True))


@rule("_log_softmax_backward_data")
def log_softmax_backward(g: Array, y: Array, axis: int, dtype: object) -> Array:
    return g - ops.exp(y) * ops.sum(_with_an_axis(g), axis, keepdims=True)
