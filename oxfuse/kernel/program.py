"""The operation-level language: loads with a layout, primitives on whole arrays, and stores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from oxfuse.graph.dims import Shape
from oxfuse.graph.model import Node, Value
from oxfuse.graph.views import Buffer, View


@dataclass(frozen=True)
class Program:
    """Every value broadcasts to `domain`. What is stored has that shape, or one element for each row."""

    name: str
    domain: Shape
    parameters: Mapping[Buffer | Value, str]
    """The buffers and scalars of a launch, in order."""
    loads: Mapping[Value, View]
    """One from a buffer that is no parameter gives a constant, the only element of its weight."""
    nodes: Sequence[Node]
    """Elementwise primitives, and reductions and scans along the rows."""
    stores: Sequence[tuple[Value, View]]
    axis: int | None = None
    """The axis along which the rows lie, counted from the end. Elementwise work has none."""

    def views(self) -> list[View]:
        """Those of the loads and then of the stores, stretched over the domain."""
        views = [*self.loads.values(), *(view for _, view in self.stores)]
        return [view.broadcast(self.domain) for view in views]
