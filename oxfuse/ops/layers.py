"""Convolutions and pools as PyTorch spells them, on images of shape [batch, channels, *spatial].

A setting is one number for every spatial axis, or one for each.
"""

from collections.abc import Iterable, Sequence
from typing import cast

from oxfuse.errors import InvalidAttribute
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT32, FLOAT64
from oxfuse.ops import convolution, mixed, transposed
from oxfuse.ops.array import Array
from oxfuse.ops.convolution import SpatialAxis, spatial, spatial_axes
from oxfuse.ops.elementwise import where
from oxfuse.ops.promotion import Operand, asarray, astype, promote, promote_to_float
from oxfuse.ops.shapes import to_shape

Setting = int | Sequence[int]


def _each(setting: Setting, x: Array) -> list[int]:
    rank = len(spatial(x))
    values = to_shape(setting) * (1 if isinstance(setting, Iterable) else rank)
    if len(values) != rank:
        raise InvalidAttribute(f"{setting} is not one whole number for each of {rank} spatial axes")
    return cast("list[int]", list(values))


def _operands(x: Operand, weight: Operand, bias: Operand | None) -> tuple[Array, Array, Array | None]:
    image, weights, *rest = promote(x, weight, *([] if bias is None else [bias]))
    return image, weights, rest[0] if rest else None


def conv(
    x: Operand,
    /,
    weight: Operand,
    bias: Operand | None = None,
    stride: Setting = 1,
    padding: Setting | str = 0,
    dilation: Setting = 1,
    groups: int = 1,
) -> Array:
    """`weight` is [output channels, input channels of a group, *window].

    `padding` may also be "same" or "valid".
    """
    x, weight, bias = _operands(x, weight, bias)
    strides, dilations = _each(stride, x), _each(dilation, x)
    pads: Sequence[Dim] | None = None
    if not isinstance(padding, str):
        pads = _each(padding, x) * 2
    elif padding == "same":
        pads = convolution.same_padding(
            spatial_axes(spatial(x), weight.shape[2:], strides, None, dilations), True
        )
    elif padding != "valid":
        raise InvalidAttribute(f"padding is numbers, 'same' or 'valid', not {padding!r}")
    return convolution.conv(x, weight, bias, strides=strides, pads=pads, dilations=dilations, groups=groups)


def conv_transpose(
    x: Operand,
    /,
    weight: Operand,
    bias: Operand | None = None,
    stride: Setting = 1,
    padding: Setting = 0,
    output_padding: Setting = 0,
    groups: int = 1,
    dilation: Setting = 1,
) -> Array:
    """`weight` is [input channels, output channels of a group, *window]."""
    x, weight, bias = _operands(x, weight, bias)
    axes = spatial_axes(
        spatial(x), weight.shape[2:], _each(stride, x), _each(padding, x) * 2, _each(dilation, x)
    )
    sizes = [transposed.spread_size(axis) + more for axis, more in zip(axes, _each(output_padding, x))]
    return transposed.conv_transpose(x, weight, bias, axes, sizes, groups)


def _pooling(
    x: Array, window: Setting, stride: Setting | None, padding: Setting, dilation: Setting, ceil: bool
) -> list[SpatialAxis]:
    strides = _each(window if stride is None else stride, x)
    axes = spatial_axes(
        spatial(x), _each(window, x), strides, _each(padding, x) * 2, _each(dilation, x), ceil
    )
    return convolution.allow_wide(axes)


def max_pool(
    x: Operand,
    /,
    kernel_size: Setting,
    stride: Setting | None = None,
    padding: Setting = 0,
    dilation: Setting = 1,
    ceil_mode: bool = False,
) -> Array:
    """The maximum of each window. `stride` defaults to `kernel_size`."""
    x = asarray(x)
    return convolution.window_max(x, _pooling(x, kernel_size, stride, padding, dilation, ceil_mode))


def avg_pool(
    x: Operand,
    /,
    kernel_size: Setting,
    stride: Setting | None = None,
    padding: Setting = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The sum of each window in row-major order, divided by its count. `stride` defaults to `kernel_size`."""
    (image,) = promote_to_float(x)
    axes = _pooling(image, kernel_size, stride, padding, 1, ceil_mode)
    plain = convolution.window_mean(image, axes, count_include_pad)
    if not mixed.may_round(x, FLOAT32):
        return plain
    rounded = convolution.window_max(astype(~mixed.split(x).fits(FLOAT32), FLOAT32), axes) > 0
    wide = convolution.window_mean(astype(x, FLOAT64), axes, count_include_pad)
    return where(rounded, astype(wide, plain.dtype), plain)
