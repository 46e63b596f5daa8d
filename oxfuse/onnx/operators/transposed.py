"""Operators that spread values over windows, as convolutions and pools gather them."""

from collections.abc import Sequence

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import show
from oxfuse.onnx.operators.conv_and_pool import Ints, is_same, weights_window
from oxfuse.onnx.operators.operands import same_type, sizes
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops import transposed
from oxfuse.ops.array import Array
from oxfuse.ops.convolution import spatial, spatial_axes, split_padding, tap_places
from oxfuse.ops.transposed import spread_size


@operator("ConvTranspose")
def conv_transpose(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    same_type(x, w, b)
    window, rank = weights_window(w, kernel_shape), len(spatial(x))
    if len(extra := output_padding or [0] * rank) != rank or len(output_shape or extra) not in (rank, x.ndim):
        raise InvalidAttribute(f"output_padding and output_shape need a size for each of {rank} axes")
    derived = is_same(auto_pad) or bool(output_shape)
    axes = spatial_axes(
        spatial(x), window, strides, None if derived or auto_pad == "VALID" else pads, dilations
    )
    natural = [spread_size(axis) + more for axis, more in zip(axes, extra)]
    if not derived:
        return transposed.conv_transpose(x, w, b, axes, natural, group)
    wanted = output_shape[-rank:] if output_shape else [axis.size * axis.stride for axis in axes]
    around = split_padding([have - want for have, want in zip(natural, wanted)], auto_pad == "SAME_UPPER")
    return transposed.conv_transpose(
        x, w, b, spatial_axes(spatial(x), window, strides, around, dilations), wanted, group
    )


@operator("Col2Im", since=18)
@ops.widened
def col2im(
    input: Array,
    image_shape: Array,
    block_shape: Array,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    if input.ndim != 3:
        raise ShapeRule(f"the columns need three axes, not the shape {show(input.shape)}")
    image, block = tuple(sizes(image_shape, "image_shape")), sizes(block_shape, "block_shape")
    places, inside = tap_places(spatial_axes(image, block, strides, pads, dilations))
    pixels, taps, (batch, depth, blocks) = dims.product(image), places.shape[-1], input.shape
    # One more pixel receives all that falls on the padding.
    targets = ops.reshape(ops.where(inside, places, pixels), (blocks, taps)).T
    updates = ops.permute_dims(ops.reshape(input, (batch, depth // taps, taps, blocks)), (2, 3, 0, 1))
    empty = ops.zeros((pixels + 1, *updates.shape[2:]), input.dtype)
    total = ops.window(ops.emit("scatter", empty, targets, updates, combine="add"), 0, 0, pixels)
    return ops.reshape(ops.moveaxis(total, 0, -1), (*updates.shape[2:], *image))


@operator("MaxUnpool", since=9)
def max_unpool(
    x: Array,
    i: Array,
    output_shape: Array | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    shape = [*x.shape[:2], *map(spread_size, spatial_axes(spatial(x), kernel_shape, strides, pads))]
    shape = shape if output_shape is None else sizes(output_shape, "output_shape")
    return ops.reshape(
        ops.emit("scatter", ops.zeros(dims.product(shape), x.dtype), i, x, combine="copy"), shape
    )
