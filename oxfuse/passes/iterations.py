"""A loop's body in the form that a device can repeat without the host: fixed shapes, and rows in and out."""

from dataclasses import replace
from typing import NamedTuple

from oxfuse.graph.bodies import carry_count, with_arguments
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.rewrite import prune, rewrite
from oxfuse.graph.spec import Spec


class Iteration(NamedTuple):
    """The graph takes the body's arguments and then a row of each table. It gives the carries first."""

    graph: Graph
    carries: int
    tables: tuple[int, ...]
    """The arguments of which each iteration reads the row that has its number."""
    stacked: tuple[int, ...]
    """The result that is a row of each stack. A carry may be one too."""
    condition: int | None
    """The result that says whether to go on, unless the loop always runs to its count."""


def may_stop(loop: Node) -> bool:
    go_on = loop.bodies[0].results[0].data
    return go_on is None or not go_on


def as_iteration(loop: Node) -> Iteration | None:
    """None if a size may change from one iteration to the next."""
    (body,), n = loop.bodies, carry_count(loop)
    number, *arguments = body.arguments
    resized = any(x.shape != y.shape for x, y in zip(arguments[:n], body.results[1:]))
    if resized or any(node.new_symbols for node in body.nodes):
        return None

    def takes_a_row(node: Node) -> bool:
        by_number = node.op == "take" and node.inputs[1] is number and node.attributes["axis"] == 0
        return by_number and node.inputs[0] in arguments[n:]

    # A loop that stops early may have a count beyond its tables.
    takes = [] if may_stop(loop) else list(filter(takes_a_row, body.nodes))
    rows = {node.output: Value(node.output.dtype, node.output.shape) for node in takes}
    graph = with_arguments(body, [*body.arguments, *rows.values()])
    graph, _ = rewrite(graph, lambda builder, node: None, rows)

    go_on, carries, stacked = graph.results[0], graph.results[1 : 1 + n], graph.results[1 + n :]
    others = dict.fromkeys([*stacked, *([go_on] if may_stop(loop) else [])])
    results = (*carries, *(x for x in others if x not in carries))
    outputs = tuple(Spec(x.shape, x.dtype, f"output{i}") for i, x in enumerate(results))
    return Iteration(
        prune(replace(graph, results=results, outputs=outputs)),
        n,
        tuple(body.arguments.index(node.inputs[0]) for node in takes),
        tuple(map(results.index, stacked)),
        results.index(go_on) if may_stop(loop) else None,
    )
