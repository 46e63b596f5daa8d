"""Pooling over regions of interest.

Samples have the axes [region, sample's column, sample's row, row, column].
"""

from collections.abc import Sequence
from functools import reduce

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph.dims import Dim, show
from oxfuse.graph.dtypes import INT64
from oxfuse.onnx.operators.interpolation import Kernel, linear, pixels, sum_corners, weighted_corners
from oxfuse.onnx.operators.operands import chosen, same_type
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array


def _columns(x: Array, rois: Array, count: int, bins: Sequence[int]) -> list[Array]:
    same_type(x, rois)
    if (x.ndim, rois.ndim) != (4, 2):
        raise ShapeRule(
            f"an image has four axes and regions have two, not {show(x.shape)} and {show(rois.shape)}"
        )
    if len(bins) != 2 or min(bins) < 1:
        raise InvalidAttribute(f"the pooled height and width must be positive, not {show(bins)}")
    ops.require(rois.shape[1], "equals", count, lambda: f"a region has {count} numbers, not {rois.shape[1]}")
    return [rois[:, i, None, None, None, None] for i in range(count)]


def _counting(size: Dim, axis: int, like: Array) -> Array:
    return ops.astype(ops.reshape(ops.iota(size), (size, *[1] * (4 - axis))), like.dtype)


def _most(counts: Array) -> Dim:
    return ops.measure(ops.maximum(ops.max(ops.astype(counts, INT64)), 1))


@operator("RoiAlign", since=10)
@ops.widened
def roi_align(
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Array:
    transformation = coordinate_transformation_mode or ("half_pixel" if opset >= 16 else "output_half_pixel")
    shift = chosen(
        {"half_pixel": 0.5, "output_half_pixel": 0.0}, transformation, "coordinate_transformation_mode"
    )
    bins, averages = (output_height, output_width), chosen({"avg": True, "max": False}, mode, "mode")
    corners = [each * spatial_scale - shift for each in _columns(x, rois, 4, bins)]
    images = ops.reshape(ops.take(ops.iota(x.shape[0]), batch_indices), corners[0].shape)
    channels_last = ops.moveaxis(x, 1, -1)

    def pooled(images: Array, left: Array, top: Array, right: Array, bottom: Array) -> Array:
        spans = [(a, b - a if shift else ops.maximum(b - a, 1)) for a, b in [(top, bottom), (left, right)]]
        return _aligned(ops.moveaxis(channels_last, -1, 1), images, spans, bins, sampling_ratio, averages)

    if sampling_ratio > 0:
        return ops.moveaxis(pooled(images, *corners), -1, 1)
    # One region at a time, or each would cost as much as the largest.
    _, (y,) = ops.scan(
        lambda _, region: ([], [pooled(*(each[None] for each in region))[0]]), [], [images, *corners]
    )
    return ops.moveaxis(y, -1, 1)


def _aligned(
    x: Array,
    images: Array,
    spans: Sequence[tuple[Array, Array]],
    bins: Sequence[int],
    ratio: int,
    averages: bool,
) -> Array:
    """[region, row, column, channel], from the regions' starts and lengths along each axis."""
    axes, counts, inside = [], [], ops.asarray(True)
    for i, (start, length) in enumerate(spans):
        step, size = length / bins[i], x.shape[2 + i]
        count = ops.full_like(step, ratio) if ratio > 0 else ops.maximum(ops.ceil(step), 0)
        sample = _counting(ratio if ratio > 0 else _most(count), 2 - i, x)
        at = start + _counting(bins[i], 3 + i, x) * step + (sample + 0.5) * step / count
        inside = inside & (sample < count) & (at >= -1) & (at <= size)
        counts.append(count[:, 0])
        axes.append(Kernel(1, linear).taps(ops.clip(at, 0, size - 1)))
    if averages:
        total = ops.sum(ops.sum(sum_corners(x, images, axes, inside), 1), 1)
        return total / ops.maximum(counts[0] * counts[1], 1)
    samples = ops.where(inside[..., None], reduce(ops.maximum, weighted_corners(x, images, axes)), 0)
    return ops.max(samples, (1, 2))


@operator("MaxRoiPool")
@ops.widened
def max_roi_pool(x: Array, rois: Array, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Array:
    image, *corners = _columns(x, rois, 5, pooled_shape)
    scaled = [corner * spatial_scale for corner in corners]
    left, top, right, bottom = (ops.copysign(ops.floor(abs(each) + 0.5), each) for each in scaled)
    firsts, stops = [], []
    for i, (start, end) in enumerate([(top, bottom), (left, right)]):
        step, index = ops.maximum(end - start + 1, 1) / pooled_shape[i], _counting(pooled_shape[i], 3 + i, x)
        edges = ops.floor(index * step), ops.ceil((index + 1) * step)
        first, stop = (ops.clip(edge + start, 0, x.shape[2 + i])[:, 0, 0] for edge in edges)
        firsts.append(first)
        stops.append(stop)
    images = ops.take(ops.iota(x.shape[0]), ops.astype(image[:, 0, 0], INT64))
    height, width = (
        ops.maximum(ops.max(ops.astype(stop - first, INT64)), 1) for first, stop in zip(firsts, stops)
    )
    channels_last = ops.moveaxis(x, 1, -1)

    def with_sample(largest: Sequence[Array], offsets: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        """Every bin takes as many samples as the largest. A smaller one repeats its last."""
        places = [
            ops.minimum(first + offset, stop - 1) for first, stop, offset in zip(firsts, stops, offsets)
        ]
        values, _ = pixels(ops.moveaxis(channels_last, -1, 1), images, places)
        return [ops.maximum(largest[0], values)], []

    samples = ops.iota(ops.measure(height * width))
    lowest = ops.full((rois.shape[0], *pooled_shape, x.shape[1]), -float("inf"), x.dtype)
    (y,), _ = ops.scan(
        with_sample, [lowest], [ops.astype(each, x.dtype) for each in (samples // width, samples % width)]
    )
    used = (firsts[0] < stops[0]) & (firsts[1] < stops[1])
    return ops.moveaxis(ops.where(used[..., None], y, 0), -1, 1)
