"""Gives a batched product back the batch axes that were merged for it.

PyTorch multiplies `[batch, heads, ...]` as `[batch * heads, ...]`. Where heads lie inside positions, that
copies each operand and the result, and it hides attention from fusion.
"""

from collections import defaultdict

from oxfuse.graph import dims
from oxfuse.graph.builder import Builder
from oxfuse.graph.dims import Shape
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.rewrite import rewrite
from oxfuse.passes.layout import made_by, reshaped, transposed


def split_batches(graph: Graph) -> tuple[Graph, int]:
    shapes = _split_shapes(graph)

    def split(builder: Builder, node: Node) -> list[Value]:
        operands = [_with_batch(builder, x, shapes[node.output][:-2]) for x in node.inputs]
        return [reshaped(builder, builder.emit("matmul", *operands).output, node.output.shape)]

    return rewrite(graph, split, only=lambda node: node.outputs[0] in shapes)


def _split_shapes(graph: Graph) -> dict[Value, Shape]:
    """For each product that is read only with its one batch axis split, that shape."""
    read_as: dict[Value, set[Shape]] = defaultdict(set, {y: {y.shape} for y in graph.results})
    for node in graph.nodes:
        for x in node.inputs:
            read_as[x].add(node.output.shape if node.op == "reshape" else x.shape)
    shapes = {}
    for node in graph.nodes:
        if node.op == "matmul" and len(read_as[node.output]) == 1:
            (shape,), merged = read_as[node.output], node.output.shape
            splits = len(shape) > 3 and (dims.product(shape[:-2]), *shape[-2:]) == merged
            if splits and all(x.shape[:-2] == merged[:-2] for x in node.inputs):
                shapes[node.output] = shape
    return shapes


def _with_batch(builder: Builder, x: Value, batch: Shape) -> Value:
    if (before := made_by(builder, x, "transpose")) and before.attributes["perm"] == (0, 2, 1):
        rank = len(batch)
        return transposed(
            builder, _with_batch(builder, before.inputs[0], batch), (*range(rank), rank + 1, rank)
        )
    return reshaped(builder, x, (*batch, *x.shape[-2:]))
