"""Matrix products, convolutions and pools. The last two are channels-last."""

from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Shape, show
from oxfuse.graph.dtypes import (
    INT32,
    NUMBERS,
    WIDE_FLOATS,
    as_dtype,
)
from oxfuse.graph.model import Value
from oxfuse.graph.primitives.registry import (
    Kind,
    Require,
    Type,
    broadcast_shapes,
    check_sizes,
    primitive,
    shared_dtype,
)

# Of a window's taps, and of each of its settings. Positions and tables of taps then fit in 64 bits.
_LARGEST_REACH = 2**31


@primitive(Kind.PRODUCT, "matmul")
def _matmul(require: Require, a: Value, b: Value) -> list[Type]:
    return [(shared_dtype([a, b], NUMBERS), _product_shape(require, a, b))]


@primitive(Kind.PRODUCT, "matmul_bytes")
def _matmul_bytes(require: Require, a: Value, b: Value) -> list[Type]:
    shared_dtype([a], {as_dtype("uint8")})
    shared_dtype([b], {as_dtype("int8")})
    shape = _product_shape(require, a, b)
    require(a.shape[-1] % 4, "equals", 0, lambda: f"the rows of {show(a.shape)} are not whole fours")
    return [(INT32, shape)]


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
            _LARGEST_REACH,
            lambda: f"the size, padding, strides and dilations of a window are at most {_LARGEST_REACH}",
        )
    return (x.shape[0], *check_sizes(require, sizes))


@primitive(Kind.PRODUCT, "convolve")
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
