"""Reads a value before it is updated, where it can, so that the update needs no copy."""

from dataclasses import replace

from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.primitives import Kind, kind_of

# How far beyond a scatter readers are looked for. That keeps the pass linear.
_WINDOW = 256


def read_before_updating(graph: Graph) -> tuple[Graph, int]:
    """In `scatter(scatter(x, i, x[j]), j, x[i])`, both rows are then read first."""
    if not any(node.op == "scatter" for node in graph.nodes):
        return graph, 0
    roots: dict[Value, Value] = {}
    for node in graph.nodes:
        if kind_of(node) is Kind.VIEW:
            roots[node.output] = roots.get(node.inputs[0], node.inputs[0])
    nodes, moved = list(graph.nodes), 0
    for i in reversed(range(len(nodes))):
        if nodes[i].op == "scatter" and (order := _readers_first(nodes[i : i + _WINDOW], roots)):
            nodes[i : i + len(order)] = order
            moved += 1
    return (replace(graph, nodes=tuple(nodes)) if moved else graph), moved


def _readers_first(nodes: list[Node], roots: dict[Value, Value]) -> list[Node] | None:
    """Another order for the first nodes, which start with a scatter. None if that would not help."""
    scatter, *later = nodes
    table = roots.get(scatter.inputs[0], scatter.inputs[0])
    readers = [node for node in later if table in map(roots.get, node.inputs, node.inputs)]
    if not readers or table.weight is not None:
        return None
    free, waiting, updated = [], [scatter], set(scatter.outputs)
    for node in later[: later.index(readers[-1]) + 1]:
        if updated.isdisjoint(node.inputs):
            free.append(node)
        elif node in readers:
            return None
        else:
            waiting.append(node)
            updated.update(node.outputs)
    return free + waiting
