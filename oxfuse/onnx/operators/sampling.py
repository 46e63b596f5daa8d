"""Operators that read an image at computed coordinates."""

from collections.abc import Callable

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, show
from oxfuse.graph.dtypes import FLOAT64
from oxfuse.onnx.operators.conv_and_pool import Ints, weights_window
from oxfuse.onnx.operators.interpolation import Kernel, cubic, interpolate, linear, pixels
from oxfuse.onnx.operators.operands import chosen, same_type, sizes, wide
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops import convolution
from oxfuse.ops.array import Array

_LINEAR, _CUBIC = Kernel(1, linear), Kernel(2, cubic)
_KERNELS = {"nearest": None, "linear": _LINEAR, "bilinear": _LINEAR, "cubic": _CUBIC, "bicubic": _CUBIC}


def _reflected(at: Array, size: Dim, align_corners: int) -> Array:
    """Mirrored at the centres of the outermost pixels, or else at their edges."""
    period = dims.maximum(2 * size - 2, 1) if align_corners else 2 * size
    at = ops.remainder(at, period)
    return ops.where(at < size, at, period - at - (0 if align_corners else 1))


@operator("GridSample", since=16)
def grid_sample(
    x: Array, grid: Array, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Array:
    rank = len(convolution.spatial(x))
    for have, want in zip((grid.ndim, *grid.shape[:1], *grid.shape[-1:]), (x.ndim, x.shape[0], rank)):
        ops.require(have, "equals", want, lambda: f"a grid {show(grid.shape)} does not fit {show(x.shape)}")
    paddings: dict[str, Callable[[Array, Dim], Array]] = {
        "zeros": lambda at, size: at,
        "border": lambda at, size: ops.clip(at, 0, size - 1),
        "reflection": lambda at, size: _reflected(at, size, align_corners),
    }
    kernel, pad = chosen(_KERNELS, mode, "mode"), chosen(paddings, padding_mode, "padding_mode")
    grid = wide(grid)
    images = ops.reshape(ops.iota(x.shape[0]), (x.shape[0], *[1] * rank))
    # A grid lists the last axis first.
    shifted = [(grid[..., rank - 1 - i] + 1, size) for i, size in enumerate(x.shape[2:])]
    axes = [(u / 2 * (size - 1) if align_corners else (u * size - 1) / 2, size) for u, size in shifted]
    if kernel is None:
        values, inside = pixels(x, images, [pad(ops.round(at), size) for at, size in axes])
        return ops.moveaxis(ops.where(inside, values, ops.zeros((), x.dtype)), -1, 1)
    image = ops.astype(x, ops.result_type(x, grid))
    y = interpolate(image, images, [[(pad(p, size), w) for p, w in kernel.taps(at)] for at, size in axes])
    return ops.moveaxis(ops.astype(y, x.dtype), -1, 1)


@operator("AffineGrid", since=20)
@ops.widened
def affine_grid(theta: Array, size: Array, *, align_corners: int = 0) -> Array:
    batch, _, *shape = sizes(size, "the size")
    for have, want in zip((theta.ndim, *theta.shape), (3, batch, len(shape), len(shape) + 1)):
        ops.require(have, "equals", want, lambda: f"theta {show(theta.shape)} does not fit {show(shape)}")
    lines = [
        ops.astype(2 * ops.iota(n) + (1 - n), FLOAT64) / n
        if not align_corners
        else ops.astype(2 * ops.iota(n), FLOAT64) / dims.maximum(n - 1, 1) - 1
        for n in shape
    ]
    rank = len(shape)
    # Rule 2's product of each point and theta's transpose. A point lists the last axis first, and ends in 1.
    row = ops.fma(ops.astype(lines[-1], theta.dtype)[:, None], theta[:, None, :, 0], 0)

    def along_a_row(x: Array) -> Array:
        return ops.reshape(
            ops.broadcast_to(x, row.shape), (row.shape[0], *[1] * (rank - 1), shape[-1] * rank)
        )

    total = along_a_row(row)
    for k in range(1, rank):
        line = ops.reshape(ops.astype(lines[-1 - k], theta.dtype), (shape[-1 - k], *[1] * k))
        total = ops.fma(line, along_a_row(theta[:, None, :, k]), total)
    return ops.reshape(total + along_a_row(theta[:, None, :, rank]) + 0, (theta.shape[0], *shape, rank))


@operator("DeformConv", since=19)
@ops.widened
def deform_conv(
    x: Array,
    w: Array,
    offset: Array,
    b: Array | None = None,
    mask: Array | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    same_type(x, w, offset, b, mask)
    convolution.check_weights(x, w, group)
    if offset_group < 1:
        raise InvalidAttribute(f"there cannot be {offset_group} offset groups")
    window = weights_window(w, kernel_shape)
    axes = convolution.spatial_axes(convolution.spatial(x), window, strides, pads, dilations)
    (batch, channels), rank, outputs = x.shape[:2], len(axes), [axis.outputs for axis in axes]
    if offset.ndim != x.ndim:
        raise ShapeRule(f"offsets {show(offset.shape)} must have as many axes as the image {show(x.shape)}")

    def by_output(values: Array, count: int) -> Array:
        """As [count, images, *outputs, *window], where each offset group is an image of its own."""
        parts = ops.reshape(values, (batch * offset_group, *window, count, *outputs))
        return ops.permute_dims(parts, [rank + 1, 0, *range(rank + 2, parts.ndim), *range(1, rank + 1)])

    split = ops.reshape(x, (batch * offset_group, channels // offset_group, *x.shape[2:]))
    images = ops.reshape(ops.iota(split.shape[0]), (split.shape[0], *[1, 1] * rank))
    moved = [
        ops.astype(at, x.dtype) + by
        for at, by in zip(convolution.tap_positions(axes), by_output(offset, rank))
    ]
    taps = interpolate(split, images, [_LINEAR.taps(at) for at in moved])
    taps = taps if mask is None else taps * by_output(mask, 1)[0][..., None]

    # Each output's taps become a line that the flattened window fits once.
    count, length = dims.product(outputs), dims.product(window)
    lines = ops.moveaxis(
        ops.reshape(taps, (batch, offset_group, count, length, split.shape[1])), (1, 4), (2, 3)
    )
    y = convolution.conv(
        ops.reshape(lines, (batch * count, channels, length)), convolution.flat_image(w), b, groups=group
    )
    return ops.moveaxis(ops.reshape(y, (batch, *outputs, w.shape[0])), -1, 1)
