"""The fused operators that ONNX Runtime's optimizers write, each as the operators that it replaced."""

from collections.abc import Sequence
from typing import Any

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph.dtypes import FLOAT32, INT32
from oxfuse.onnx.operators.lookup import rows
from oxfuse.onnx.operators.operands import check_shape, same_type, wide
from oxfuse.onnx.operators.registry import find_operator, operator
from oxfuse.ops import nn
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axis

# The opset whose operators the fused ones stand for.
_OPSET = 22


@operator("com.microsoft.Gelu")
def gelu(x: Array) -> Array:
    return nn.gelu(x)


@operator("com.microsoft.BiasGelu")
@ops.widened
def bias_gelu(a: Array, b: Array) -> Array:
    return nn.gelu(a + b)


@operator("com.microsoft.FastGelu")
@ops.widened
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return nn.gelu(x if bias is None else x + bias, "tanh")


@operator("com.microsoft.QuickGelu")
@ops.widened
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return x * nn.sigmoid(x * alpha)


def _inverse_rms(x: Array, axes: Sequence[int], epsilon: float) -> Array:
    return ops.astype(1 / ops.sqrt(ops.mean(x * x, axes, keepdims=True) + epsilon), FLOAT32)


@operator("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Array]:
    axes = range(normal_axis(axis, x.ndim), x.ndim)
    y = nn.rms_norm(wide(x), wide(scale), axis=axes, eps=epsilon)
    return [ops.astype(y, scale.dtype), _inverse_rms(wide(x), axes, epsilon)]


def _with_skip(x: Array, skip: Array, bias: Array | None) -> Array:
    # The bias goes first, as it did in the layer from which the optimizer took it.
    return (wide(x) if bias is None else wide(x) + bias) + ops.broadcast_to(skip, x.shape)


@operator("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(
    input: Array,
    skip: Array,
    gamma: Array,
    beta: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Array]:
    same_type(input, skip, gamma, beta, bias)
    total = _with_skip(input, skip, bias)
    y, mean = nn.layer_norm(total, gamma, beta, eps=epsilon), ops.mean(total, -1, keepdims=True)
    statistics = ops.astype(mean, FLOAT32), _inverse_rms(total - mean, [-1], epsilon)
    return [ops.astype(y, input.dtype), *statistics, ops.astype(total, input.dtype)]


@operator("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    input: Array, skip: Array, gamma: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> list[Array]:
    same_type(input, skip, gamma, bias)
    total = _with_skip(input, skip, bias)
    y, inverse = simplified_layer_normalization(total, gamma, epsilon=epsilon)
    return [y, ops.zeros_like(inverse), inverse, ops.astype(total, input.dtype)]


@operator("com.microsoft.EmbedLayerNormalization")
def embed_layer_normalization(
    input_ids: Array,
    segment_ids: Array | None = None,
    word_embedding: Array | None = None,
    position_embedding: Array | None = None,
    segment_embedding: Array | None = None,
    gamma: Array | None = None,
    beta: Array | None = None,
    mask: Array | None = None,
    position_ids: Array | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Array]:
    if word_embedding is None or position_embedding is None:
        raise InvalidAttribute("word_embedding and position_embedding must be given")
    if (segment_ids is None) != (segment_embedding is None):
        raise InvalidAttribute("segment_ids and segment_embedding must be given together")
    check_shape(input_ids, "input_ids", [None, None])
    batch, length = input_ids.shape
    total = wide(rows(word_embedding, input_ids))
    # In the order of BERT's own sum: words, segments, positions.
    if segment_ids is not None and segment_embedding is not None:
        total = total + rows(segment_embedding, segment_ids)
    total = total + rows(position_embedding, ops.iota(length) if position_ids is None else position_ids)
    y, dtype = nn.layer_norm(total, gamma, beta, eps=epsilon), word_embedding.dtype
    lengths = ops.zeros(batch, INT32) if mask is None else ops.astype(ops.count_nonzero(mask == 1, 1), INT32)
    return [ops.astype(y, dtype), lengths, ops.astype(total, dtype)]


@operator("com.microsoft.FusedMatMul")
@operator("com.microsoft.TransposeMatMul")
@ops.widened
def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    def arranged(x: Array, transposed: int, rows_first: int) -> Array:
        x = ops.moveaxis(x, 0, -2) if rows_first else x
        return x.mT if transposed and x.ndim > 1 else x

    same_type(a, b)
    product = arranged(a, transA, transBatchA) @ arranged(b, transB, transBatchB)
    return product if alpha == 1 else alpha * product


def _activated(x: Array, name: str | None, **settings: Any) -> Array:
    return x if name is None else find_operator(name, _OPSET).apply([x], settings, 1)[0]


@operator("com.microsoft.FusedGemm")
@ops.widened
def fused_gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    activation: str | None = None,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    factors = {"alpha": alpha, "beta": beta, "transA": transA, "transB": transB}
    (y,) = find_operator("Gemm", _OPSET).apply([a, b, c], factors, 1)
    settings = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(y, activation, **{key: value for key, value in settings.items() if value is not None})


@operator("com.microsoft.FusedConv")
@ops.widened
def fused_conv(
    x: Array,
    w: Array,
    b: Array | None = None,
    z: Array | None = None,
    *,
    activation: str | None = None,
    activation_params: Sequence[float] = (),
    auto_pad: str | None = None,
    dilations: Sequence[int] | None = None,
    group: int | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Array:
    window = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    (y,) = find_operator("Conv", _OPSET).apply([x, w, b], {"auto_pad": auto_pad, "group": group, **window}, 1)
    names = ("min", "max") if activation == "Clip" else ("alpha", "beta")
    return _activated(y if z is None else y + z, activation, **dict(zip(names, activation_params)))
