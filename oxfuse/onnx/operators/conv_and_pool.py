"""Convolutions and pools."""

from collections.abc import Sequence

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape, show
from oxfuse.onnx.operators.operands import same_type
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops import convolution
from oxfuse.ops.array import Array
from oxfuse.ops.convolution import SpatialAxis, spatial

Ints = Sequence[int] | None


def is_same(auto_pad: str) -> bool:
    if auto_pad not in (choices := ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")) and auto_pad:
        raise InvalidAttribute(f"auto_pad is one of {', '.join(choices)}, not {auto_pad!r}")
    return auto_pad.startswith("SAME")


def padding(
    x: Array, window: Sequence[Dim], auto_pad: str, pads: Ints, strides: Ints, dilations: Ints
) -> Sequence[Dim] | None:
    """The pads that a convolution's or a pool's attributes ask for."""
    if not is_same(auto_pad):
        return None if auto_pad == "VALID" else pads
    axes = convolution.spatial_axes(spatial(x), window, strides, None, dilations)
    return convolution.same_padding(axes, auto_pad == "SAME_UPPER")


def weights_window(w: Array, kernel_shape: Ints) -> Shape:
    """The window of a convolution's weights, with which `kernel_shape` must agree."""
    window = w.shape[2:]
    if kernel_shape:
        for have, want in zip((len(kernel_shape), *kernel_shape), (len(window), *window)):
            ops.require(
                have,
                "equals",
                want,
                lambda: f"kernel_shape {show(kernel_shape)} is not that of {show(w.shape)}",
            )
    return window


@operator("Conv")
def conv(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    same_type(x, w, b)
    around = padding(x, weights_window(w, kernel_shape), auto_pad, pads, strides, dilations)
    return convolution.conv(x, w, b, strides=strides, pads=around, dilations=dilations, groups=group)


def _pooling(
    x: Array, window: Sequence[int], auto_pad: str, pads: Ints, strides: Ints, dilations: Ints, ceil_mode: int
) -> list[SpatialAxis]:
    around = padding(x, window, auto_pad, pads, strides, dilations)
    axes = convolution.spatial_axes(spatial(x), window, strides, around, dilations, bool(ceil_mode))
    return axes if is_same(auto_pad) else convolution.allow_wide(axes)


@operator("MaxPool")
def max_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
    outputs: int,
) -> list[Array]:
    axes = _pooling(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    y = convolution.window_max(x, axes)
    if outputs == 1:
        return [y]
    places, pixels = convolution.window_argmax(x, axes), dims.product(spatial(x))
    if storage_order:
        places = ops.take(ops.reshape(ops.iota(pixels), spatial(x)[::-1]).T, places)
    images = ops.reshape(ops.iota(x.shape[0] * x.shape[1]), (*x.shape[:2], *[1] * len(axes)))
    return [y, images * pixels + places]


@operator("AveragePool")
def average_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    opset: int,
) -> Array:
    axes = _pooling(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    # ONNX does not say what counts in a window that is wider than its input. This is ONNX Runtime's rule.
    return convolution.window_mean(x, axes, bool(count_include_pad), count_wide=opset < 19)


def _root(total: Array, p: int) -> Array:
    if p < 1:
        raise InvalidAttribute(f"p must be positive, not {p}")
    return total if p == 1 else ops.sqrt(total) if p == 2 else total ** (1 / p)


@operator("LpPool", since=2)
@ops.widened
def lp_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    axes = _pooling(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    return _root(convolution.window_sum(abs(x) ** p, axes), p)


def _pixel_axes(x: Array) -> range:
    return range(2, 2 + len(spatial(x)))


@operator("GlobalAveragePool")
def global_average_pool(x: Array) -> Array:
    return ops.mean(x, _pixel_axes(x), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Array) -> Array:
    return ops.max(x, _pixel_axes(x), keepdims=True)


@operator("GlobalLpPool", since=2)
@ops.widened
def global_lp_pool(x: Array, *, p: int = 2) -> Array:
    return _root(ops.sum(abs(x) ** p, _pixel_axes(x), keepdims=True), p)
