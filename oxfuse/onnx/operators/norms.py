"""Normalizations. Those of images expect the channels second."""

from collections.abc import Sequence

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph.dtypes import FLOAT32
from oxfuse.onnx.element_types import element_type
from oxfuse.onnx.operators.operands import check_shape, same_type, wide
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops import convolution, nn
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axis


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
    opset: int,
    outputs: int,
) -> list[Array]:
    # Before opset 17 this is ONNX Runtime's own operator, whose result has the type of the scale.
    same_type(x if opset >= 17 else None, scale, b)
    axes = _trailing(x, axis)
    y = nn.layer_norm(x, scale, b, axis=axes, eps=epsilon)
    y = y if x.dtype == scale.dtype else ops.astype(y, scale.dtype)
    if outputs == 1:
        return [y]
    x = wide(x)
    mean = ops.mean(x, axes, keepdims=True)
    deviation = ops.sqrt(ops.mean(ops.square(x - mean), axes, keepdims=True) + epsilon)
    return [y, *(ops.astype(statistic, element_type(stash_type)) for statistic in (mean, 1 / deviation))]


@operator("RMSNormalization", since=23)
def rms_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    return ops.astype(nn.rms_norm(x, scale, axis=_trailing(x, axis), eps=epsilon), scale.dtype)


def _per_activation(values: Array, x: Array) -> Array:
    # With fewer axes, broadcasting would line the channels up with an axis of the image.
    check_shape(values, "each parameter of `spatial=0`", [None] * (x.ndim - 1), (1, *[None] * (x.ndim - 1)))
    return values


@operator("BatchNormalization", since=7)
def batch_normalization(
    x: Array,
    scale: Array,
    b: Array,
    input_mean: Array,
    input_var: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    opset: int,
    outputs: int,
) -> list[Array]:
    dtype = ops.result_type(*(ops.result_type(each, FLOAT32) for each in (x, scale, input_mean)))
    image = ops.astype(x, dtype)
    # Some exporters write `spatial=0` beside one value for each channel.
    by_channel = spatial or scale.ndim == 1
    gain, bias, mean, var = (
        (nn.per_channel if by_channel else _per_activation)(ops.astype(each, dtype), x)
        for each in (scale, b, input_mean, input_var)
    )
    statistics = []
    # Before opset 14, asking for the statistics is what turns training on.
    if training_mode or (opset < 14 and outputs > 1):
        axes = [0, *range(2, x.ndim if by_channel else 2)]
        old = mean, var
        mean, var = ops.mean(image, axes, keepdims=True), ops.var(image, axes, keepdims=True)
        statistics = [was * momentum + now * (1 - momentum) for was, now in zip(old, (mean, var))]
        if opset < 14:
            statistics += [mean, var]
    y = ops.astype(nn.batch_norm(image, mean, var, gain, bias, eps=epsilon), x.dtype)
    return [y, *(ops.astype(ops.reshape(each, input_mean.shape), input_mean.dtype) for each in statistics)]


@operator("InstanceNormalization", since=6)
def instance_normalization(input: Array, scale: Array, b: Array, *, epsilon: float = 1e-5) -> Array:
    same_type(input, scale, b)
    return nn.instance_norm(input, scale, b, eps=epsilon)


@operator("GroupNormalization", since=18)
def group_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    opset: int,
) -> Array:
    same_type(x, scale, bias)
    if opset < 21 and scale.size == num_groups:
        # These were once given for each group.
        scale, bias = (ops.repeat(each, x.shape[1] // num_groups) for each in (scale, bias))
    return nn.group_norm(x, num_groups, scale, bias, eps=epsilon)


@operator("LpNormalization")
@ops.widened
def lp_normalization(input: Array, *, axis: int = -1, p: int = 2) -> Array:
    if p not in (1, 2):
        raise InvalidAttribute(f"p is 1 or 2, not {p}")
    total = ops.sum(abs(input) if p == 1 else input * input, axis, keepdims=True)
    return ops.where(total == 0, 0, input / (total if p == 1 else ops.sqrt(total)))


@operator("MeanVarianceNormalization", since=9)
@ops.widened
def mean_variance_normalization(x: Array, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Array:
    along = axes or None
    return (x - ops.mean(x, along, keepdims=True)) / (ops.std(x, along, keepdims=True) + epsilon)


@operator("LRN")
@ops.widened
def lrn(x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Array:
    # The channels become the one spatial axis of an image whose channels are the pixels.
    squares = convolution.flat_image(x * x).mT
    axes = convolution.spatial_axes(x.shape[1:2], [size], pads=[(size - 1) // 2, size // 2])
    total = ops.reshape(convolution.window_sum(squares, axes).mT, x.shape)
    return x / (total * (ops.asarray(alpha, x.dtype) / size) + bias) ** beta
