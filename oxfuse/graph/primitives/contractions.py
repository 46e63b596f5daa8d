"""Matrix products, weighted gathers, attention, convolutions and pools. The last two are channels-last."""

from functools import partial

from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Shape, show
from oxfuse.graph.dtypes import FLOAT32, INT8, INT32, INT64, NUMBERS, UINT8, WIDE_FLOATS
from oxfuse.graph.model import Value
from oxfuse.graph.primitives.registry import (
    Kind,
    Require,
    Type,
    broadcast_shapes,
    check_axes,
    check_sizes,
    primitive,
    shared_dtype,
    with_size,
)

# Of a window's taps, and of each of its settings. Positions and tables of taps then fit in 64 bits.
_MAX_REACH = 2**31


@primitive(Kind.PRODUCT, "matmul")
def _matmul(require: Require, a: Value, b: Value) -> list[Type]:
    return [(shared_dtype([a, b], NUMBERS), _product_shape(require, a, b))]


@primitive(Kind.PRODUCT, "matmul_bytes")
def _matmul_bytes(require: Require, a: Value, b: Value) -> list[Type]:
    shared_dtype([a], {UINT8})
    shared_dtype([b], {INT8})
    shape = _product_shape(require, a, b)
    require(a.shape[-1] % 4, "equals", 0, lambda: f"the rows of {show(a.shape)} are not whole fours")
    return [(INT32, shape)]


@primitive(Kind.OTHER, "weighted_take")
def _weighted_take(
    require: Require, x: Value, indices: Value, weights: Value, *, axis: int, from_left: bool
) -> list[Type]:
    def problem() -> str:
        return f"indices {show(indices.shape)} and weights {show(weights.shape)} must list the same taps"

    shared_dtype([indices], {INT64})
    check_axes(x, [axis])
    if not indices.shape or (from_left and not (isinstance(indices.shape[0], int) and indices.shape[0])):
        raise ShapeRule(
            f"indices {show(indices.shape)} need a first axis of taps, fixed if they go from the left"
        )
    for have, want in zip((len(weights.shape), *weights.shape), (len(indices.shape), *indices.shape)):
        require(have, "equals", want, problem)
    picks = indices.shape[1:]
    require(
        dims.minimum(dims.product(picks), 1),
        "is at most",
        x.shape[axis],
        lambda: "cannot sample an empty axis",
    )
    dtype = (
        shared_dtype([weights], {FLOAT32}) if x.dtype == UINT8 else shared_dtype([x, weights], WIDE_FLOATS)
    )
    return [(dtype, with_size(x.shape, axis, *picks))]


@primitive(Kind.PRODUCT, "attend")
def _attend(
    require: Require,
    q: Value,
    k: Value,
    v: Value,
    starts: Value,
    ends: Value,
    key_scale: Value,
    *,
    additive: bool,
) -> list[Type]:
    dtype = shared_dtype([q, k, v, key_scale], {FLOAT32})
    shared_dtype([starts, ends], {INT64})
    scores = _product_shape(require, q, Value(dtype, (*k.shape[:-2], *k.shape[-2:][::-1])))
    shape = _product_shape(require, Value(dtype, scores), v)
    for given, wanted in (starts, (*shape[:-1], 1)), (ends, (*shape[:-1], 1)), (key_scale, ()):
        problem = f"the ranges and the scale of attention cannot have the shape {show(given.shape)}"
        require(len(given.shape), "is at most", len(wanted), partial(str, problem))
        for have, want in zip(given.shape[::-1], wanted[::-1]):
            require(have, "stretches to", want, partial(str, problem))
    return [(dtype, shape)]


def _product_shape(require: Require, a: Value, b: Value) -> Shape:
    if min(len(a.shape), len(b.shape)) < 2:
        raise ShapeRule(f"operands need at least two axes: {show(a.shape)} x {show(b.shape)}")
    require(
        a.shape[-1],
        "equals",
        b.shape[-2],
        lambda: f"inner dimensions differ: {show(a.shape)} x {show(b.shape)}",
    )
    return (*broadcast_shapes(require, a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


def _slid(require: Require, x: Value, window: Shape, sizes: Shape, *settings: Shape) -> Shape:
    if not sizes or any(len(each) != len(x.shape) - 2 for each in (window, sizes, *settings)):
        raise InvalidAttribute(f"a window over {show(x.shape)} needs each setting once for each spatial axis")
    for reach in (dims.product(check_sizes(require, window)), *(n for each in settings for n in each)):
        require(
            dims.maximum(reach, -reach),
            "is at most",
            _MAX_REACH,
            lambda: f"the size, padding, strides and dilations of a window are at most {_MAX_REACH}",
        )
    return (x.shape[0], *check_sizes(require, sizes))


@primitive(Kind.PRODUCT, "convolve", "convolve_transposed")
def _convolve(
    require: Require,
    x: Value,
    w: Value,
    *,
    groups: int,
    sizes: Shape,
    starts: Shape,
    strides: Shape,
    dilations: Shape,
) -> list[Type]:
    def problem() -> str:
        weights = f"{w.shape[-2]} input and {w.shape[-1]} output channels in {groups} groups"
        return f"weights of {weights} do not fit an image of {x.shape[-1]} channels"

    pixels = _slid(require, x, w.shape[:-2], sizes, starts, strides, dilations)
    if groups < 1:
        raise InvalidAttribute(f"there cannot be {groups} groups")
    require(x.shape[-1], "equals", w.shape[-2] * groups, problem)
    require(w.shape[-1] % groups, "equals", 0, problem)
    return [(shared_dtype([x, w], NUMBERS), (*pixels, w.shape[-1]))]


@primitive(Kind.PRODUCT, "convolve_bytes")
def _convolve_bytes(
    require: Require,
    x: Value,
    w: Value,
    x_zero: Value,
    w_zero: Value,
    *,
    groups: int,
    pads: Shape,
    strides: Shape,
    dilations: Shape,
) -> list[Type]:
    for pair in ([x, x_zero], [w, w_zero]):
        shared_dtype(pair, {INT8, UINT8})
    if x_zero.shape or len(w_zero.shape) != 1 or len(pads) != 2 * len(strides):
        raise ShapeRule("the zero points are a scalar and a vector, and each axis has two pads")
    broadcast_shapes(require, w_zero.shape, w.shape[-1:])
    padded = [size + before + after for size, before, after in zip(x.shape[1:], pads, pads[len(strides) :])]
    extents = [(taps - 1) * dilation + 1 for taps, dilation in zip(w.shape, dilations)]
    sizes = tuple((size - extent) // stride + 1 for size, extent, stride in zip(padded, extents, strides))
    settings = {"sizes": sizes, "starts": pads[: len(strides)], "strides": strides, "dilations": dilations}
    return [*_convolve(require, Value(INT32, x.shape), Value(INT32, w.shape), groups=groups, **settings)]


@primitive(Kind.POOL, "window_sum", "window_max")
def _pool(
    require: Require,
    x: Value,
    *,
    window: Shape,
    sizes: Shape,
    starts: Shape,
    strides: Shape,
    dilations: Shape,
) -> list[Type]:
    pixels = _slid(require, x, window, sizes, starts, strides, dilations)
    return [(shared_dtype([x], WIDE_FLOATS), (*pixels, x.shape[-1]))]
