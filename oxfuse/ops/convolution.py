"""Convolutions (rule 3) and pools (rule 5) of images of shape [batch, channels, *spatial].

The primitives are channels-last. Between two layers the transpositions cancel.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from oxfuse.errors import InvalidAttribute, ShapeRule, TypeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape, show
from oxfuse.graph.dtypes import FLOAT32, FLOATS, DType
from oxfuse.ops import reductions
from oxfuse.ops.array import Array
from oxfuse.ops.creation import iota
from oxfuse.ops.elementwise import clip, isnan
from oxfuse.ops.linalg import matmul
from oxfuse.ops.manipulation import repeat
from oxfuse.ops.promotion import asarray, astype, result_type, widened
from oxfuse.ops.recording import emit, recorder, require, specialize
from oxfuse.ops.shapes import moveaxis, permute_dims, reshape, take


@dataclass(frozen=True)
class SpatialAxis:
    """How a window moves along an axis of `size` elements, with padding before and after them."""

    size: Dim
    taps: Dim
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0
    ceil: bool = False
    """Whether a last window may hang over the end, if it starts before the padding there."""
    wide: bool = False
    """Whether the window may be wider than the padded axis. If by less than a stride, it has one output."""

    @property
    def extent(self) -> Dim:
        return (self.taps - 1) * self.dilation + 1

    @property
    def padded(self) -> Dim:
        return self.before + self.size + self.after

    @property
    def outputs(self) -> Dim:
        room = self.padded - self.extent
        down, up = room // self.stride, -(-room // self.stride)
        if self.ceil:
            return dims.minimum(up, (self.before + self.size - 1) // self.stride) + 1
        if self.wide:
            return dims.maximum(down + 1, dims.minimum(up + 1, dims.minimum(self.size, 1)))
        return down + 1

    def positions(self) -> Array:
        """What each tap of each output reads: [outputs, taps]."""
        starts = reshape(iota(self.outputs), (self.outputs, 1)) * self.stride - self.before
        return starts + iota(self.taps) * self.dilation


def spatial(x: Array) -> Shape:
    if x.ndim < 3:
        raise ShapeRule(f"an image needs a batch, channels and a spatial axis, not the shape {show(x.shape)}")
    return x.shape[2:]


def spatial_axes(
    sizes: Shape,
    window: Sequence[Dim],
    strides: Sequence[int] | None = None,
    pads: Sequence[Dim] | None = None,
    dilations: Sequence[int] | None = None,
    ceil: bool = False,
) -> list[SpatialAxis]:
    """`pads` lists what comes before each axis, and then what comes after each."""
    rank = len(sizes)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0, 0] * rank
    for name, values in {"the window": window, "strides": strides, "dilations": dilations}.items():
        if len(values) != rank or any(dims.at_most(value, 0) for value in values):
            raise InvalidAttribute(f"{name} must be {rank} positive numbers, not {show(values)}")
    if len(pads) != 2 * rank or any(dims.at_most(pad, -1) for pad in pads):
        raise InvalidAttribute(f"pads must be {2 * rank} numbers, none negative, not {show(pads)}")
    return [
        SpatialAxis(size, window[i], strides[i], dilations[i], pads[i], pads[rank + i], ceil)
        for i, size in enumerate(sizes)
    ]


def allow_wide(axes: Sequence[SpatialAxis]) -> list[SpatialAxis]:
    """Mark the axes of a pool on which the window may not fit. A convolution's must."""

    def fits(axis: SpatialAxis) -> bool:
        if axis.stride == 1 or dims.at_most(axis.extent, axis.before + 1 + axis.after):
            return True
        if not recorder().has_variants:
            return dims.at_most(axis.extent, axis.padded)
        return specialize([(axis.extent, axis.padded)], lambda: f"a window is wider than {axis.padded}")

    return [axis if fits(axis) else replace(axis, wide=True) for axis in axes]


def split_padding(totals: Sequence[Dim], upper: bool) -> list[Dim]:
    """Pads that share each total between the two ends. With `upper`, an odd element goes last."""
    totals = [dims.maximum(total, 0) for total in totals]
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return small + large if upper else large + small


def same_padding(axes: Sequence[SpatialAxis], upper: bool) -> list[Dim]:
    """The pads that leave `ceil(size / stride)` outputs."""
    totals = [(axis.size - 1) // axis.stride * axis.stride + axis.extent - axis.size for axis in axes]
    return split_padding(totals, upper)


def _require_outputs(axes: Sequence[SpatialAxis], fewest: int) -> None:
    extents, sizes = show(axis.extent for axis in axes), show(axis.size for axis in axes)
    for axis in axes:
        require(fewest, "is at most", axis.outputs, lambda: f"a window of {extents} does not fit in {sizes}")


def window_settings(axes: Sequence[SpatialAxis]) -> dict[str, Shape]:
    """The attributes of a primitive."""
    return {
        "sizes": tuple(axis.outputs for axis in axes),
        "starts": tuple(-axis.before for axis in axes),
        "strides": tuple(axis.stride for axis in axes),
        "dilations": tuple(axis.dilation for axis in axes),
    }


def check_weights(x: Array, w: Array, groups: int) -> None:
    if len(spatial(x)) != w.ndim - 2:
        raise ShapeRule(f"weights {show(w.shape)} must have as many axes as the image {show(x.shape)}")
    if groups < 1:
        raise InvalidAttribute(f"there cannot be {groups} groups")


def conv_axes(
    x: Array,
    w: Array,
    strides: Sequence[int] | None,
    pads: Sequence[Dim] | None,
    dilations: Sequence[int] | None,
    groups: int,
) -> list[SpatialAxis]:
    """How the weights move over the image, which they must fit."""
    check_weights(x, w, groups)
    require(
        x.shape[1],
        "equals",
        w.shape[1] * groups,
        lambda: f"weights {show(w.shape)} in {groups} groups do not fit the channels of {show(x.shape)}",
    )
    axes = spatial_axes(spatial(x), w.shape[2:], strides, pads, dilations)
    _require_outputs(axes, 1)
    return axes


def convolve_last(x: Array, w: Array, groups: int, **settings: Shape) -> Array:
    """The primitive, in its fastest form. `w` is [*window, input channels of a group, output channels]."""
    *window, depth, channels = w.shape
    pointwise = {*window, *settings["strides"]} == {1} and set(settings["starts"]) == {0}
    if pointwise and groups == 1 and settings["sizes"] == x.shape[1:-1]:
        return matmul(x, reshape(w, (depth, channels)))
    depthwise = depth == 1 and groups > 1 and x.shape[-1] == groups
    if depthwise and isinstance(channels, int) and channels > groups and channels % groups == 0:
        x, groups = repeat(x, channels // groups, axis=-1), channels
    return emit("convolve", x, w, groups=groups, **settings)


def with_bias(y: Array, bias: Array | None) -> Array:
    """Finish a convolution: add the bias, and move the channels from last to second."""
    if bias is not None:
        channels = y.shape[-1]
        for have, want in zip((bias.ndim, *bias.shape), (1, channels)):
            require(
                have, "equals", want, lambda: f"a bias {show(bias.shape)} does not fit {channels} channels"
            )
        y = y + bias
    return moveaxis(y, -1, 1)


@widened
def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    strides: Sequence[int] | None = None,
    pads: Sequence[Dim] | None = None,
    dilations: Sequence[int] | None = None,
    groups: int = 1,
) -> Array:
    """`w` is [output channels, input channels of a group, *window]. Integers wrap."""
    settings = window_settings(conv_axes(x, w, strides, pads, dilations, groups))
    weights = permute_dims(w, [*range(2, w.ndim), 1, 0])
    return with_bias(convolve_last(moveaxis(x, 1, -1), weights, groups, **settings), bias)


def _pool(op: str, x: Array, axes: Sequence[SpatialAxis], dtype: DType) -> Array:
    """It computes in `dtype`. The cast to that is also the copy that puts the channels last."""
    _require_outputs(axes, 0)
    window = tuple(axis.taps for axis in axes)
    image = astype(moveaxis(x, 1, -1), dtype)
    return moveaxis(emit(op, image, window=window, **window_settings(axes)), -1, 1)


def window_sum(x: Array, axes: Sequence[SpatialAxis]) -> Array:
    return _pool("window_sum", x, axes, x.dtype)


def window_max(x: Array, axes: Sequence[SpatialAxis]) -> Array:
    """Padding is never the maximum. Integers go through a float that holds them."""
    if x.dtype not in FLOATS and x.dtype.itemsize > 4:
        raise TypeRule(f"no float holds every {x.dtype}, so it cannot be pooled")
    wide = FLOAT32 if x.dtype.itemsize < 4 else result_type(x, FLOAT32)
    return astype(_pool("window_max", x, axes, wide), x.dtype)


@widened
def window_mean(
    x: Array, axes: Sequence[SpatialAxis], count_padding: bool, count_wide: bool = False
) -> Array:
    """Taps beyond the padding do not count. On a dilated axis, ONNX's node tests make them padding too.

    So does `count_wide` for a window that is wider than the padded axis.
    """
    count = asarray(1)
    for i, axis in enumerate(axes):
        low, high = (-axis.before, axis.size + axis.after) if count_padding else (0, axis.size)
        overhangs = axis.ceil and not (count_padding and axis.dilation > 1)
        if not overhangs and (count_padding or axis.before == axis.after == 0):
            cut = axis.wide and not (count_padding and count_wide)
            count = count * (dims.minimum(axis.taps, -(-axis.padded // axis.dilation)) if cut else axis.taps)
        else:
            at = axis.positions()
            inside = reductions.sum((at >= low) & (at < high), -1)
            count = count * reshape(inside, (axis.outputs, *[1] * (len(axes) - i - 1)))
    return window_sum(x, axes) / astype(count, x.dtype)


def flat_image(x: Array) -> Array:
    return reshape(x, (*x.shape[:2], dims.product(spatial(x))))


def tap_positions(axes: Sequence[SpatialAxis]) -> Iterator[Array]:
    """For each axis, its positions in a shape that broadcasts to [*outputs, *window]."""
    for i, axis in enumerate(axes):
        shape: list[Dim] = [1, 1] * len(axes)
        shape[i], shape[len(axes) + i] = axis.outputs, axis.taps
        yield reshape(axis.positions(), shape)


def tap_places(axes: Sequence[SpatialAxis]) -> tuple[Array, Array]:
    """The nearest place in a flat image to each tap, and whether the tap is there: [*outputs, taps]."""
    place, inside = asarray(0), asarray(True)
    for axis, at in zip(axes, tap_positions(axes)):
        place = place * axis.size + clip(at, 0, axis.size - 1)
        inside = inside & (at >= 0) & (at < axis.size)
    shape = (*(axis.outputs for axis in axes), dims.product(axis.taps for axis in axes))
    return reshape(place, shape), reshape(inside, shape)


def window_argmax(x: Array, axes: Sequence[SpatialAxis]) -> Array:
    """The place in the flat image of each window's first maximum, or of its first NaN."""
    places, inside = tap_places(axes)
    taps, top = take(flat_image(x), places, axis=2), window_max(x, axes)
    first = reductions.argmax(astype(inside & ((taps == top[..., None]) | isnan(taps)), "uint8"), -1)
    rows = reshape(iota(dims.product(places.shape[:-1])), places.shape[:-1])
    return take(places, rows * places.shape[-1] + first)
