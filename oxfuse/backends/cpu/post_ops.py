"""Splits a GEMM's epilogue into post-ops, which a micro-kernel applies in registers, and bytecode."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oxfuse._kernels.fused import Bytecode
from oxfuse._kernels.gemm import MAX_POST_OPS
from oxfuse._kernels.microkernels import PostOpKind
from oxfuse.backends.cpu.bytecode import Operands, compile_bytecode
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT32, INT32, WIDE_FLOATS
from oxfuse.graph.model import Node, Value
from oxfuse.numerics.reductions import CHUNK
from oxfuse.plan.steps import Gemm

# Micro-kernels read and write whole vectors of this many bytes.
_VECTOR_BYTES = 32
_KINDS = {
    "add": PostOpKind.ADD,
    "multiply": PostOpKind.MULTIPLY,
    "maximum": PostOpKind.AT_LEAST,
    "minimum": PostOpKind.AT_MOST,
}
_INTEGER_KINDS = {
    "add": PostOpKind.INTEGER_ADD,
    "subtract": PostOpKind.INTEGER_SUBTRACT,
    "cast": PostOpKind.TO_FLOAT,
}


class PostOp(NamedTuple):
    kind: PostOpKind
    operand: int


class Epilogue(NamedTuple):
    post_ops: list[PostOp]
    destination: int | None
    """The operand that takes the results, where the post-ops are all there is to do."""
    epilogue: Bytecode


def split_epilogue(step: Gemm, memory: Operands, cols: Dim, isa: str) -> Epilogue:
    program, sums, op = step.epilogue, step.sums, step.nodes[0].op
    in_vectors = sums.dtype in WIDE_FLOATS or op in ("matmul_bytes", "convolve_bytes")
    if not (
        in_vectors
        and dims.at_most(step.work.depth, CHUNK)
        and cols * sums.dtype.itemsize % _VECTOR_BYTES == 0
    ):
        return Epilogue([], None, compile_bytecode(program, memory, isa, sums))

    post_ops: list[PostOp] = []
    nodes = list(program.nodes)
    # No sum is -0, and neither adding to it nor clamping it makes one.
    signed_zero = op == "window_max"
    while sums not in program.stores and len(post_ops) < MAX_POST_OPS:
        readers = [node for node in nodes for x in node.inputs if x is sums]
        if len(readers) != 1 or not _is_post_op(node := readers[0], sums, memory, signed_zero):
            break
        other = memory.loads.get(_other(node, sums))
        post_ops.append(
            PostOp((_INTEGER_KINDS if sums.dtype == INT32 else _KINDS)[node.op], other.number if other else 0)
        )
        nodes.remove(node)
        sums, signed_zero = node.output, signed_zero or node.op == "multiply"
    if not nodes and list(program.stores) == [sums] and memory.stores[sums].col == 1:
        return Epilogue(post_ops, memory.stores[sums].number, Bytecode([], 0, 0))
    return Epilogue(post_ops, None, compile_bytecode(replace(program, nodes=tuple(nodes)), memory, isa, sums))


def _other(node: Node, sums: Value) -> Value:
    return node.inputs[-1] if node.inputs[0] is sums else node.inputs[0]


def _is_post_op(node: Node, sums: Value, memory: Operands, signed_zero: bool) -> bool:
    if node.op == "cast":
        return (sums.dtype, node.output.dtype) == (INT32, FLOAT32)
    other = _other(node, sums)
    loaded = memory.loads.get(other)
    if loaded is None or not (loaded.col == 1 or (loaded.row, loaded.col) == (0, 0)):
        return False
    if sums.dtype == INT32:
        return node.op == "add" or (node.op == "subtract" and node.inputs[0] is sums)
    if node.op not in ("maximum", "minimum") or other.weight is None or other.weight.size != 1:
        return node.op in ("add", "multiply")
    # A post-op compares once, which follows rule 9 unless the bound is NaN or meets a zero of the other sign.
    bound = other.weight.array().item()
    return not (np.isnan(bound) or (bound == 0 and (signed_zero or np.signbit(bound))))
