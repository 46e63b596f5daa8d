"""Splits a product's epilogue into what its register tiles can apply, and the program for the rest."""

from collections.abc import Mapping

import numpy as np

from oxfuse._kernels.program import Program
from oxfuse._kernels.touches import Touches
from oxfuse.backends.cpu.programs import Strides, compile_program
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT32, INT32, WIDE_FLOATS
from oxfuse.graph.model import Node, Value
from oxfuse.numerics.reductions import RUN
from oxfuse.plan.groups import Group

_MOST_TOUCHES = 8
# Tiles read and write whole vectors of this many bytes.
_VECTOR_BYTES = 32


def compile_epilogue(
    group: Group, memory: Mapping[Value, Strides], depth: Dim, cols: Dim, isa: str
) -> tuple[Touches, Program]:
    """For a product of `cols` columns whose chains have `depth` terms."""
    assert group.source is not None
    tile, nodes = group.source.output, list(group.nodes)
    numbers = {value: number for number, value in enumerate(memory)}
    in_vectors = tile.dtype in WIDE_FLOATS or group.source.op == "matmul_bytes"
    if not (in_vectors and dims.at_most(depth, RUN) and cols * tile.dtype.itemsize % _VECTOR_BYTES == 0):
        return Touches([]), compile_program(group, memory, isa)

    touches: list[tuple[str, int]] = []
    while tile not in group.writes:
        readers = [node for node in nodes for x in node.inputs if x is tile]
        found = _as_touches(readers[0], tile, group, memory) if len(readers) == 1 else []
        if not found or len(touches) + len(found) > _MOST_TOUCHES:
            break
        touches += [(op, numbers.get(operand, 0)) for op, operand in found]
        nodes.remove(readers[0])
        tile = readers[0].output
    if not nodes and group.writes == [tile] and memory[tile].col == 1:
        return Touches(touches, numbers[tile]), Program(isa, [], 0, 0)
    return Touches(touches), compile_program(group, memory, isa, rest=(tile, nodes))


def _as_touches(
    node: Node, tile: Value, group: Group, memory: Mapping[Value, Strides]
) -> list[tuple[str, Value]]:
    if node.op == "cast":
        return [("cast", tile)] if (tile.dtype, node.output.dtype) == (INT32, FLOAT32) else []
    if len(node.inputs) != 2:
        return []
    other = node.inputs[node.inputs[0] is tile]
    if other not in group.reads or not (memory[other].col == 1 or memory[other] == (0, 0)):
        return []
    if tile.dtype == INT32:
        return [("subtract", other)] if node.op == "subtract" and node.inputs[0] is tile else []
    if node.op in ("add", "multiply"):
        return [(node.op, other)]
    if node.op not in ("maximum", "minimum") or other.data is None or other.data.size != 1:
        return []
    # One comparison follows rule 9 unless the bound is NaN or -0, or a maximum has to turn -0 into +0.
    bound = other.data.item()
    if np.isnan(bound) or (bound == 0 and np.signbit(bound)):
        return []
    return [(node.op, other), *[("add", other)] * (node.op == "maximum" and bound == 0)]
