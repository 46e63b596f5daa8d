"""Drops what a loop computes in vain, and orders its body so that updates can work in place."""

from collections.abc import Collection
from dataclasses import replace
from itertools import compress

from oxfuse.graph import dims
from oxfuse.graph.bodies import carry_count, close, map_bodies, with_arguments
from oxfuse.graph.model import FrozenDict, Graph, Node, Value
from oxfuse.graph.rewrite import prune
from oxfuse.passes.updates import read_before_updating


def tidy_loops(graph: Graph) -> Graph:
    if not any(node.bodies for node in graph.nodes):
        return graph
    live, nodes = set(graph.results), []
    for node in reversed(graph.nodes):
        if node.new_symbols or not live.isdisjoint(node.outputs):
            if node.op == "loop":
                node = _trimmed(node, live)
            elif node.bodies:
                (node,) = map_bodies(replace(graph, nodes=(node,)), tidy_loops).nodes
            live.update(node.inputs)
        nodes.append(node)
    return prune(replace(graph, nodes=tuple(reversed(nodes))))


def _trimmed(node: Node, live: Collection[Value]) -> Node:
    """Without the stacks that nothing reads, and the carries and captures that only those need."""
    (body,), n = node.bodies, carry_count(node)
    kept = [y in live for y in node.outputs]
    for symbol in node.new_symbols:  # Each is read off some result's shape.
        showing = [i for i, y in enumerate(node.outputs) if dims.symbol(symbol) in y.shape]
        kept[showing[0]] |= not any(kept[i] for i in showing)
    carries = body.arguments[1 : 1 + n]
    kept[:n] = [keep or x.shape != first.shape for keep, x, first in zip(kept, carries, node.inputs[2:])]

    def with_results() -> Graph:
        results, outputs = compress(body.results, [True, *kept]), compress(body.outputs, [True, *kept])
        return prune(replace(body, results=tuple(results), outputs=tuple(outputs)))

    while True:
        needed = with_results()
        read = {*needed.results, *(x for each in needed.nodes for x in each.inputs)}
        more = [keep or x in read for keep, x in zip(kept, carries)]
        if more == kept[:n]:
            break
        kept[:n] = more

    parameters = [body.arguments[0], *compress(carries, kept)]
    needed = with_arguments(_reads_first(tidy_loops(needed)), [*parameters, *body.arguments[1 + n :]])
    captured, attributes = close([needed], len(parameters))
    outer = dict(zip(body.arguments[1 + n :], node.inputs[2 + n :]))
    attributes["types"] = tuple(compress(node.attributes["types"], kept))
    return replace(
        node,
        inputs=(*node.inputs[:2], *compress(node.inputs[2:], kept[:n]), *(outer[x] for x in captured)),
        outputs=tuple(compress(node.outputs, kept)),
        attributes=FrozenDict({**node.attributes, **attributes}),
    )


def _reads_first(body: Graph) -> Graph:
    # A guard on a new symbol protects whatever follows it, so nothing may pass that.
    return body if any(node.new_symbols for node in body.nodes) else read_before_updating(body)[0]
