"""Which values follow from some others, also through branches and loops."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from oxfuse.graph.bodies import carry_count
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.ops.recording import CustomVjp

Marks = list[bool]


@dataclass(frozen=True)
class Flow:
    """Marks pass from operands to results. A mark is a gradient, or the axis of `vmap`."""

    vjps: Mapping[Value, CustomVjp]
    sources: Callable[[bool, bool], bool]
    """Whether the result of a custom VJP is marked, given whether its node and its operands say so."""
    admits: Callable[[Value], bool]

    def outputs(self, node: Node, marked: set[Value]) -> Marks:
        given = [x in marked for x in node.inputs]
        if not any(given) or not node.bodies:
            found = [any(given)] * len(node.outputs)
        elif node.op == "loop":
            carries, (_, *results) = self.loop(node, given)
            found = [*carries, *results[len(carries) :]]
        else:
            found = [
                given[0] or any(pair) for pair in zip(*(self.results(x, given[1:]) for x in node.bodies))
            ]
        return [self._final(y, mark, marked) for y, mark in zip(node.outputs, found)]

    def results(self, graph: Graph, arguments: Iterable[bool]) -> Marks:
        marked = {x for x, mark in zip(graph.arguments, arguments) if mark}
        for node in graph.nodes:
            marked.update([y for y, mark in zip(node.outputs, self.outputs(node, marked)) if mark])
        return [y in marked for y in graph.results]

    def loop(self, node: Node, operands: Sequence[bool]) -> tuple[Marks, Marks]:
        """The carries that are marked in any iteration, and the body's results. A marked end marks all."""
        n = carry_count(node)
        carries = list(operands[2 : 2 + n])
        while True:
            results = self.results(node.bodies[0], [False, *carries, *operands[2 + n :]])
            if results[0] or any(operands[:2]):
                return [True] * n, [True] * len(results)
            following = [old or new for old, new in zip(carries, results[1:])]
            if following == carries:
                return carries, results
            carries = following

    def _final(self, y: Value, by_node: bool, marked: set[Value]) -> bool:
        vjp = self.vjps.get(y)
        return (
            self.sources(by_node, not marked.isdisjoint(vjp.operands)) if vjp else by_node
        ) and self.admits(y)
