"""Gradients of matrix products, Fourier transforms, convolutions and pools."""

from collections.abc import Sequence
from typing import Any, cast

from oxfuse import ops
from oxfuse.frontend.gradients.reductions import attains
from oxfuse.frontend.gradients.rules import rule
from oxfuse.graph import dims
from oxfuse.graph.dims import Shape
from oxfuse.ops import convolution, fourier, transposed
from oxfuse.ops.array import Array
from oxfuse.ops.convolution import SpatialAxis


@rule("matmul")
def _matmul(i: int, g: Array, y: Array, a: Array, b: Array) -> Array:
    if i == 0:
        return g @ b.mT
    if b.ndim == 2:
        # One product over every row of the batch, in place of a matrix for each item and their sum.
        a, g = (ops.merge_axes(x, 0, x.ndim - 1) for x in (a, g))
    return a.mT @ g


@rule("fourier")
def _fourier(i: int, g: Array, y: Array, x: Array, *, sign: int) -> Array:
    *_, length, parts = x.shape
    return fourier.transform(fourier.with_length(g, length), length, -sign, int(parts))


def _spatial_axes(
    x: Array, window: Shape, sizes: Shape, starts: Shape, strides: Shape, dilations: Shape
) -> list[SpatialAxis]:
    """How the window of a primitive moves over the channels-last image."""
    axes = []
    for size, taps, outputs, start, stride, dilation in zip(
        x.shape[1:], window, sizes, starts, strides, dilations
    ):
        after = start + (outputs - 1) * stride + (taps - 1) * dilation + 1 - size
        axes.append(SpatialAxis(size, taps, cast("int", stride), cast("int", dilation), -start, after))
    return axes


def _convolve(
    x: Array, w: Array, groups: int, sizes: Shape, axes: Sequence[SpatialAxis], swap: bool
) -> Array:
    """The primitive. With `swap`, outputs lie a dilation apart and taps a stride apart."""
    steps = tuple(axis.stride for axis in axes), tuple(axis.dilation for axis in axes)
    strides, dilations = steps[::-1] if swap else steps
    starts = tuple(-axis.before for axis in axes)
    return ops.emit(
        "convolve", x, w, groups=groups, sizes=sizes, starts=starts, strides=strides, dilations=dilations
    )


def _for_weights(x: Array, g: Array, axes: Sequence[SpatialAxis], groups: int) -> Array:
    """The image convolved with the gradient as its window, where batch and channels have changed places."""
    batch, *sizes, channels = x.shape
    grouped = ops.swapaxes(ops.reshape(x, (batch, *sizes, groups, channels // groups)), 0, -1)
    image = ops.merge_axes(grouped, len(sizes) + 1, 2)
    window = tuple(axis.taps for axis in axes)
    return ops.moveaxis(_convolve(image, ops.moveaxis(g, 0, -2), groups, window, axes, swap=True), 0, -2)


@rule("convolve")
def _convolution(i: int, g: Array, y: Array, x: Array, w: Array, *, groups: int, **settings: Shape) -> Array:
    if i:
        return _for_weights(x, g, _spatial_axes(x, w.shape[:-2], **settings), groups)
    axes = [
        SpatialAxis(outputs, axis.taps, axis.stride, axis.dilation, axis.before)
        for outputs, axis in zip(g.shape[1:], _spatial_axes(x, w.shape[:-2], **settings))
    ]
    weights = ops.moveaxis(w, (-1, -2), (0, 1))
    return ops.moveaxis(
        transposed.conv_transpose(ops.moveaxis(g, -1, 1), weights, None, axes, x.shape[1:-1], groups), 1, -1
    )


@rule("convolve_transposed")
def _transposed(
    i: int, g: Array, y: Array, x: Array, w: Array, *, groups: int, sizes: Shape, starts: Shape, **steps: Any
) -> Array:
    axes = list(map(SpatialAxis, x.shape[1:-1], w.shape, steps["strides"], steps["dilations"], starts))
    if i:
        return _exchange_channels(_for_weights(g, x, axes, groups), groups)
    return _convolve(g, _exchange_channels(w, groups), groups, x.shape[1:-1], axes, swap=False)


def _exchange_channels(w: Array, groups: int) -> Array:
    """In each group of the weights, the input and output channels change places."""
    *window, depth, channels = w.shape
    grouped = ops.swapaxes(ops.reshape(w, (*window, depth, groups, channels // groups)), -1, -3)
    return ops.merge_axes(grouped, len(window) + 1, 2)


def _by_pixel(x: Array) -> Array:
    """[pixels, 1, batch * channels], so that each pixel is one long row, with an axis for the taps."""
    return ops.reshape(ops.moveaxis(x, 0, -2), (dims.product(x.shape[1:-1]), 1, x.shape[0] * x.shape[-1]))


def _taps(x: Array, **settings: Shape) -> tuple[Array, Array]:
    """The pixel of each tap of each output, and whether the tap is inside the image."""
    places, inside = (
        ops.merge_axes(a, 0, a.ndim - 1) for a in convolution.tap_places(_spatial_axes(x, **settings))
    )
    return places, inside[..., None]


def _scatter_taps(x: Array, places: Array, updates: Array) -> Array:
    pixels = ops.scatter(ops.zeros_like(_by_pixel(x)[:, 0]), places, updates, combine="add")
    return ops.moveaxis(ops.reshape(pixels, (*x.shape[1:-1], x.shape[0], x.shape[-1])), -2, 0)


@rule("window_sum")
def _window_sum(i: int, g: Array, y: Array, x: Array, **settings: Shape) -> Array:
    places, inside = _taps(x, **settings)
    return _scatter_taps(x, places, ops.where(inside, _by_pixel(g), 0))


@rule("window_max")
def _window_max(i: int, g: Array, y: Array, x: Array, **settings: Shape) -> Array:
    """The first tap that has the maximum takes all."""
    places, inside = _taps(x, **settings)
    count = places.shape[1]
    tied = inside & attains(ops.take(_by_pixel(x)[:, 0], places, axis=0), _by_pixel(y))
    ranks = ops.where(inside, ops.astype(count - ops.iota(count), g.dtype)[:, None], -1)
    # A pool runs along the long rows, where a reduction would run along the few taps.
    first = convolution.window_max(ops.where(tied, ranks, 0).mT, [SpatialAxis(count, count)]).mT
    return _scatter_taps(x, places, ops.where(ranks == first, _by_pixel(g), 0))
