"""Operators that move the pixels of an image between its patches and its channels."""

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dims import Shape
from oxfuse.ops import convolution
from oxfuse.ops.array import Array
from oxfuse.torch.aten.images import Ints, batched
from oxfuse.torch.aten.table import rule


def _places(sizes: Shape, window: Ints, dilation: Ints, padding: Ints, stride: Ints) -> list[Array]:
    """Those of `tap_places`, as [taps, patches]."""
    axes = convolution.spatial_axes(sizes, window, stride, [*padding] * 2, dilation)
    return [ops.merge_axes(each, 0, 2).mT for each in convolution.tap_places(axes)]


@rule("im2col", native=True)
def im2col(x: Array, window: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Array:
    places, inside = _places(x.shape[-2:], window, dilation, padding, stride)
    return ops.where(inside, ops.take(convolution.flat_image(batched(x, 2)), places, axis=2), False)


@rule("col2im")
def col2im(columns: Array, sizes: Shape, window: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Array:
    """A pixel's terms are added in the order of their taps."""
    places, inside = _places(sizes, window, dilation, padding, stride)
    count = dims.product(columns.shape[:-2]) * (columns.shape[-2] // places.shape[0])
    terms = ops.where(inside, ops.reshape(columns, (count, *places.shape)), False)
    return ops.scatter(ops.zeros((count, dims.product(sizes)), terms.dtype), places, terms, 1, combine="add")


@rule("pixel_shuffle", native=True)
def pixel_shuffle(x: Array, factor: int) -> Array:
    *batch, channels, height, width = x.shape
    parts = ops.reshape(x, (*batch, channels // (factor * factor), factor, factor, height, width))
    return ops.moveaxis(parts, (-4, -3), (-3, -1))


@rule("pixel_unshuffle", native=True)
def pixel_unshuffle(x: Array, factor: int) -> Array:
    *others, height, width = x.shape
    parts = ops.reshape(x, (*others, height // factor, factor, width // factor, factor))
    return ops.moveaxis(parts, (-3, -1), (-4, -3))


@rule("channel_shuffle", "native_channel_shuffle", native=True)
def channel_shuffle(x: Array, groups: int) -> Array:
    return ops.swapaxes(ops.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])), 1, 2)
