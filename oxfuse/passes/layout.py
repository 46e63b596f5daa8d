"""The layout pass: a chain of transposes becomes at most one, and so does a chain of reshapes."""

from oxfuse.graph.draft import Draft
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.rewrite import rewrite


def merge_layouts(graph: Graph) -> tuple[Graph, int]:
    return rewrite(graph, merge)


def merge(draft: Draft, node: Node) -> list[Value] | None:
    if node.op not in ("transpose", "reshape"):
        return None
    (x,) = node.inputs
    # The node before has been merged already, so one step back reaches the chain's start.
    before = draft.producers[x]
    if before is not None and before.op != node.op:
        before = None
    source = x if before is None else before.inputs[0]

    if node.op == "reshape":
        attributes = node.attributes
        unchanged = source.shape == node.output.shape
    else:
        perm = node.attributes["perm"]
        if before is not None:
            perm = tuple(before.attributes["perm"][axis] for axis in perm)
        attributes = {"perm": perm}
        unchanged = perm == tuple(range(len(perm)))
    if unchanged:
        return [source]
    return None if before is None else [draft.emit(node.op, source, **attributes).output]
