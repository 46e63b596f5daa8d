"""The verifier: a graph must be what its type rules would build again."""

from collections.abc import Callable, Hashable
from typing import TypeAlias

from oxfuse.errors import OxfuseError, ShapeRule, VerifierFailure
from oxfuse.graph import dims
from oxfuse.graph.builder import signature
from oxfuse.graph.dims import Dim
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.primitives import PRIMITIVES, infer
from oxfuse.graph.sizes import Guard, Relation

# Nodes whose type rule is known to hold, and their signatures, with the symbols that each needs.
Typed: TypeAlias = dict[Hashable, frozenset[str]]


def verify(graph: Graph, typed: Typed | None = None) -> None:
    """Raise VerifierFailure unless the graph is consistent. `typed` may come from earlier calls."""
    typed = {} if typed is None else typed
    for specs, values in ((graph.inputs, graph.arguments), (graph.outputs, graph.results)):
        if [spec.value_type for spec in specs] != [(v.dtype, v.shape) for v in values]:
            raise VerifierFailure("the declared inputs or outputs do not match their values")
    for value in graph.constants:
        if value.weight is None or (value.weight.dtype, value.weight.shape) != (value.dtype, value.shape):
            raise VerifierFailure(f"a constant of type {value} lacks data of that type")
    if len(set(every := graph.values)) != len(every):
        raise VerifierFailure("a value is defined twice")

    defined = {*graph.arguments, *graph.constants}
    bound = set(dims.symbols(dim for value in graph.arguments for dim in value.shape))
    for node in graph.nodes:
        sound = node in typed and typed[node] <= bound and defined.issuperset(node.inputs)
        if not sound and (problem := _problem(node, defined, bound, typed)):
            raise node.origin.blame(VerifierFailure(f"{node.op}: {problem}"))
        defined.update(node.outputs)
        if node.attributes:
            for body in node.bodies:
                verify(body, typed)
            bound.update(node.new_symbols)
    if not defined.issuperset(graph.results):
        raise VerifierFailure("an output is never computed")
    if not all(dims.symbols(guard) <= bound for guard in graph.guards):
        raise VerifierFailure("a guard uses a symbol that nothing gives a size")


def _problem(node: Node, defined: set[Value], bound: set[str], typed: Typed) -> str | None:
    if node.op not in PRIMITIVES:
        return "no such primitive"
    if not defined.issuperset(node.inputs):
        return "an operand is used before it is computed"
    try:
        key = signature(node.op, node.inputs + node.outputs, node.attributes) or node, len(node.inputs)
        needed = typed[key] if key in typed else node.needed_symbols()
    except TypeError as error:
        return str(error)
    if not needed <= bound:
        return f"nothing gives a size to {sorted(needed - bound)}"
    if key in typed:
        typed[node] = needed
        return None
    try:
        types = infer(node.op, node.inputs, node.attributes, _refuse_the_impossible)
    except (OxfuseError, TypeError) as error:
        return str(error)
    if list(types) != [(value.dtype, value.shape) for value in node.outputs]:
        return f"the results are typed {list(node.outputs)}, against the type rule"
    typed[node] = typed[key] = needed
    return None


def _refuse_the_impossible(left: Dim, relation: Relation, right: Dim, problem: Callable[[], str]) -> None:
    if Guard(left, relation, right).decide() is False:
        raise ShapeRule(problem())
