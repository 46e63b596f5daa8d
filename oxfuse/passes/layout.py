"""The layout pass: a chain of transposes becomes at most one, and so does a chain of reshapes."""

from oxfuse.graph.dims import Shape
from oxfuse.graph.draft import Draft
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.rewrite import rewrite


def merge_layouts(graph: Graph) -> tuple[Graph, int]:
    return rewrite(graph, _merge)


def _merge(draft: Draft, node: Node) -> list[Value] | None:
    if node.op == "reshape":
        (x,), shape = node.inputs, node.output.shape
        return [reshaped(draft, x, shape)] if x.shape == shape or made_by(draft, x, node.op) else None
    if node.op == "transpose":
        (x,), perm = node.inputs, node.attributes["perm"]
        return [transposed(draft, x, perm)] if _is_identity(perm) or made_by(draft, x, node.op) else None
    return None


def made_by(draft: Draft, x: Value, op: str) -> Node | None:
    node = draft.producers[x]
    return node if node is not None and node.op == op else None


def reshaped(draft: Draft, x: Value, shape: Shape) -> Value:
    """The node before has been merged already, so one step back reaches the chain's start."""
    if before := made_by(draft, x, "reshape"):
        x = before.inputs[0]
    return x if x.shape == shape else draft.emit("reshape", x, shape=shape).output


def transposed(draft: Draft, x: Value, perm: tuple[int, ...]) -> Value:
    if before := made_by(draft, x, "transpose"):
        x, perm = before.inputs[0], tuple(before.attributes["perm"][axis] for axis in perm)
    return x if _is_identity(perm) else draft.emit("transpose", x, perm=perm).output


def _is_identity(perm: tuple[int, ...]) -> bool:
    return perm == tuple(range(len(perm)))
