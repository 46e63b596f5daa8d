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
    # No sum is -0, and neither adding to it nor clamping it makes one.
    signed_zero = group.source.op == "window_max"
    while tile not in group.writes and len(touches) < _MOST_TOUCHES:
        readers = [node for node in nodes for x in node.inputs if x is tile]
        if len(readers) != 1 or not _is_touch(node := readers[0], tile, group, memory, signed_zero):
            break
        touches.append((node.op, numbers.get(_other(node, tile), 0)))
        nodes.remove(node)
        tile, signed_zero = node.output, signed_zero or node.op == "multiply"
    if not nodes and group.writes == [tile] and memory[tile].col == 1:
        return Touches(touches, numbers[tile]), Program(isa, [], 0, 0)
    return Touches(touches), compile_program(group, memory, isa, rest=(tile, nodes))


def _other(node: Node, tile: Value) -> Value:
    return node.inputs[-1] if node.inputs[0] is tile else node.inputs[0]


def _is_touch(
    node: Node, tile: Value, group: Group, memory: Mapping[Value, Strides], signed_zero: bool
) -> bool:
    if node.op == "cast":
        return (tile.dtype, node.output.dtype) == (INT32, FLOAT32)
    other = _other(node, tile)
    if other not in group.reads or not (memory[other].col == 1 or memory[other] == (0, 0)):
        return False
    if tile.dtype == INT32:
        return node.op == "subtract" and node.inputs[0] is tile
    if node.op not in ("maximum", "minimum") or other.data is None or other.data.size != 1:
        return node.op in ("add", "multiply")
    # A tile compares once, which follows rule 9 unless the bound is NaN or meets a zero of the other sign.
    bound = other.data.item()
    return not (np.isnan(bound) or (bound == 0 and (signed_zero or np.signbit(bound))))
