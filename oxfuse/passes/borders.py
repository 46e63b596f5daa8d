"""Takes the borders of a padded array from its parts, so that padding another axis copies it no more."""

from oxfuse.graph.builder import Builder
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.rewrite import rewrite
from oxfuse.passes.layout import made_by

# Each level triples the steps. This many serve a volume that is padded on all three axes.
_MAX_DEPTH = 2


def take_from_parts(graph: Graph) -> tuple[Graph, int]:
    """A concatenation that is computed inside another is strided, and a gather would have it copied out."""
    parts = {x for node in graph.nodes if node.op == "concatenate" for x in node.inputs}
    nested = {node.output for node in graph.nodes if node.op == "concatenate" and node.output in parts}

    def rule(builder: Builder, node: Node) -> list[Value]:
        table, indices = node.inputs
        return [_taken(builder, table, indices, node.attributes["axis"], _MAX_DEPTH)]

    def is_border(node: Node) -> bool:
        return node.op == "take" and node.inputs[0] in nested and len(node.inputs[1].shape) == 1

    return rewrite(graph, rule, only=is_border)


def _taken(builder: Builder, table: Value, indices: Value, axis: int, depth: int) -> Value:
    whole = made_by(builder, table, "concatenate")
    if not (whole and depth and len(whole.inputs) <= 3 and whole.attributes["axis"] != axis):
        return builder.emit("take", table, indices, axis=axis).output
    pieces = [_taken(builder, part, indices, axis, depth - 1) for part in whole.inputs]
    return builder.emit("concatenate", *pieces, **whole.attributes).output
