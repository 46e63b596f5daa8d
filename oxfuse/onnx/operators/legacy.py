"""Operators that ONNX dropped, or later adopted from ONNX Runtime, and that old files still hold."""

from collections.abc import Sequence

from oxfuse import ops
from oxfuse.onnx.operators.indexing import gather_nd, trilu
from oxfuse.onnx.operators.norms import mean_variance_normalization
from oxfuse.onnx.operators.registry import operator
from oxfuse.onnx.operators.sampling import grid_sample
from oxfuse.onnx.operators.shapes import range_, slice_, unsqueeze
from oxfuse.ops import nn
from oxfuse.ops.array import Array

operator("com.microsoft.GatherND")(gather_nd)
operator("com.microsoft.GridSample")(grid_sample)
operator("com.microsoft.Trilu")(trilu)
operator("DynamicSlice")(slice_)


@operator("com.microsoft.ExpandDims")
def expand_dims(x: Array, axis: Array) -> Array:
    return unsqueeze(x, axis)


@operator("com.microsoft.Range")
def range_with_optional_step(start: Array, limit: Array, delta: Array | None = None) -> Array:
    return range_(start, limit, ops.ones_like(start) if delta is None else delta)


@operator("Affine")
@ops.widened
def affine(x: Array, *, alpha: float = 1.0, beta: float = 0.0) -> Array:
    return x * alpha + beta


@operator("Scale")
@ops.widened
def scale_(input: Array, *, scale: float = 1.0) -> Array:
    return input * scale


@operator("ImageScaler")
@ops.widened
def image_scaler(input: Array, *, bias: Sequence[float] = (), scale: float = 1.0) -> Array:
    return input * scale + ops.reshape(ops.asarray(bias, input.dtype), (-1, 1, 1)) if bias else input * scale


@operator("ScaledTanh")
@ops.widened
def scaled_tanh(input: Array, *, alpha: float, beta: float) -> Array:
    return ops.tanh(input * beta) * alpha


@operator("ParametricSoftplus")
@ops.widened
def parametric_softplus(x: Array, *, alpha: float, beta: float) -> Array:
    return nn.softplus(x * beta) * alpha


@operator("Crop")
def crop(input: Array, *, border: Sequence[int], scale: Sequence[int] | None = None) -> Array:
    left, top, right, bottom = border
    height, width = scale or (input.shape[2] - top - bottom, input.shape[3] - left - right)
    return ops.window(ops.window(input, 2, top, height), 3, left, width)


@operator("MeanVarianceNormalization")
def normalize_images(input: Array, *, across_channels: int = 0, normalize_variance: int = 1) -> Array:
    axes = [0, 1, 2, 3] if across_channels else [0, 2, 3]
    if normalize_variance:
        return mean_variance_normalization(input, axes=axes)
    return ops.widened(lambda x: x - ops.mean(x, axes, keepdims=True))(input)
