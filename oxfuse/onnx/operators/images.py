"""Padding, cropping and moving pixels between space and channels."""

from collections.abc import Mapping, Sequence

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph.dims import Dim, show
from oxfuse.graph.dtypes import INT64, OBJECT
from oxfuse.onnx.operators.operands import fixed_ints, fixed_size, same_type, sizes
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axes


def _crop(x: Array, widths: Mapping[int, Sequence[Dim]]) -> Array:
    for axis, (front, back) in widths.items():
        ops.require(front + back, "is at most", x.shape[axis], lambda: "the pads remove more than there is")
        x = ops.window(x, axis, front, x.shape[axis] - front - back)
    return x


def _pad_or_crop(x: Array, axes: Sequence[int], widths: Array, mode: str, fill: Array | None) -> Array:
    """`widths` has what comes before each axis, then what comes after. Negative ones crop."""
    count = 2 * len(axes)
    ops.require(
        widths.size, "equals", count, lambda: f"{len(axes)} axes need {count} pads, not {widths.size}"
    )
    widths = ops.reshape(widths, count)
    if not axes:
        return x
    amounts = [sizes(ops.maximum(each, 0), "pads", count=count) for each in (widths, -widths)]
    more, fewer = ({axis: each[i :: len(axes)] for i, axis in enumerate(axes)} for each in amounts)
    added = [more.get(axis, [0, 0]) for axis in range(x.ndim)]
    if mode != "constant":
        return ops.pad(_crop(x, fewer), added, mode)
    if fill is None:
        fill = ops.asarray("" if x.dtype == OBJECT else 0, x.dtype)
    # A crop may pass the far end and go on into the padding there.
    return _crop(ops.pad(x, added, constant_values=fill), fewer)


@operator("Pad", since=11)
def pad(
    data: Array,
    pads: Array,
    constant_value: Array | None = None,
    axes: Array | None = None,
    *,
    mode: str = "constant",
) -> Array:
    same_type(data, constant_value)
    along = normal_axes(None if axes is None else fixed_ints(axes, "axes"), data.ndim)
    fill = None
    if constant_value is not None and fixed_size(constant_value.size, "the size of constant_value"):
        fill = ops.reshape(constant_value, ())
    return _pad_or_crop(data, along, pads, mode, fill)


@operator("Pad", since=2)
def pad_by_attributes(data: Array, pads: Array, *, mode: str = "constant", value: float = 0.0) -> Array:
    return pad(data, pads, ops.astype(ops.asarray(value), data.dtype), mode=mode)


@operator("CenterCropPad", since=18)
def center_crop_pad(input_data: Array, shape: Array, *, axes: Sequence[int] | None = None) -> Array:
    along = normal_axes(axes, input_data.ndim)
    growth = ops.astype(shape, INT64) - ops.asarray([input_data.shape[axis] for axis in along])
    before = ops.truncating_divide(growth, 2)
    return _pad_or_crop(input_data, along, ops.concat([before, growth - before]), "constant", None)


def _block_order(x: Array, blocksize: int, mode: str) -> list[int]:
    """Where batch, channel, row, row in a block, column and column in a block lie in the deep image."""
    if x.ndim != 4:
        raise ShapeRule(f"the image needs four axes, not the shape {show(x.shape)}")
    if blocksize < 1 or mode not in ("DCR", "CRD"):
        raise InvalidAttribute(f"needs a positive blocksize and DCR or CRD, not {blocksize} and {mode!r}")
    return [0, 3, 4, 1, 5, 2] if mode == "DCR" else [0, 1, 4, 2, 5, 3]


@operator("DepthToSpace")
def depth_to_space(input: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    order = _block_order(input, blocksize, mode)
    batch, depth, height, width = input.shape
    channels = depth // blocksize**2
    parts = (blocksize, blocksize, channels) if mode == "DCR" else (channels, blocksize, blocksize)
    blocks = ops.permute_dims(ops.reshape(input, (batch, *parts, height, width)), order)
    return ops.reshape(blocks, (batch, channels, height * blocksize, width * blocksize))


@operator("SpaceToDepth")
def space_to_depth(input: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    order = _block_order(input, blocksize, mode)
    batch, channels = input.shape[:2]
    height, width = (size // blocksize for size in input.shape[2:])
    blocks = ops.reshape(input, (batch, channels, height, blocksize, width, blocksize))
    return ops.reshape(ops.moveaxis(blocks, range(6), order), (batch, channels * blocksize**2, height, width))
