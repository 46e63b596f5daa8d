"""Activations and softmaxes, with their gradients."""

import math
from collections.abc import Sequence

import torch

from oxfuse import ops
from oxfuse.ops import distributions, nn
from oxfuse.ops.array import Array
from oxfuse.torch.aten.arithmetic import unary
from oxfuse.torch.aten.checks import require
from oxfuse.torch.aten.table import Result, computing_type, converted, pointwise, rule
from oxfuse.torch.aten.views import with_an_axis
from oxfuse.torch.overrides import UNDECOMPOSED, describe_result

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


@rule("_softmax")
def softmax(x: Array, axis: int, half_to_float: bool) -> Array:
    return nn.softmax(with_an_axis(x), axis)


@rule("_safe_softmax")
def safe_softmax(x: Array, axis: int, dtype: object, result: Result) -> Array:
    x = with_an_axis(converted(converted(x, result.dtype), computing_type(result.dtype)))
    return ops.moveaxis(nn.masked_softmax(ops.moveaxis(x, axis, -1)), -1, axis)


@rule("_log_softmax")
def log_softmax(x: Array, axis: int, half_to_float: bool) -> Array:
    return nn.log_softmax(with_an_axis(x), axis)


@rule("_softmax_backward_data")
def softmax_backward(g: Array, y: Array, axis: int, dtype: object) -> Array:
    return y * (g - ops.sum(with_an_axis(g * y), axis, keepdims=True))


@rule("_log_softmax_backward_data")
def log_softmax_backward(g: Array, y: Array, axis: int, dtype: object) -> Array:
    return g - ops.exp(y) * ops.sum(with_an_axis(g), axis, keepdims=True)


@pointwise("hardtanh")
def hardtanh(x: Array, low: Array, high: Array) -> Array:
    return ops.minimum(ops.maximum(x, low), high)


@pointwise("hardtanh_backward")
def hardtanh_backward(g: Array, x: Array, low: Array, high: Array) -> Array:
    return ops.where((x <= low) | (x >= high), 0, g)


@pointwise("hardsigmoid")
def hardsigmoid(x: Array) -> Array:
    return ops.clip(x * (1 / 6) + 0.5, 0, 1)


@pointwise("hardsigmoid_backward")
def hardsigmoid_backward(g: Array, x: Array) -> Array:
    return ops.where(abs(x) < 3, g * (1 / 6), 0)


@pointwise("hardswish_backward")
def hardswish_backward(g: Array, x: Array) -> Array:
    return ops.where(x <= -3, 0, ops.where(x >= 3, g, g * (x / 3 + 0.5)))


@pointwise("threshold")
def threshold(x: Array, limit: Array, value: Array) -> Array:
    return ops.where(x <= limit, value, x)


@pointwise("leaky_relu", "_prelu_kernel")
def leaky_relu(x: Array, slope: Array) -> Array:
    return nn.leaky_relu(x, slope)


@pointwise("leaky_relu_backward")
def leaky_relu_backward(g: Array, x: Array, slope: float, is_result: bool) -> Array:
    require(not is_result or slope >= 0, "an in-place leaky_relu with a negative slope has no gradient")
    return ops.where(x > 0, g, g * slope)


@rule("_prelu_kernel_backward")
def prelu_backward(g: Array, x: Array, slope: Array) -> list[Array]:
    return [ops.where(x > 0, g, g * slope), ops.where(x > 0, 0, g * x)]


@rule("rrelu_with_noise_functional")
def rrelu(
    x: Array, noise: Array, low: float, high: float, training: bool, generator: object, key: Array
) -> list[Array]:
    if not training:
        return [nn.leaky_relu(x, (low + high) / 2), noise]
    slopes = ops.where(x <= 0, distributions.uniform(key, x.shape, x.dtype, low, high), 1)
    return [x * slopes, slopes]


@pointwise("rrelu_with_noise_backward")
def rrelu_backward(
    g: Array, x: Array, noise: Array, low: float, high: float, training: bool, is_result: bool
) -> Array:
    return g * noise if training else leaky_relu_backward(g, x, (low + high) / 2, is_result)


@pointwise("elu")
def elu(x: Array, alpha: Array, scale: Array, input_scale: Array) -> Array:
    return ops.where(x < 0, ops.expm1(x * input_scale) * (alpha * scale), x * scale)


@pointwise("celu")
def celu(x: Array, alpha: float) -> Array:
    require(alpha != 0, "ZeroDivisionError: alpha cannot be 0 for CELU")
    return ops.where(x < 0, ops.expm1(x / alpha) * alpha, x)


@pointwise("elu_backward")
def elu_backward(
    g: Array, alpha: float, scale: float, input_scale: float, is_result: bool, x: Array
) -> Array:
    require(not is_result or alpha >= 0, "an in-place elu with a negative alpha has no gradient")
    depth = converted(alpha, x.dtype) * scale
    below = x + depth if is_result else ops.exp(x * input_scale) * depth
    return g * ops.where(x <= 0, below * input_scale, scale)


@pointwise("softplus")
def softplus(x: Array, beta: Array, limit: Array) -> Array:
    return ops.where(x * beta > limit, x, nn.softplus(x * beta) / beta)


@pointwise("softplus_backward")
def softplus_backward(g: Array, x: Array, beta: Array, limit: Array) -> Array:
    return ops.where(x * beta > limit, g, g * nn.sigmoid(x * beta))


@pointwise("mish_backward")
def mish_backward(g: Array, x: Array) -> Array:
    t = ops.tanh(nn.softplus(x))
    return g * (t + x * nn.sigmoid(x) * (1 - t * t))


@rule("log_sigmoid_forward")
def log_sigmoid(x: Array, result: Sequence[Result]) -> list[Array]:
    """Only some devices have the second result, which only PyTorch's own gradient reads."""
    buffer = ops.exp(-abs(x)) if result[1].shape == x.shape else ops.zeros(result[1].shape, x.dtype)
    return [0 - nn.softplus(-x), buffer]


@rule("log_sigmoid_backward")
def log_sigmoid_backward(g: Array, x: Array, unread: Array) -> Array:
    return g * nn.sigmoid(-x)


@rule("glu")
def glu(x: Array, axis: int) -> Array:
    values, gates = ops.split(x, 2, axis)
    return values * nn.sigmoid(gates)


@rule("glu_backward")
def glu_backward(g: Array, x: Array, axis: int) -> Array:
    values, gates = ops.split(x, 2, axis)
    s = nn.sigmoid(gates)
    return ops.concat([g * s, g * values * ((1 - s) * s)], axis)


@rule("glu_jvp")
def glu_jvp(y: Array, x: Array, tangent: Array, axis: int) -> Array:
    s, (of_values, of_gates) = nn.sigmoid(ops.split(x, 2, axis)[1]), ops.split(tangent, 2, axis)
    return of_values * s + of_gates * y * (1 - s)


for _name in ("hardshrink", "softshrink"):
    UNDECOMPOSED.append(getattr(torch.ops.aten, _name).default)
    describe_result(getattr(torch.ops.aten, f"{_name}_backward").default, lambda g, *_: torch.empty_like(g))


@pointwise("hardshrink_backward", "softshrink_backward")
def shrink_backward(g: Array, x: Array, width: Array) -> Array:
    return ops.where(abs(x) <= width, 0, g)


@pointwise("hardshrink")
def hardshrink(x: Array, width: Array) -> Array:
    return shrink_backward(x, x, width)


@pointwise("softshrink")
def softshrink(x: Array, width: float) -> Array:
    require(width >= 0, f"lambda must be at least 0, unlike {width}")
    return ops.where(abs(x) <= width, 0, ops.where(x > 0, x - width, x + width))
