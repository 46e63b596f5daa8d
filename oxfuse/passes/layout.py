"""The layout pass: a chain of transposes becomes at most one, and so does a chain of reshapes."""

from oxfuse.graph.builder import Builder
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.rewrite import rewrite
from oxfuse.graph.views import matching_axes


def merge_layouts(graph: Graph) -> tuple[Graph, int]:
    return rewrite(graph, _merge)


def _merge(builder: Builder, node: Node) -> list[Value] | None:
    if node.op == "reshape":
        (x,), shape = node.inputs, node.output.shape
        return [reshaped(builder, x, shape)] if x.shape == shape or made_by(builder, x, node.op) else None
    if node.op == "transpose":
        (x,), perm = node.inputs, node.attributes["perm"]
        return [transposed(builder, x, perm)] if _is_identity(perm) or made_by(builder, x, node.op) else None
    return None


def made_by(builder: Builder, x: Value, op: str) -> Node | None:
    node = builder.producers[x]
    return node if node is not None and node.op == op else None


def reshaped(builder: Builder, x: Value, shape: Shape) -> Value:
    """The node before has been merged already, so one step back reaches the chain's start."""
    if before := made_by(builder, x, "reshape"):
        x = before.inputs[0]
    return x if x.shape == shape else builder.emit("reshape", x, shape=shape).output


def transposed(builder: Builder, x: Value, perm: tuple[int, ...]) -> Value:
    if before := made_by(builder, x, "transpose"):
        x, perm = before.inputs[0], tuple(before.attributes["perm"][axis] for axis in perm)
    return x if _is_identity(perm) else builder.emit("transpose", x, perm=perm).output


def broadcast_shape_after(before: Shape, after: Shape, operand: Shape) -> Shape | None:
    """The shape in which an operand broadcasts to `after` as it does to `before`, if there is one."""
    shape: list[Dim] = []
    for old, new in matching_axes(before, after):
        if operand[old] == before[old]:
            shape += after[new]
        elif all(size == 1 for size in operand[old]):
            shape += [1] * len(after[new])
        else:
            return None
    return tuple(shape)


def _is_identity(perm: tuple[int, ...]) -> bool:
    return perm == tuple(range(len(perm)))
