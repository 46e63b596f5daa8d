"""Constant folding: compute now whatever depends on no input."""

import math

from oxfuse.errors import OxfuseError
from oxfuse.graph.bodies import move_constants_in
from oxfuse.graph.draft import Draft
from oxfuse.graph.known import Evaluator
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.primitives import Kind, kind_of, multiply_adds
from oxfuse.graph.rewrite import rewrite
from oxfuse.graph.sizes import Sizes

# A result may have this many elements, or as many as its operands, so that a small model
# cannot fold into a huge one.
_FREE_ELEMENTS = 1 << 18
# The evaluator takes nanoseconds for each; a larger product is left to the backend.
_LARGEST_PRODUCT = 1 << 26


def fold_constants(graph: Graph, evaluate: Evaluator) -> tuple[Graph, int]:
    static = Sizes({})

    def fold(draft: Draft, node: Node) -> list[Value] | None:
        if kind_of(node) is Kind.CORE:
            return _with_constants_inside(draft, node)
        operands = [value.data for value in node.inputs if value.data is not None]
        if len(operands) < len(node.inputs) or node.new_symbols or node.needed_symbols():
            return None
        elements = sum(math.prod(static.shape(value.shape)) for value in node.outputs)
        if elements > max(_FREE_ELEMENTS, sum(operand.size for operand in operands)):
            return None
        if static[multiply_adds(node)] > _LARGEST_PRODUCT:
            return None
        try:
            results = evaluate(node, operands)
        except OxfuseError:
            return None  # The node fails when it runs, as it would without this pass.
        return [draft.constant(result) for result in results]

    return rewrite(graph, fold)


def _with_constants_inside(draft: Draft, node: Node) -> list[Value] | None:
    if not node.bodies or (moved := move_constants_in(node)) is node:
        return None
    return list(draft.emit(moved.op, *moved.inputs, **moved.attributes).outputs)
