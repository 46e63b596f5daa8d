"""Constant folding: compute now whatever depends on no input."""

import math
from dataclasses import replace

from oxfuse.errors import OxfuseError
from oxfuse.graph import dims
from oxfuse.graph.bodies import move_constants_in
from oxfuse.graph.builder import Builder
from oxfuse.graph.dtypes import OBJECT
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.partial_evaluation import Evaluator
from oxfuse.graph.primitives import Kind, can_precompute, kind_of, multiply_adds
from oxfuse.graph.rewrite import rewrite
from oxfuse.graph.sizes import STATIC
from oxfuse.graph.views import View
from oxfuse.weights.encoded import cast_on_demand
from oxfuse.weights.store import SMALL, Weight, derived_key

# Any node may make this many elements, which is enough for a table of Fourier coefficients.
_FREE_ELEMENTS = 1 << 20
# Beyond that, unpacking is what makes a result larger than its operands, and a byte holds eight codes.
_GROWTH = 8
# So that a small model cannot fold into a huge one, all results together have this many elements,
# and a few for each bit of the model's constants.
_SPARE_ELEMENTS = 1 << 23
_ELEMENTS_PER_BYTE = 4 * _GROWTH
# NumPy takes nanoseconds for each. A larger product is left for a run.
MAX_MULTIPLY_ADDS = 1 << 26


def fold_constants(
    graph: Graph, evaluate: Evaluator, max_multiply_adds: int = MAX_MULTIPLY_ADDS
) -> tuple[Graph, int]:
    results, left, count = _evaluated(graph, evaluate, max_multiply_adds)
    if count:
        builder = Builder.reopen(graph)
        constants = {value: builder.constant(weight) for value, weight in results.items()}
        graph = replace(graph, nodes=tuple(left), constants=tuple(builder.constants))
        graph, changes = rewrite(graph, _with_constants_inside, constants, only=_has_bodies)
        return graph, count + changes - len(constants)
    return rewrite(graph, _with_constants_inside, only=_has_bodies)


def _evaluated(
    graph: Graph, evaluate: Evaluator, max_multiply_adds: int
) -> tuple[dict[Value, Weight], list[Node], int]:
    """The results that stay as constants, the nodes that are left, and how many values were computed."""
    stored = sum(value.weight.size * value.dtype.itemsize for value in graph.constants if value.weight)
    room, count = _SPARE_ELEMENTS + _ELEMENTS_PER_BYTE * stored, 0
    last_reader = {value: node for node in graph.nodes for value in node.inputs}
    needed = set(graph.results)
    results: dict[Value, Weight] = {}
    left = []
    for node in graph.nodes:
        operands = [weight for value in node.inputs if (weight := results.get(value, value.weight))]
        known = len(operands) == len(node.inputs) and dims.at_most(multiply_adds(node), max_multiply_adds)
        made = _folded(node, operands, room, evaluate) if known else None
        if made is None:
            left.append(node)
            needed.update(node.inputs)
            continue
        results.update(zip(node.outputs, made))
        room, count = room - sum(weight.size for weight in made), count + len(made)
        # A result that is not needed any more goes at once. A small one can wait for the next pass.
        for value in set(node.inputs) - needed:
            if last_reader[value] is node and value in results and results[value].size > SMALL:
                room += results.pop(value).size
    return results, left, count


def _folded(node: Node, operands: list[Weight], room: int, evaluate: Evaluator) -> list[Weight] | None:
    if not can_precompute(node) or node.new_symbols or node.needed_symbols():
        return None
    elements = sum(math.prod(STATIC.shape(value.shape)) for value in node.outputs)
    given = sum(operand.size for operand in operands)
    # A run pays nothing for a broadcast and little for an iota, and memory would.
    cheap = node.op in ("broadcast", "iota")
    most = max(_FREE_ELEMENTS // 4, given) if cheap else max(_FREE_ELEMENTS, _GROWTH * given)
    if elements > min(most, room):
        return None
    picks = kind_of(node) is Kind.VIEW and elements > SMALL and node.output.dtype != OBJECT
    if picks and (view := View.of(operands[0]).through(node)):
        return [view.as_weight()]
    if node.op == "cast" and elements > SMALL and (cast := cast_on_demand(operands[0], node.output.dtype)):
        return [cast]
    try:
        results = evaluate(node, [operand.array() for operand in operands])
    except OxfuseError:
        return None  # The node fails when it runs, as it would without this pass.
    if elements <= SMALL:
        return [Weight.of(result.copy()) for result in results]  # A view would keep its operand alive.
    # With these keys, another plan of the model finds what this one has packed.
    key = derived_key(f"{node.op} {node.attributes}", *operands)
    return [Weight.of(result, (key, number)) for number, result in enumerate(results)]


def _has_bodies(node: Node) -> bool:
    return "bodies" in node.attributes


def _with_constants_inside(builder: Builder, node: Node) -> list[Value] | None:
    if (moved := move_constants_in(node)) is node:
        return None
    return list(builder.emit(moved.op, *moved.inputs, **moved.attributes).outputs)
