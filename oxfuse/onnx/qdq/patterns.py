"""Finds the products of dequantized operands among some nodes.

Only the names in the file decide, so no size, pass or variant can change what is found.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from oxfuse.graph.dtypes import FLOAT32, INT8, UINT8
from oxfuse.onnx.catalog import full_name
from oxfuse.onnx.element_types import type_code
from oxfuse.onnx.messages import ModelProto, NodeProto
from oxfuse.onnx.ordering import names_read, subgraphs

_QUANTIZERS = ("QuantizeLinear", "com.microsoft.QuantizeLinear")
_DEQUANTIZERS = ("DequantizeLinear", "com.microsoft.DequantizeLinear")
_PRODUCTS = ("Conv", "MatMul", "Gemm")
_CLAMPS = ("Relu", "Clip")
_MOVES = ("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_MAX_MOVES = 4


@dataclass(frozen=True, eq=False)
class Pattern:
    """Nodes that are recorded together, for the result of the last."""

    left: tuple[NodeProto, ...]
    """A DequantizeLinear, and then the nodes that move its result."""
    right: tuple[NodeProto, ...]
    bias: NodeProto | None
    """The DequantizeLinear that gives the product's third operand, if one does."""
    product: NodeProto
    clamp: NodeProto | None = None
    quantizer: NodeProto | None = None

    @cached_property
    def nodes(self) -> dict[str, NodeProto]:
        """By their results."""
        nodes = *self.left, *self.right, self.bias, self.product, self.clamp, self.quantizer
        return {node.output[0]: node for node in nodes if node is not None}

    @cached_property
    def as_node(self) -> NodeProto:
        """One that reads what the pattern reads, and takes the place of its last."""
        last = self.product if self.quantizer is None else self.quantizer
        reads = (name for node in self.nodes.values() for name in node.input if name not in self.nodes)
        return last.but(input=list(dict.fromkeys(filter(None, reads))), attribute=[])


def with_patterns(nodes: Sequence[NodeProto], wanted: Collection[str]) -> list[tuple[int, Pattern | None]]:
    """The numbers of the nodes to record, each with the pattern that ends in it. The nodes are in order.

    A node inside a pattern is left out unless something else needs it.
    """
    patterns = _find(nodes)
    inside = {name for pattern in patterns.values() for name in pattern.nodes}
    needed, kept = set(wanted), []
    for number, node in reversed(list(enumerate(nodes))):
        if inside.isdisjoint(node.output) or not needed.isdisjoint(node.output):
            pattern = patterns.get(node.output[0]) if node.output else None
            needed.update(names_read(pattern.as_node if pattern else node))
            kept.append((number, pattern))
    return kept[::-1]


def _find(nodes: Sequence[NodeProto]) -> dict[str, Pattern]:
    """By their results."""
    producers = {
        node.output[0]: node for node in nodes if node.input and len(node.output) == 1 and node.output[0]
    }

    def made_by(name: str, operators: Collection[str]) -> NodeProto | None:
        node = producers.get(name)
        return node if node is not None and full_name(node) in operators else None

    def dequantized(name: str) -> tuple[NodeProto, ...]:
        moves: list[NodeProto] = []
        while len(moves) < _MAX_MOVES and (move := made_by(name, _MOVES)) is not None:
            moves.insert(0, move)
            name = move.input[0]
        return () if (first := made_by(name, _DEQUANTIZERS)) is None else (first, *moves)

    products = {}
    for name, node in producers.items():
        if full_name(node) in _PRODUCTS and len(node.input) >= 2:
            left, right = map(dequantized, node.input[:2])
            bias = made_by(node.input[2], _DEQUANTIZERS) if len(node.input) > 2 else None
            if left and right:
                products[name] = Pattern(left, right, bias, node)
    quantized = {}
    for name, node in producers.items():
        if products and full_name(node) in _QUANTIZERS:
            clamp = made_by(node.input[0], _CLAMPS)
            if found := products.get((node if clamp is None else clamp).input[0]):
                quantized[name] = Pattern(found.left, found.right, found.bias, found.product, clamp, node)
    return products | quantized


def has_patterns(model: ModelProto) -> bool:
    """Whether the model has one of bytes and float32 scales, as far as its initializers tell."""
    types = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    bodies = model.graph.node, *(function.node for function in model.functions)
    return any(_of_bytes(pattern, types) for nodes in bodies for pattern in _everywhere(nodes))


def _everywhere(nodes: Sequence[NodeProto]) -> Iterator[Pattern]:
    yield from _find(nodes).values()
    for node in nodes:
        for graph in subgraphs(node).values():
            yield from _everywhere(graph.node)


def _of_bytes(pattern: Pattern, types: Mapping[str, int]) -> bool:
    nodes = pattern.left[0], pattern.right[0]
    found = {types[name] for node in nodes for name in node.input if name in types}
    in_blocks = any(each.name == "block_size" and each.i for node in nodes for each in node.attribute)
    return found <= set(map(type_code, (INT8, UINT8, FLOAT32))) and not in_blocks
