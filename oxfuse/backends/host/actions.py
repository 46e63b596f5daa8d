"""Which nodes have an action, and the actions other than those of text."""

from collections.abc import Sequence

import numpy as np

from oxfuse._kernels.lookup import Positions
from oxfuse._kernels.suppression import suppress
from oxfuse.backends.executable import Seed
from oxfuse.backends.routines import Action
from oxfuse.errors import index_out_of_range
from oxfuse.graph.dtypes import OBJECT, Data
from oxfuse.graph.model import Node
from oxfuse.graph.sizes import Sizes


def has_action(node: Node) -> bool:
    match node.op:
        case "reshape" | "take":
            return node.output.dtype == OBJECT
        case "string_split":
            return bool(node.attributes["by"] == "delimiter")
        case "lookup" | "count_ngrams":
            return all(table.weight for table in node.inputs[1:])
    return node.op in ("nonzero", "suppress", "string_concat", "string_case", "string_match", "tokenize")


def action_for(node: Node) -> Action:
    match node.op:
        case "reshape":
            shape = node.attributes["shape"]
            return lambda operands, sizes, seed: [operands[0].reshape(sizes.shape(shape))]
        case "take":
            return _take(node.attributes["axis"])
        case "nonzero":
            return lambda operands, sizes, seed: [*operands[0].nonzero()]
        case "suppress":
            return lambda operands, sizes, seed: [suppress(*operands)]
        case "lookup" if keys := node.inputs[1].weight:
            find = Positions(keys.array()).of
            return lambda operands, sizes, seed: [find(operands[0])]
    from oxfuse.backends.host.text import MAKERS  # Few models need them.

    return MAKERS[node.op](node, **node.attributes)


def _take(axis: int) -> Action:
    def run(operands: Sequence[Data], sizes: Sizes, seed: Seed) -> list[Data]:
        x, indices = operands
        try:
            if x.size:  # NumPy does not check the indices where there is nothing to take.
                taken = x.take(indices, axis)
                return [taken if type(taken) is np.ndarray else np.array(taken, OBJECT)]
        except IndexError:
            pass
        if (outside := indices[(indices < -x.shape[axis]) | (indices >= x.shape[axis])]).size:
            raise index_out_of_range(int(outside[0]), x.shape[axis])
        return [np.empty(x.shape[:axis] + indices.shape + x.shape[axis + 1 :], OBJECT)]

    return run
