"""Rewrites a graph into the primitives that have rules."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NoReturn

from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.errors import UnsupportedOperator
from oxfuse.graph.dtypes import WIDE_FLOATS
from oxfuse.graph.model import FrozenDict, Graph, Node, Value
from oxfuse.graph.rewrite import prune
from oxfuse.numerics.functions import FUNCTIONS
from oxfuse.ops.recording import CUSTOM_VJPS, REWRITTEN, CustomVjp
from oxfuse.passes.complex import without_complex
from oxfuse.passes.expansions import expand_primitives
from oxfuse.passes.manager import everywhere

# These are enclosed through the primitives that define them.
_EXPANDED = ("attend", "tree_votes", "weighted_take")


def prepared(graph: Graph) -> Graph:
    composites = CUSTOM_VJPS.get(graph)
    if composites is None or any(_without_vmaps(each)[0] == REWRITTEN for each in composites.values()):
        raise UnsupportedOperator(
            "a graph that was optimized or pickled has only the steps that approximate its functions, so its "
            "accuracy is not known: use the graph as it was loaded or traced, which gives the same bits",
            operators=(REWRITTEN,),
        )
    graph, _ = everywhere(partial(_with_whole_functions, composites), graph)
    return everywhere(_expanded, without_complex(graph))[0]


def _approximated(*_: object) -> NoReturn:
    raise AssertionError("this node is only enclosed")


def function_of(node: Node) -> str | None:
    """The function that a node of a prepared graph stands for, in place of the steps that approximate it."""
    return node.attributes["settings"][0] if node.attributes.get("function") is _approximated else None


def _with_whole_functions(composites: Mapping[Value, CustomVjp], graph: Graph) -> tuple[Graph, int]:
    """Powers and the functions of float64 are polynomials and tricks with bits. The truth is the function."""
    values = set(graph.values)

    def whole(node: Node) -> list[Node]:
        found = composites.get(node.outputs[0])
        if not found or node.outputs[0].dtype not in WIDE_FLOATS or not values.issuperset(found.operands):
            return [node]
        name, operands, mapped = _without_vmaps(found)
        if name == "sigmoid":  # Other runtimes have it as one function, and we as these steps.
            steps = Value(node.output.dtype, node.output.shape)
            return [replace(node, outputs=(steps,)), _function(node, name, *operands, steps)]
        # A square and a reciprocal are what they seem.
        if name == "pow" and node.op not in ("multiply", "divide"):
            views = [_lined_up(node, x, axes) for x, *axes in zip(operands, *mapped)]
            return [*views, _function(node, name, *(view.output for view in views))]
        return [_function(node, name, *operands)] if name in FUNCTIONS else [node]

    return prune(replace(graph, nodes=tuple(new for node in graph.nodes for new in whole(node)))), 0


def _without_vmaps(found: CustomVjp) -> tuple[str, tuple[Value, ...], list[Sequence[bool]]]:
    """The function and its operands, and for each `vmap` around it those that have its axis."""
    name, settings, mapped = found.name, found.settings, []
    while name == "vmap":
        mapped.append(settings["mapped"])
        name, settings = settings["name"], settings["settings"]
    return name, found.operands[: len(mapped[-1]) if mapped else None], mapped


def _lined_up(last: Node, x: Value, mapped: Sequence[bool]) -> Node:
    """An operand at the result's rank. Its mapped axes lead, and the others broadcast."""
    sizes = iter(x.shape)
    leading, rest = [next(sizes) if has_axis else 1 for has_axis in mapped], list(sizes)
    shape = (*leading, *[1] * (len(last.output.shape) - len(leading) - len(rest)), *rest)
    return Node("reshape", (x,), (Value(x.dtype, shape),), FrozenDict(shape=shape), last.origin)


def _function(last: Node, name: str, *operands: Value) -> Node:
    types = ((last.output.dtype, last.output.shape),)
    attributes = FrozenDict(function=_approximated, settings=(name,), types=types, symbols=())
    return Node("host", operands, last.outputs, attributes, last.origin)


def _expanded(graph: Graph) -> tuple[Graph, int]:
    def additive(node: Node) -> Node:
        """An additive mask gives the result of the other kind, or else NaN."""
        return replace(node, attributes=FrozenDict(additive=True)) if node.op == "attend" else node

    graph = replace(graph, nodes=tuple(map(additive, graph.nodes)))
    return expand_primitives(graph, evaluate, lambda node: node.op not in _EXPANDED, fast=False)
