"""Operators that sort, and those whose results have a size that the data decide."""

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph.dims import show
from oxfuse.graph.dtypes import FLOAT32, INT64
from oxfuse.onnx.operators.operands import sizes
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axis


@operator("TopK")
def top_k(x: Array, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Array]:
    ops.require(k.size, "equals", 1, lambda: f"k must be one number, not of shape {show(k.shape)}")
    (count,) = sizes(ops.reshape(k, 1), "k")
    indices = ops.first_in_order(x, count, axis, descending=bool(largest))
    return [ops.take_along_axis(x, indices, axis), indices]


@operator("NonZero", since=9)
def non_zero(x: Array) -> Array:
    # As in ONNX Runtime, a scalar counts as a vector.
    return ops.stack(ops.nonzero(x if x.ndim else x[None]))


@operator("Compress", since=9)
def compress(input: Array, condition: Array, *, axis: int | None = None) -> Array:
    if condition.ndim != 1:
        raise ShapeRule(f"the condition must be a vector, not of shape {show(condition.shape)}")
    size = input.size if axis is None else input.shape[normal_axis(axis, input.ndim)]
    return ops.take(input, ops.flat_nonzero(condition[:size]), axis=axis)


@operator("Unique", since=11)
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> list[Array]:
    if axis is None:
        x, axis = ops.reshape(x, x.size), 0
    values, firsts, inverse, counts = ops.unique_slices(x, axis)
    if sorted:
        return [values, firsts, inverse, counts]
    order = ops.argsort(firsts)
    places = ops.scatter(order, order, ops.iota(order.size))
    return [ops.take(values, order, axis=axis), firsts[order], places[inverse], counts[order]]


@operator("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Array,
    scores: Array,
    max_output_boxes_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    if center_point_box not in (0, 1):
        raise InvalidAttribute(f"center_point_box is 0 or 1, not {center_point_box}")
    boxes, scores = ops.astype(boxes, FLOAT32), ops.astype(scores, FLOAT32)
    first, second = ops.split_sizes(boxes, [2, 2], -1)
    if center_point_box:
        corners = ops.concat([first - second / 2, first + second / 2], axis=-1)
    else:
        corners = ops.concat([ops.minimum(first, second), ops.maximum(first, second)], axis=-1)
    eligible = (
        ops.ones(scores.shape, bool) if score_threshold is None else scores > ops.reshape(score_threshold, ())
    )
    overlap, most = (
        ops.reshape(ops.astype(0 if given is None else given, dtype), ())
        for given, dtype in ((iou_threshold, FLOAT32), (max_output_boxes_per_class, INT64))
    )
    return ops.emit("suppress", corners, scores, eligible, overlap, most, symbols=(ops.fresh_symbol(),))
