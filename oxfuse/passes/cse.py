"""Common subexpressions: compute each thing once."""

from collections.abc import Hashable

from oxfuse.graph.builder import Builder
from oxfuse.graph.dtypes import OBJECT
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.graph.rewrite import rewrite
from oxfuse.weights.store import SMALL


def merge_duplicates(graph: Graph) -> tuple[Graph, int]:
    first_constant: dict[Hashable, Value] = {}
    repeats = {}
    for value in graph.constants:
        # Larger constants rarely repeat, and reading them all would slow every load.
        if value.weight is not None and value.weight.size <= SMALL and value.dtype != OBJECT:
            # By bytes, since 0.0 == -0.0.
            first = first_constant.setdefault(
                (value.dtype, value.shape, value.weight.array().tobytes()), value
            )
            if first is not value:
                repeats[value] = first

    first_node: dict[Hashable, Node] = {}

    def merge(builder: Builder, node: Node) -> tuple[Value, ...] | None:
        if kind_of(node) is Kind.CORE:
            return None
        first = first_node.setdefault((node.op, node.inputs, node.attributes), node)
        return None if first is node else first.outputs

    return rewrite(graph, merge, repeats)
