"""Graphs inside nodes: how they are built, closed and rewritten."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from oxfuse.graph import dims
from oxfuse.graph.builder import Builder
from oxfuse.graph.model import FrozenDict, Graph, Node, Value
from oxfuse.graph.primitives import carrier
from oxfuse.graph.rewrite import prune
from oxfuse.graph.spec import Spec


class BodyBuilder(Builder):
    """A body's builder. An outer value that it reads becomes one of its inputs, or one of its constants."""

    def __init__(self, outer: Builder) -> None:
        super().__init__(outer.limits)
        self._outer, self.origin = outer, outer.origin

    def count_values(self, count: int, in_body: bool = False) -> None:
        self._outer.count_values(count, in_body=True)

    def check_owned(self, values: Sequence[Value]) -> None:
        for value in values:
            if value not in self.producers:
                self._outer.check_owned([value])
                self.adopt(value)


def not_given(symbols: Iterable[str], values: Iterable[Value]) -> tuple[str, ...]:
    """The symbols that cannot be read straight off the shapes of these values."""
    return tuple(sorted(set(symbols) - {dims.symbol_name(dim) for value in values for dim in value.shape}))


def with_arguments(graph: Graph, arguments: Sequence[Value]) -> Graph:
    inputs = tuple(Spec(value.shape, value.dtype, f"input{i}") for i, value in enumerate(arguments))
    return replace(graph, inputs=inputs, arguments=tuple(arguments))


def close(
    graphs: Sequence[Graph], parameters: int, keep: Collection[Value] = ()
) -> tuple[list[Value], dict[str, Any]]:
    """The outer values that the bodies of one node read, and the attributes that tie them to it.

    Values in `keep` stay though nothing reads them.
    """
    graphs = [prune(graph, keep) for graph in graphs]
    captured: dict[Value, None] = {}
    needed: set[str] = set()
    for graph in graphs:
        read = {*graph.results, *keep, *(value for node in graph.nodes for value in node.inputs)}
        captured.update(dict.fromkeys(value for value in graph.arguments[parameters:] if value in read))
        used = {symbol for node in graph.nodes for symbol in node.needed_symbols()}
        used |= dims.symbols(dim for guard in graph.guards for dim in guard)
        needed |= used.difference(*(node.new_symbols for node in graph.nodes))
    given = [*graphs[0].arguments[:parameters], *captured]
    sizes = not_given(needed | dims.symbols(dim for value in given for dim in value.shape), given)
    rest = [*captured, *(Value(*carrier(symbol)) for symbol in sizes)]
    bodies = tuple(with_arguments(graph, [*graph.arguments[:parameters], *rest]) for graph in graphs)
    attributes = {"bodies": bodies, "captures": len(captured), "sizes": tuple(map(dims.symbol, sizes))}
    return list(captured), attributes


def map_bodies(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """The graph with `change` applied to the bodies of its own nodes."""

    def changed(node: Node) -> Node:
        bodies = tuple(map(change, node.bodies))
        if bodies == node.bodies:
            return node
        return replace(node, attributes=FrozenDict({**node.attributes, "bodies": bodies}))

    nodes = tuple([changed(node) if "bodies" in node.attributes else node for node in graph.nodes])
    return graph if nodes == graph.nodes else replace(graph, nodes=nodes)


def move_constants_in(node: Node) -> Node:
    """The node with each constant that it captures inside its bodies, where a backend can pack it."""
    first = len(node.inputs) - node.attributes["captures"]
    end = -len(node.attributes["sizes"]) or None
    captured = node.inputs[first:]
    kept = tuple(value for value in captured if value.weight is None)

    def bind(body: Graph) -> Graph:
        pairs = zip(body.arguments[:end][-len(captured) :], captured)
        bound = {inner: outer for inner, outer in pairs if outer.weight is not None}
        return replace(
            with_arguments(body, [value for value in body.arguments if value not in bound]),
            constants=tuple(dict.fromkeys([*body.constants, *bound.values()])),
            nodes=tuple(replace(n, inputs=tuple(bound.get(x, x) for x in n.inputs)) for n in body.nodes),
            results=tuple(bound.get(value, value) for value in body.results),
        )

    if kept == captured:
        return node
    attributes = {**node.attributes, "bodies": tuple(map(bind, node.bodies)), "captures": len(kept)}
    return replace(node, inputs=(*node.inputs[:first], *kept), attributes=FrozenDict(attributes))


def move_constants_out(node: Node) -> Node:
    """The node with each constant of its bodies, at any depth, as a value that it captures."""
    bodies = [
        replace(body, nodes=tuple(move_constants_out(n) if n.bodies else n for n in body.nodes))
        for body in node.bodies
    ]
    used = [(*body.results, *(x for n in body.nodes for x in n.inputs)) for body in bodies]
    stays = (
        node.bodies[0].results[:1] if node.op == "loop" else ()
    )  # It shows that the loop never ends early.
    inner = {x: Value(x.dtype, x.shape) for each in used for x in each if x.weight and x not in stays}

    def unbind(body: Graph) -> Graph:
        end = len(body.arguments) - len(node.attributes["sizes"])
        return replace(
            with_arguments(body, [*body.arguments[:end], *inner.values(), *body.arguments[end:]]),
            constants=tuple(x for x in stays if x.weight),
            nodes=tuple(replace(n, inputs=tuple(inner.get(x, x) for x in n.inputs)) for n in body.nodes),
            results=tuple(inner.get(value, value) for value in body.results),
        )

    captures = node.attributes["captures"] + len(inner)
    attributes = {**node.attributes, "bodies": tuple(map(unbind, bodies)), "captures": captures}
    return replace(node, inputs=(*node.inputs, *inner), attributes=FrozenDict(attributes))


def carry_count(loop: Node) -> int:
    captures: int = loop.attributes["captures"]
    return len(loop.inputs) - 2 - captures
