"""Rewrites a graph to compute in float64."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from oxfuse import ops
from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.evidence.bounds.preparation import function_of, prepared
from oxfuse.graph.boxes import Form
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import FLOAT64, FLOATS, HOST, Data, DType
from oxfuse.graph.model import Graph, Node, Origin, Value
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.graph.primitives.control import Region
from oxfuse.graph.rewrite import prune
from oxfuse.graph.spec import Spec
from oxfuse.numerics.casts import cast
from oxfuse.numerics.functions import FUNCTIONS
from oxfuse.ops.array import Array
from oxfuse.ops.boxes import is_unboxing
from oxfuse.ops.recording import Recorder
from oxfuse.passes.tuning import UNLIMITED
from oxfuse.weights.store import Weight

# These get their operands in the types that they had.
_NARROW = ("bitcast", "suppress", "count_ngrams", "format_numbers", "host", "deferred")


def in_float64(graph: Graph) -> tuple[Graph, set[Origin]]:
    """The graph with its own inputs and float64 results, and the nodes that still round to less.

    Constants keep their values, and a cast to a float rounds nothing. Complex values become pairs.
    """
    narrow: set[Origin] = set()
    return _widened(prepared(graph), narrow, is_body=False), narrow


def _wide(dtype: DType) -> DType:
    return FLOAT64 if dtype in FLOATS else dtype


def _wide_types(node: Node) -> tuple[tuple[DType, Shape], ...]:
    return tuple((_wide(dtype), shape) for dtype, shape in node.attributes["types"])


def _as(x: Array, dtype: DType) -> Array:
    return x if x.dtype == dtype else ops.astype(x, dtype)


def _widened(graph: Graph, narrow: set[Origin], is_body: bool, wide_results: bool = True) -> Graph:
    recorder = Recorder(UNLIMITED, evaluate, generic=True)
    wide: dict[Value, Array] = {}
    with recorder.recording(Origin()):
        for spec, x in zip(graph.inputs, graph.arguments):
            taken = Spec(x.shape, FLOAT64, spec.name) if is_body and x.dtype in FLOATS else spec
            wide[x] = _as(Array(recorder.builder.input(taken)), _wide(x.dtype))
        for x in graph.constants:
            assert x.weight
            is_wide = x.dtype == _wide(x.dtype)
            wide[x] = ops.constant(
                x.weight if is_wide else Weight.on_demand(FLOAT64, x.weight.shape, partial(_values, x.weight))
            )
    for node in graph.nodes:
        with recorder.recording(node.origin):
            results = _results(node, [wide[x] for x in node.inputs], narrow)
            wide.update((value, _as(y, _wide(y.dtype))) for value, y in zip(node.outputs, results))
    with recorder.recording(Origin()):
        results = [wide[y] if wide_results else _as(wide[y], y.dtype) for y in graph.results]
    made = recorder.builder.finish([y.value for y in results], [y.name for y in graph.outputs])
    return prune(replace(made, guards=graph.guards))


def _widened_region(region: Region, answer: Data | None, forms: Sequence[Form]) -> Graph:
    """Its results round once, to their own types, since later regions are recorded for the types in boxes."""
    return _widened(prepared(region(answer, forms)), set(), is_body=False, wide_results=False)


def _values(weight: Weight) -> Any:
    return cast(weight.array(), FLOAT64)


def _results(node: Node, operands: list[Array], narrow: set[Origin]) -> list[Array]:
    if function_of(node) == "sigmoid":  # Its last operand is the result of its steps.
        return operands[-1:]
    if name := function_of(node) or (node.op if node.op in FUNCTIONS else None):
        return [getattr(ops, name)(*operands)]
    attributes = dict(node.attributes)
    if is_unboxing(node) and node.inputs[0].dtype != HOST:  # Its box has been left out.
        attributes["types"] = _wide_types(node)
    elif node.op in _NARROW:
        if node.op == "deferred" or (
            kind_of(node) is Kind.CORE and any(x.dtype in FLOATS for x in node.inputs)
        ):
            narrow.add(node.origin)
        if node.op == "deferred":
            attributes["region"] = partial(_widened_region, attributes["region"])
        operands = [_as(x, was.dtype) for x, was in zip(operands, node.inputs)]
    elif node.bodies:
        inner: set[Origin] = set()
        attributes["bodies"] = tuple(_widened(body, inner, is_body=True) for body in node.bodies)
        attributes["types"] = _wide_types(node)
        if inner:
            narrow.add(node.origin)
    elif node.op == "cast":
        return [_as(operands[0], _wide(attributes["dtype"]))]
    return ops.emit_all(node.op, *operands, **attributes)
