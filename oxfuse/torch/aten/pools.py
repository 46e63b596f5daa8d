"""Pools, with their gradients. An index is the place in a flat image of a window's first maximum or NaN."""

from collections.abc import Sequence

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import INT64
from oxfuse.ops import convolution
from oxfuse.ops.array import Array
from oxfuse.ops.convolution import SpatialAxis, flat_image
from oxfuse.torch.aten.embeddings import never_negative
from oxfuse.torch.aten.images import Ints, batched, for_each_axis, pulled_back, ranked


def _axes(
    x: Array, window: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: bool
) -> list[SpatialAxis]:
    window, stride, padding, dilation = (
        for_each_axis(each, x.ndim - 2) for each in (window, stride or window, padding, dilation)
    )
    return convolution.spatial_axes(x.shape[2:], window, stride, padding * 2, dilation, ceil)


@ranked("max_pool{}d_with_indices")
def max_pool(
    rank: int, x: Array, window: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: bool
) -> list[Array]:
    x = batched(x, rank)
    axes = _axes(x, window, stride, padding, dilation, ceil)
    if x.dtype == INT64:  # The primitive pools floats, and none holds these.
        places, inside = (ops.merge_axes(each, 0, rank) for each in convolution.tap_places(axes))
        first = ops.take_along_axis(places, ops.argmax(ops.astype(inside, "uint8"), -1, keepdims=True))
        return _largest(x, ops.where(inside, places, first)[None, None])
    return [convolution.window_max(x, axes), convolution.window_argmax(x, axes)]


def _spread(rank: int, values: Array, indices: Array, sizes: Shape, combine: str) -> Array:
    """Images that are zero, but for the values at their indices."""
    values, indices = (flat_image(batched(each, rank)) for each in (values, indices))
    zeros = ops.zeros((*values.shape[:2], count := dims.product(sizes)), values.dtype)
    return ops.scatter_along_axis(zeros, never_negative(indices, count), values, combine=combine)


@ranked("adaptive_max_pool{}d_backward")
def to_the_maxima(rank: int, g: Array, x: Array, indices: Array) -> Array:
    return ops.reshape(_spread(rank, g, indices, x.shape[-rank:], "add"), x.shape)


@ranked("max_pool{}d_with_indices_backward")
def max_pool_backward(
    rank: int,
    g: Array,
    x: Array,
    window: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil: bool,
    indices: Array,
) -> Array:
    return to_the_maxima(rank, g, x, indices)


@ranked("max_unpool{}d")
def max_unpool(
    rank: int, x: Array, indices: Array, sizes: Shape, stride: Ints = (), padding: Ints = ()
) -> Array:
    """Of several values for one place, the last stays."""
    return _spread(rank, x, indices, sizes, "copy")


@ranked("avg_pool{}d")
def avg_pool(
    rank: int,
    x: Array,
    window: Ints,
    stride: Ints,
    padding: Ints,
    ceil: bool,
    count_padding: bool,
    divisor: int | None,
) -> Array:
    x = batched(x, rank)
    axes = _axes(x, window, stride, padding, [1], ceil)
    if divisor is None:
        return convolution.window_mean(x, axes, count_padding)
    return convolution.window_sum(x, axes) / divisor


@ranked("avg_pool{}d_backward")
def avg_pool_backward(
    rank: int,
    g: Array,
    x: Array,
    window: Ints,
    stride: Ints,
    padding: Ints,
    ceil: bool,
    count_padding: bool,
    divisor: int | None,
) -> Array:
    return pulled_back(
        g, lambda x: avg_pool(rank, x, window, stride, padding, ceil, count_padding, divisor), x
    )


def _even_axes(x: Array, sizes: Shape) -> list[SpatialAxis] | None:
    """The windows of an adaptive pool, if they are all alike."""
    pairs = [(int(size), int(count)) for size, count in zip(x.shape[2:], sizes)]
    if any(count == 0 or size % count for size, count in pairs):
        return None
    return [SpatialAxis(size, size // count, size // count) for size, count in pairs]


def _adaptive_places(x: Array, sizes: Shape) -> tuple[Array, Array]:
    """Each window's places in the flat image, as [*outputs, taps], and which of the taps it has."""
    place, used, rank = ops.asarray(0), ops.asarray(True), len(sizes)
    for axis, (size, count) in enumerate(zip(map(int, x.shape[2:]), map(int, sizes))):
        taps = max((-(-(i + 1) * size // count) - i * size // count for i in range(count)), default=1)
        shape = [1] * 2 * rank
        shape[axis], shape[rank + axis] = count, taps
        output = ops.positions_along(tuple(shape), axis)
        at = output * size // count + ops.positions_along(tuple(shape), rank + axis)
        inside = at * count < (output + 1) * size
        place, used = place * size + ops.where(inside, at, output * size // count), used & inside
    return ops.merge_axes(place, rank, rank), ops.merge_axes(used, rank, rank)


@ranked("_adaptive_avg_pool{}d")
def adaptive_avg_pool(rank: int, x: Array, sizes: Shape) -> Array:
    x = batched(x, rank)
    if axes := _even_axes(x, sizes):
        return convolution.window_mean(x, axes, True)
    places, used = _adaptive_places(x, sizes)
    indices = ops.moveaxis(ops.where(used, places, -1), -1, 0)
    total = ops.weighted_take(
        flat_image(x), indices, ops.ones(indices.shape, x.dtype), axis=2, from_left=True
    )
    return (total + 0) / ops.astype(ops.sum(used, -1), x.dtype)


@ranked("_adaptive_avg_pool{}d_backward")
def adaptive_avg_pool_backward(rank: int, g: Array, x: Array) -> Array:
    return pulled_back(g, lambda x: adaptive_avg_pool(rank, x, g.shape[-rank:]), x)


def _largest(x: Array, places: Array) -> list[Array]:
    """Of each window, given its places as [batch, channels, outputs, taps]. The first two may be 1."""
    flat = ops.take_along_axis(flat_image(x), ops.merge_axes(places, 2, 2), 2)
    taps = ops.reshape(flat, (*x.shape[:2], *places.shape[2:]))
    return [ops.max(taps, -1), ops.take_along_axis(places, ops.argmax(taps, -1, keepdims=True), -1)]


@ranked("adaptive_max_pool{}d")
def adaptive_max_pool(rank: int, x: Array, sizes: Shape) -> list[Array]:
    x = batched(x, rank)
    if axes := _even_axes(x, sizes):
        return [convolution.window_max(x, axes), convolution.window_argmax(x, axes)]
    return _largest(x, ops.merge_axes(_adaptive_places(x, sizes)[0], 0, rank)[None, None])


@ranked("fractional_max_pool{}d")
def fractional_max_pool(
    rank: int, x: Array, window: Ints, sizes: Sequence[int], samples: Array
) -> list[Array]:
    x, place = batched(x, rank), ops.asarray(0)
    shape = (*x.shape[:2], *sizes, *for_each_axis(window, rank))
    samples = ops.window(samples, 0, 0, shape[0])
    for axis, size in enumerate(x.shape[2:]):
        count, room = sizes[axis], size - shape[2 + rank + axis]
        # With two axes, the samples list the last one first.
        u = ops.reshape(samples[..., 1 - axis if rank == 2 else axis], (*shape[:2], *[1] * 2 * rank))
        step, output = ops.asarray(room, u.dtype) / max(count - 1, 1), ops.positions_along(shape, 2 + axis)
        start = ops.astype((ops.astype(output, u.dtype) + u) * step, "int64") - ops.astype(u * step, "int64")
        start = ops.where(output == count - 1, room, start)
        place = place * size + start + ops.positions_along(shape, 2 + rank + axis)
    return _largest(x, ops.merge_axes(ops.merge_axes(place, 2, rank), 3, rank))


@ranked("fractional_max_pool{}d_backward")
def fractional_max_pool_backward(
    rank: int, g: Array, x: Array, window: Ints, sizes: Ints, indices: Array
) -> Array:
    return to_the_maxima(rank, g, x, indices)
