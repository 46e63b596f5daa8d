"""Slices the operands of elementwise work, not its result, so that it fuses with what reads the slices.

A recurrent layer activates several gates at once and then parts them. On a GPU that would be one more launch.
"""

from collections import defaultdict
from functools import cache

from oxfuse.graph import dims
from oxfuse.graph.builder import Builder
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.graph.rewrite import rewrite

# It bounds the recursion.
_MAX_DEPTH = 16


def slice_operands(graph: Graph) -> tuple[Graph, int]:
    readers: dict[Value, list[Node]] = defaultdict(list)
    # What follows a product or a reduction is fused with that already.
    fused: set[Value] = set()
    for node in graph.nodes:
        for x in set(node.inputs):
            readers[x].append(node)
        kind = kind_of(node)
        follows = kind is Kind.ELEMENTWISE and not fused.isdisjoint(node.inputs)
        if follows or kind in (Kind.PRODUCT, Kind.POOL, Kind.REDUCTION, Kind.SCAN):
            fused.add(node.output)

    # For each value that need not be computed whole, how far it is from the slices.
    depths: dict[Value, int] = {}
    kept = {*graph.results, *fused}
    for node in reversed(graph.nodes):
        if _is_plainly_elementwise(node) and (y := node.output) not in kept and readers[y]:
            after = readers[y][0].outputs[0]
            if _are_parts(y, readers):
                depths[y] = 0
            elif (
                len(readers[y]) == 1 and after.shape == y.shape and depths.get(after, _MAX_DEPTH) < _MAX_DEPTH
            ):
                depths[y] = depths[after] + 1

    def rule(builder: Builder, node: Node) -> list[Value]:
        (whole,) = node.inputs
        axis = node.attributes["axis"] - len(whole.shape)

        @cache
        def part(x: Value) -> Value:
            if x in depths and (source := builder.producers[x]):
                return builder.emit(source.op, *map(part, source.inputs), **source.attributes).output
            if len(x.shape) < -axis or x.shape[axis] == 1:
                return x
            return builder.emit("slice", x, **{**node.attributes, "axis": axis + len(x.shape)}).output

        return [part(whole)]

    return rewrite(graph, rule, only=lambda node: node.op == "slice" and node.inputs[0] in depths)


def _is_plainly_elementwise(node: Node) -> bool:
    """A symbol that may turn out to be 1, and broadcast, cannot be sliced."""
    return kind_of(node) is Kind.ELEMENTWISE and all(
        size in (1, full) for x in node.inputs for size, full in zip(x.shape[::-1], node.output.shape[::-1])
    )


def _are_parts(whole: Value, readers: dict[Value, list[Node]]) -> bool:
    """Whether only slices read it, which are together no longer and which only elementwise work reads."""
    slices = readers[whole]
    if any(node.op != "slice" or node.attributes["axis"] != slices[0].attributes["axis"] for node in slices):
        return False
    length = whole.shape[slices[0].attributes["axis"]]
    fusing = all(kind_of(each) is Kind.ELEMENTWISE for node in slices for each in readers[node.output])
    return (
        fusing
        and isinstance(length, int)
        and length > 1
        and dims.at_most(dims.total(node.attributes["size"] for node in slices), length)
    )
