"""Finds rule 7's functions among the nodes of a small loop, which has one instruction for each."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT64
from oxfuse.graph.model import Graph, Node, Origin, Value
from oxfuse.graph.rewrite import prune
from oxfuse.graph.spec import Spec
from oxfuse.ops.array import Array
from oxfuse.ops.float64 import FUNCTIONS
from oxfuse.ops.recording import Recorder
from oxfuse.passes.tuning import UNLIMITED

# For more elements, a vector loop for each node is as quick.
_MAX_ELEMENTS = 64


class Definition(NamedTuple):
    operand: Value
    nodes: Sequence[Node]
    """The last one gives the result."""


@cache
def definitions() -> dict[str, Definition]:
    found = {}
    for name, function in FUNCTIONS.items():
        recorder = Recorder(UNLIMITED, evaluate=lambda node, operands: [])
        x = recorder.builder.input(Spec((), FLOAT64))
        with recorder.recording(Origin()):
            y = function(Array(x)).value
        found[name] = Definition(x, prune(recorder.builder.finish([y], [name])).nodes)
    return found


def with_whole_functions(graph: Graph) -> Sequence[Node]:
    """With one node for each function. A node inside one stays only if something else needs it."""
    if not any(node.op == "fma" and node.output.dtype == FLOAT64 for node in graph.nodes):
        return graph.nodes
    producers = {y: node for node in graph.nodes for y in node.outputs}
    needed, inside, nodes = set(graph.results), set[Value](), list[Node]()
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.outputs) and not inside.isdisjoint(node.outputs):
            continue
        nodes.append(node)
        for name, definition in definitions().items():
            if known := _matched(definition, node, producers):
                nodes[-1] = Node(name, (known[definition.operand],), node.outputs, {}, node.origin)
                inside.update(known.values())
                break
        needed.update(nodes[-1].inputs)
    return nodes[::-1]


def _matched(
    definition: Definition, last: Node, producers: Mapping[Value, Node]
) -> dict[Value, Value] | None:
    """What stands for each of the definition's values, if `last` ends the same work on the same constants."""
    if last.op != definition.nodes[-1].op or not dims.at_most(dims.product(last.output.shape), _MAX_ELEMENTS):
        return None
    known = {definition.nodes[-1].output: last.output}
    for wanted in reversed(definition.nodes):
        node = producers.get(known[wanted.output])
        if node is None or (node.op, node.attributes) != (wanted.op, wanted.attributes):
            return None
        for x, y in zip(wanted.inputs, node.inputs):
            if x.dtype != y.dtype or not (_same_constant(x, y) if x.weight else known.setdefault(x, y) is y):
                return None
    return known


def _same_constant(x: Value, y: Value) -> bool:
    alike = x.shape == y.shape
    return alike and x.data is not None and y.data is not None and x.data.tobytes() == y.data.tobytes()
