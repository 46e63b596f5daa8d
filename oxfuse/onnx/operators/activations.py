"""Activations of each element alone, and their gated forms."""

from oxfuse import ops
from oxfuse.graph.dims import show
from oxfuse.graph.dtypes import FLOAT64, FLOATS
from oxfuse.onnx.operators.operands import same_type
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops import nn
from oxfuse.ops.array import Array

operator("Relu")(nn.relu)
operator("Sigmoid")(nn.sigmoid)
operator("Softplus")(nn.softplus)
operator("HardSwish", since=14)(nn.hardswish)
operator("Mish", since=18)(nn.mish)


@operator("LeakyRelu", since=6)
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    return nn.leaky_relu(x, alpha)


@operator("PRelu", since=7)
def prelu(x: Array, slope: Array) -> Array:
    same_type(x, slope)
    # ONNX's text broadcasts only the slope, but ONNX Runtime broadcasts both.
    return nn.leaky_relu(x, slope)


@operator("Elu", since=6)
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return nn.elu(x, alpha)


@operator("Selu", since=6)
@ops.widened
def selu(x: Array, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Array:
    return nn.elu(x, alpha) * gamma


@operator("Celu", since=12)
@ops.widened
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return ops.where(x < 0, ops.expm1(x / alpha) * alpha, x)


@operator("HardSigmoid", since=6)
@ops.widened
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return ops.clip(x * alpha + beta, 0, 1)


@operator("Shrink", since=9)
@ops.widened
def shrink(input: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    x = input if input.dtype in FLOATS else ops.astype(input, FLOAT64)
    return ops.astype(ops.where(x < -lambd, x + bias, ops.where(x > lambd, x - bias, 0)), input.dtype)


@operator("Softsign")
@ops.widened
def softsign(input: Array) -> Array:
    return input / (abs(input) + 1)


@operator("ThresholdedRelu")
@ops.widened
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return ops.where(x > alpha, x, 0)


@operator("Swish", since=24)
@ops.widened
def swish(x: Array, *, alpha: float = 1.0) -> Array:
    return nn.silu(x) if alpha == 1 else x * nn.sigmoid(x * alpha)


def _gated(gate: Array, value: Array) -> Array:
    same_type(gate, value)
    for have, want in zip((value.ndim, *value.shape), (gate.ndim, *gate.shape)):
        ops.require(have, "equals", want, lambda: f"shapes {show(gate.shape)} and {show(value.shape)} differ")
    return gate * value


@operator("SwiGLU", since=28)
@ops.widened
def swiglu(a: Array, b: Array, *, alpha: float = 1.0) -> Array:
    return _gated(swish(a, alpha=alpha), b)


@operator("GeGLU", since=29)
@ops.widened
def geglu(a: Array, b: Array, *, approximate: str = "none") -> Array:
    return _gated(nn.gelu(a, approximate), b)


@operator("Gelu", since=20)
def gelu(x: Array, *, approximate: str = "none") -> Array:
    return nn.gelu(x, approximate)
