"""Fourier transforms, windows and mel filters. Each is computed in float64 and rounded once."""

from collections.abc import Sequence

from numpy.typing import DTypeLike

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT64, FLOATS, INT64
from oxfuse.graph.primitives import shared_dtype
from oxfuse.onnx.element_types import element_type
from oxfuse.onnx.operators.operands import fixed_ints, fixed_size, same_type, sizes
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops import fourier
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axis


def _size(x: Array, what: str, least: int = 1) -> Dim:
    if len(found := sizes(x, what)) != 1:
        raise ShapeRule(f"{what} is one number, not {len(found)}")
    ops.require(least, "is at most", found[0], lambda: f"{what} must be at least {least}")
    return found[0]


def _check_signal(x: Array) -> Array:
    shared_dtype([x.value], FLOATS)
    problem = f"a signal's last axis has its one or two parts, unlike that of {dims.show(x.shape)}"
    if x.ndim < 2 or (parts := fixed_size(x.shape[-1], "a signal's parts")) not in (1, 2):
        raise ShapeRule(problem)
    return ops.reshape(x, (*x.shape[:-1], parts))


@operator("DFT", since=17)
def dft(
    input: Array,
    dft_length: Array | None = None,
    axis: Array | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Array:
    x = _check_signal(input)
    (along,) = [1 if opset < 20 else -2] if axis is None else fixed_ints(axis, "DFT's axis")
    if (along := normal_axis(along, x.ndim)) == x.ndim - 1:
        raise InvalidAttribute("the last axis holds real and imaginary parts, and cannot be transformed")
    x = ops.moveaxis(x, along, -2)
    natural = 2 * (x.shape[-2] - 1) if inverse and onesided else x.shape[-2]
    length = _size(ops.asarray(natural) if dft_length is None else dft_length, "a transform's length")
    if inverse and onesided:
        y = fourier.transform(fourier.mirrored(x, length), length, sign=1, parts=1)
    else:
        bins = length // 2 + 1 if onesided else length
        y = fourier.transform(fourier.with_length(x, length), bins, sign=1 if inverse else -1)
    return ops.moveaxis(ops.astype(y / length if inverse else y, input.dtype), -2, along)


@operator("STFT", since=17)
def stft(
    signal: Array,
    frame_step: Array,
    window: Array | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int = 1,
) -> Array:
    same_type(signal, window)
    # PyTorch leaves out the last axis of a real signal.
    x = _check_signal(ops.expand_dims(signal, 2) if signal.ndim == 2 else signal)
    total, step = x.shape[-2], _size(frame_step, "frame_step")
    natural = total if window is None else window.size
    length = _size(ops.asarray(natural) if frame_length is None else frame_length, "a frame's length")
    ops.require(length, "is at most", total, lambda: f"a frame of {length} is longer than the signal")
    starts = ops.iota((total - length) // step + 1) * step
    frames = ops.take(ops.astype(x, FLOAT64), ops.expand_dims(starts, 1) + ops.iota(length), axis=-2)
    if window is not None:
        ops.require(window.size, "equals", length, lambda: f"the window does not fit a frame of {length}")
        frames = frames * ops.reshape(ops.astype(window, FLOAT64), (length, 1))
    return ops.astype(fourier.transform(frames, length // 2 + 1 if onesided else length), signal.dtype)


def _cosine_window(weights: Sequence[float], size: Array, periodic: int, dtype: int | DTypeLike) -> Array:
    length = _size(size, "a window's size", least=0)
    period = dims.maximum(length if periodic else length - 1, 1)
    total = ops.asarray(weights[0], FLOAT64)
    for harmonic, weight in enumerate(weights[1:], start=1):
        total = total + fourier.unit_circle(ops.iota(length) * harmonic, period)[0] * weight
    return ops.astype(total, element_type(dtype))


@operator("HannWindow", since=17)
def hann_window(size: Array, *, periodic: int = 1, output_datatype: int | DTypeLike = 1) -> Array:
    return _cosine_window([0.5, -0.5], size, periodic, output_datatype)


@operator("HammingWindow", since=17)
def hamming_window_17(size: Array, *, periodic: int = 1, output_datatype: int | DTypeLike = 1) -> Array:
    return _cosine_window([25 / 46, -21 / 46], size, periodic, output_datatype)


@operator("HammingWindow", since=29)
def hamming_window(
    size: Array,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    periodic: int = 1,
    output_datatype: int | DTypeLike = 1,
) -> Array:
    # Attributes are float32, so a default has the same bits whether or not a file spells it out.
    weights = [float(ops.host_data(weight, "float32")) for weight in (alpha, -beta)]
    return _cosine_window(weights, size, periodic, output_datatype)


@operator("BlackmanWindow", since=17)
def blackman_window(size: Array, *, periodic: int = 1, output_datatype: int | DTypeLike = 1) -> Array:
    return _cosine_window([0.42, -0.5, 0.08], size, periodic, output_datatype)


@operator("MelWeightMatrix", since=17)
def mel_weight_matrix(
    num_mel_bins: Array,
    dft_length: Array,
    sample_rate: Array,
    lower_edge_hertz: Array,
    upper_edge_hertz: Array,
    *,
    output_datatype: int | DTypeLike = 1,
) -> Array:
    bands, length = _size(num_mel_bins, "num_mel_bins", least=0), _size(dft_length, "dft_length")
    rate, lower, upper = (
        ops.reshape(ops.astype(x, FLOAT64), ()) for x in (sample_rate, lower_edge_hertz, upper_edge_hertz)
    )
    # Equal steps in mels are equal steps in this logarithm, whatever its base and factor.
    low, high = ops.log1p(lower / 700), ops.log1p(upper / 700)
    place = ops.iota(bands + 2)
    hertz = ops.where(ops.equal(place, 0), lower, ops.expm1(place * ((high - low) / (bands + 2)) + low) * 700)
    corners = ops.floor(hertz * (length + 1) / rate)
    bins, dtype = length // 2 + 1, element_type(output_datatype)
    rows, columns = _mel_support(corners, bins, bands)
    left, peak, right = (ops.take(ops.window(corners, 0, i, bands), columns, axis=0) for i in range(3))
    row = ops.astype(rows, FLOAT64)
    rises = row < peak
    slope = ops.where(rises, row - left, right - row) / ops.where(rises, peak - left, right - peak)
    weights = ops.where(ops.equal(row, peak), 1, ops.where((left < row) & (row < right), slope, 0))
    matrix = ops.scatter(ops.zeros(bins * bands, dtype), rows * bands + columns, ops.astype(weights, dtype))
    return ops.reshape(matrix, (bins, bands))


def _mel_support(corners: Array, bins: Dim, bands: Dim) -> tuple[Array, Array]:
    """The rows and columns of all that may not be zero: each band's peak, and two slopes in each row."""
    above = ops.astype(ops.where(corners < bins, ops.maximum(corners + 1, 0), bins), INT64)
    starts = ops.scatter(ops.zeros(bins + 2, INT64), above, 1, combine="add")
    passed = ops.cumulative_sum(ops.window(starts, 0, 0, bins))
    slopes = dims.minimum(bands, 2)
    columns = ops.minimum(ops.maximum(passed - 2, 0), bands - slopes) + ops.expand_dims(ops.iota(slopes), 1)
    rows = ops.broadcast_to(ops.iota(bins), columns.shape)
    peaks = ops.minimum(ops.maximum(ops.window(above, 0, 1, bands) - 1, 0), bins - 1)
    return (
        ops.concat([ops.reshape(rows, rows.size), peaks]),
        ops.concat([ops.reshape(columns, rows.size), ops.iota(bands)]),
    )
