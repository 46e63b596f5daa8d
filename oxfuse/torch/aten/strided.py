"""Operators that address a tensor's memory, and not its elements. Only a compiled graph needs their rules."""

from typing import NamedTuple

from oxfuse import ops
from oxfuse.graph.dims import Dim, Shape
from oxfuse.ops.array import Array
from oxfuse.torch.aten.embeddings import never_negative
from oxfuse.torch.aten.table import converted, rule

STRIDED = "as_strided", "as_strided_copy", "as_strided_scatter"
"""Their first operand comes as `Strided`."""


class Strided(NamedTuple):
    memory: Array
    """A vector: the part of the storage that the graph has."""
    start: Dim
    """Where that lies in the storage."""
    shape: Shape
    strides: Shape
    offset: Dim

    def places(self, shape: Shape, strides: Shape, offset: Dim | None) -> Array:
        places = ops.asarray((self.offset if offset is None else offset) - self.start)
        for axis, stride in enumerate(strides):
            places = places + ops.positions_along(shape, axis) * stride
        return never_negative(places, self.memory.size)


@rule("as_strided", "as_strided_copy", native=True)
def as_strided(x: Strided, shape: Shape, strides: Shape, offset: Dim | None) -> Array:
    return ops.take(x.memory, x.places(shape, strides, offset))


@rule("as_strided_scatter", native=True)
def as_strided_scatter(x: Strided, part: Array, shape: Shape, strides: Shape, offset: Dim | None) -> Array:
    memory = ops.scatter(x.memory, x.places(shape, strides, offset), converted(part, x.memory.dtype))
    return as_strided(x._replace(memory=memory), x.shape, x.strides, None)
