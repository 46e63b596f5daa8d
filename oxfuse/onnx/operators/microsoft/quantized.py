"""The products, look-ups and layouts that ONNX Runtime's quantizers and optimizers write."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph.dims import show
from oxfuse.graph.dtypes import FLOAT32, UINT8
from oxfuse.graph.primitives import shared_dtype
from oxfuse.onnx.operators.conv_and_pool import Ints, max_pool
from oxfuse.onnx.operators.microsoft.fused import embed_layer_normalization
from oxfuse.onnx.operators.operands import check_shape, fixed_size, wide
from oxfuse.onnx.operators.quantization import by_blocks, dequantize_linear, quantize_linear
from oxfuse.onnx.operators.quantized_matmul import BYTES, matmul_integer, qlinear_conv, requantized
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axis
from oxfuse.ops.control import branch
from oxfuse.ops.integer_matmul import integer_matmul
from oxfuse.ops.packing import regroup
from oxfuse.ops.quantization import dequantize, quantize_to_fit
from oxfuse.weights.affine import of_stream, unpacked
from oxfuse.weights.store import SMALL, Weight

# What the codes of bitsandbytes stand for, by `quant_type`: its float4, and quantiles of a normal curve.
_FLOAT4 = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12
_BELOW_ZERO = [-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036]
_ABOVE_ZERO = [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0]
_CODEBOOKS = {0: [*_FLOAT4, *-_FLOAT4], 1: [*_BELOW_ZERO, 0.0, *_ABOVE_ZERO]}


@operator("com.microsoft.QuantizeLinear")
def quantize(x: Array, y_scale: Array, y_zero_point: Array | None = None, *, axis: int = 1) -> Array:
    return quantize_linear(x, y_scale, y_zero_point, axis=axis, opset=21)


operator("com.microsoft.DequantizeLinear")(dequantize_linear)


@operator("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero_point: Array | None = None,
    b_zero_point: Array | None = None,
    bias: Array | None = None,
) -> Array:
    total = ops.astype(matmul_integer(a, b, a_zero_point, b_zero_point), FLOAT32)
    y = total * (ops.astype(a_scale, FLOAT32) * b_scale)
    return ops.astype(y if bias is None else y + bias, a_scale.dtype)


@operator("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Array, b: Array, b_scale: Array, b_zero_point: Array | None = None, bias: Array | None = None
) -> Array:
    codes, scale, zero = quantize_to_fit(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero, b_zero_point, bias)


@operator("com.microsoft.MatMulInteger16")
def matmul_integer16(a: Array, b: Array) -> Array:
    unsigned = a.dtype.kind == b.dtype.kind == "u"
    return ops.astype(integer_matmul(a, b), "uint32" if unsigned else "int32")


@operator("com.microsoft.QGemm")
def qgemm(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    c: Array | None = None,
    y_scale: Array | None = None,
    y_zero_point: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    if (a.ndim, b.ndim) != (2, 2):
        raise ShapeRule(f"operands must be matrices: {show(a.shape)} x {show(b.shape)}")
    total = matmul_integer(a.mT if transA else a, b.mT if transB else b, a_zero_point, b_zero_point)
    total = total if c is None else total + ops.broadcast_to(c, total.shape)
    if y_scale is None and y_zero_point is None:
        return ops.astype(total, FLOAT32) * (alpha * a_scale * b_scale)
    if y_scale is None or y_zero_point is None:
        raise InvalidAttribute("y_scale and y_zero_point must be given together")
    return requantized(total, alpha * a_scale, b_scale, y_scale, y_zero_point)


@operator("com.microsoft.QLinearConv")
def qlinear_conv_in_any_layout(
    x: Array,
    *others: Array,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    channels = -1 if channels_last else 1
    y = qlinear_conv(
        ops.moveaxis(x, channels, 1),
        *others,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return ops.moveaxis(y, 1, channels)


@operator("com.microsoft.NhwcMaxPool")
def max_pool_with_channels_last(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    (y,) = max_pool(
        ops.moveaxis(x, -1, 1),
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        dilations=dilations,
        pads=pads,
        strides=strides,
        outputs=1,
    )
    return ops.moveaxis(y, 1, -1)


@operator("com.microsoft.MatMulBnb4")
@ops.widened
def matmul_bnb4(
    a: Array,
    b: Array,
    absmax: Array,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Array:
    shared_dtype([b.value], {UINT8})
    if quant_type not in _CODEBOOKS:
        raise InvalidAttribute(f"quant_type is 0 or 1, not {quant_type}")
    ops.require(b.size, "equals", (N * K + 1) // 2, lambda: f"{b.size} bytes are not {N} by {K} codes")
    codes = ops.reshape(ops.stack([b >> 4, b & 15], axis=-1), -1)[: N * K]
    values = ops.take(np.array(_CODEBOOKS[quant_type], FLOAT32), codes)
    weights = ops.reshape(by_blocks(dequantize, values, ops.reshape(absmax, -1), None, 0, block_size), (N, K))
    return a @ (weights.mT if transB else weights)


@operator("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    data: Array,
    indices: Array,
    scales: Array,
    zero_points: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    """Only the rows that are read are decoded, so the table stays small."""
    axis, blocked = normal_axis(gather_axis, data.ndim), normal_axis(quantize_axis, data.ndim)
    packed = data.dtype == UINT8
    length = data.shape[blocked] * (8 // bits if packed and blocked == data.ndim - 1 else 1)
    flat = ops.reshape(indices, -1)
    codes, zero = ops.take(data, flat, axis=axis), zero_points
    if axis == blocked:
        chosen = ops.where(flat < 0, flat + length, flat) // (block_size or length)
    else:
        chosen = flat * 0 if scales.shape[axis] == 1 else flat
    scales = ops.take(scales, chosen, axis=axis)
    zero = None if zero is None else ops.take(zero, chosen, axis=axis)
    if packed:
        codes = regroup(codes, 8, bits, codes.shape[-1] * (8 // bits))
        middle = ops.full(scales.shape, 1 << bits - 1, UINT8)
        zero = middle if zero is None else regroup(zero, 8, bits, scales.shape[-1])
    if axis == blocked or not block_size:
        real = dequantize(codes, scales, zero)
    else:
        whole = [scales.shape[i] if i == blocked else size for i, size in enumerate(codes.shape)]
        real = by_blocks(dequantize, codes, ops.broadcast_to(scales, whole), zero, blocked, block_size)
    shape = (*real.shape[:axis], *indices.shape, *real.shape[axis + 1 :])
    return ops.astype(ops.reshape(real, shape), scales.dtype)


@operator("com.microsoft.QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    input_ids: Array, *inputs: Array | None, epsilon: float = 1e-12
) -> list[Array]:
    """Segment ids, five tensors of codes and the mask come first; then five scales and five zero points."""
    segment_ids, mask = inputs[0], inputs[6]
    words, positions, segments, gamma, beta = (
        None if codes is None or scale is None else dequantize(codes, scale, zero)
        for codes, scale, zero in zip(inputs[1:6], inputs[7:12], inputs[12:], strict=True)
    )
    return embed_layer_normalization(
        input_ids, segment_ids, words, positions, segments, gamma, beta, mask, epsilon=epsilon
    )


@operator("com.microsoft.MatMulNBits")
def matmul_n_bits(
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    g_idx: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Array:
    """`accuracy_level` permits rounding `a`, which is never done. An empty `b` omits the product."""
    if weight_prepacked:
        raise InvalidAttribute(
            "`weight_prepacked` weights are laid out for a GPU; export the model for the CPU"
        )

    kept = None if g_idx is not None else _kept_quantized(b, scales, zero_points, K, N, block_size, bits)
    return _n_bit_product(a, b, scales, zero_points, g_idx, bias, kept, K, N, block_size, bits)


@ops.widened
def _n_bit_product(
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None,
    g_idx: Array | None,
    bias: Array | None,
    kept: Weight | None,
    K: int,
    N: int,
    block_size: int,
    bits: int,
) -> Array:
    def given() -> list[Array]:
        w = (
            ops.constant(kept)
            if kept
            else _n_bit_weights(b, scales, zero_points, g_idx, K, N, block_size, bits)
        )
        y = a @ w.mT
        return [y if bias is None else y + bias]

    def omitted() -> list[Array]:
        check_shape(a, "A", (*a.shape[:-1], K))
        y = ops.zeros((*a.shape[:-1], N), a.dtype)
        return [y if bias is None else ops.broadcast_to(bias, y.shape)]

    if not isinstance(b.size, int):
        # One plan serves an adapter's empty default and its real weights, unless one of them cannot fit.
        with suppress(ShapeRule):
            if (results := branch(ops.asarray(b.size) > 0, given, omitted)) is not None:
                return results[0]
    return (given if fixed_size(b.size, "the size of B") else omitted)()[0]


def _kept_quantized(
    b: Array, scales: Array, zero_points: Array | None, K: int, N: int, block_size: int, bits: int
) -> Weight | None:
    """The weights as one constant, if they are constants of the usual types and sizes."""
    stream, factors = b.value.weight, scales.value.weight
    if not (
        stream and factors and b.dtype == UINT8 and bits in (2, 4, 8) and block_size > 0 and N * K > SMALL
    ):
        return None
    shape = N, -(-K // block_size)
    if (
        stream.size * 8 != N * shape[1] * block_size * bits
        or factors.size != N * shape[1]
        or wide(scales).dtype != FLOAT32
    ):
        return None
    zeros: Weight | int = 1 << bits - 1
    if zero_points is not None:
        given = zero_points.value.weight
        if given and given.dtype == UINT8 and given.size == N * -(-shape[1] * bits // 8):
            zeros = unpacked(given, bits, shape)
        elif given and given.dtype == factors.dtype and given.size == factors.size:
            zeros = given.reshaped(shape)
        else:
            return None
    return of_stream(stream, bits, K, factors.reshaped(shape), zeros, block_size)


def _n_bit_weights(
    b: Array,
    scales: Array,
    zero_points: Array | None,
    g_idx: Array | None,
    K: int,
    N: int,
    block_size: int,
    bits: int,
) -> Array:
    blocks = -(-K // block_size)
    codes, scales = regroup(ops.reshape(b, (N, -1)), 8, bits, K), ops.reshape(scales, (N, blocks))
    if zero_points is None:
        codes, zero = ops.astype(codes, FLOAT32) - (1 << bits - 1), None
    else:
        zero = ops.reshape(zero_points, (N, -1))
        zero = regroup(zero, 8, bits, blocks) if zero.dtype in BYTES else zero
    if g_idx is None:
        return by_blocks(dequantize, codes, scales, zero, 1, block_size)
    return dequantize(codes, scales[:, g_idx[:K]], None if zero is None else zero[:, g_idx[:K]])
