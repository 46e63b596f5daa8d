"""Primitives that turn sizes into tensors, and back."""

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape, show
from oxfuse.graph.dtypes import (
    BOOL,
    INT64,
)
from oxfuse.graph.model import Value
from oxfuse.graph.primitives.registry import Kind, Require, Type, check_sizes, primitive, shared_dtype


@primitive(Kind.OTHER, "iota")
def _iota(require: Require, *, size: Dim) -> list[Type]:
    return [(INT64, check_sizes(require, (size,)))]


@primitive(Kind.OTHER, "sizes")
def _sizes(require: Require, *, values: Shape) -> list[Type]:
    return [(INT64, (len(values),))]


@primitive(Kind.HOST, "measure")
def _measure(require: Require, x: Value, *, symbols: tuple[str]) -> list[Type]:
    shared_dtype([x], {INT64})
    require(len(x.shape), "equals", 0, lambda: f"a size must be a scalar, not {show(x.shape)}")
    return [carrier(symbols[0])]


def carrier(symbol: str) -> Type:
    """The type of an array with no elements, whose only use is to bring a symbol's value along."""
    return BOOL, (dims.symbol(symbol), 0)
