"""Making one graph from another, a node at a time."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TypeAlias

from oxfuse.graph import dims
from oxfuse.graph.builder import Builder
from oxfuse.graph.model import Graph, Node, Value

# Returns values of the builder that take the place of the node's results, or None to keep the node.
Rule: TypeAlias = Callable[[Builder, Node], Sequence[Value] | None]


def replay(builder: Builder, nodes: Sequence[Node], rule: Rule, replaced: dict[Value, Value]) -> None:
    """Add the nodes to the builder, or what `rule` makes of them, and note its results in `replaced`.

    The rule sees a node with its operands already replaced.
    """
    is_intact = replaced.keys().isdisjoint
    for node in nodes:
        if not is_intact(node.inputs):
            inputs = tuple(map(replaced.get, node.inputs, node.inputs))
            node = Node(node.op, inputs, node.outputs, node.attributes, node.origin)
        builder.origin = node.origin
        values = rule(builder, node)
        if values is None:
            builder.append(node)
        else:
            replaced.update(zip(node.outputs, values))


def rewrite(
    graph: Graph,
    rule: Rule,
    replacements: dict[Value, Value] | None = None,
    *,
    only: Callable[[Node], object] | None = None,
) -> tuple[Graph, int]:
    """The graph as `rule` replays it, and the number of replacements. What it leaves unused stays.

    The rule sees `only` some nodes, if that is given. A graph that has none is not replayed.
    """
    if only is not None:
        if not replacements and not any(map(only, graph.nodes)):
            return graph, 0
        return rewrite(graph, lambda builder, node: rule(builder, node) if only(node) else None, replacements)
    builder, replaced = Builder.reopen(graph), dict(replacements or {})
    replay(builder, graph.nodes, rule, replaced)
    if not replaced:
        return graph, 0
    results = [replaced.get(value, value) for value in graph.results]
    made = builder.finish(results, [spec.name for spec in graph.outputs])
    return replace(made, outputs=graph.outputs, variants=graph.variants), len(replaced)


def prune(graph: Graph, keep: Collection[Value] = ()) -> Graph:
    """The graph without the nodes and constants that no output, guard or value in `keep` depends on."""
    sized_by_data = any(node.new_symbols for node in graph.nodes if node.attributes)
    live = {*graph.results, *keep}
    symbols = set(dims.symbols(dim for guard in graph.guards for dim in guard))
    kept = []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.outputs) or not symbols.isdisjoint(node.new_symbols):
            kept.append(node)
            live.update(node.inputs)
            if sized_by_data:
                symbols.update(node.needed_symbols())
    constants = tuple(value for value in graph.constants if value in live)
    if len(kept) == len(graph.nodes) and len(constants) == len(graph.constants):
        return graph
    return replace(graph, nodes=tuple(reversed(kept)), constants=constants)
