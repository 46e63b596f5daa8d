"""Lets constant folding compute its large products and fused multiply-adds with the cpu backend."""

from collections.abc import Sequence
from functools import partial

from oxfuse.backends.discovery import find_backend
from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.graph import dims
from oxfuse.graph.builder import Builder
from oxfuse.graph.dtypes import Data
from oxfuse.graph.model import Node
from oxfuse.graph.primitives import multiply_adds
from oxfuse.graph.sizes import STATIC
from oxfuse.graph.spec import Spec
from oxfuse.passes.manager import Pass, pipeline
from oxfuse.passes.tuning import UNLIMITED
from oxfuse.plan.schedule import can_plan

# With fewer, planning a product takes longer than NumPy does.
_MIN_MULTIPLY_ADDS = 1 << 16
# About a tenth of a second.
_MAX_MULTIPLY_ADDS = 1 << 32


def passes_with_kernels(threads: int | None) -> dict[str, Pass]:
    return pipeline(partial(_evaluate, threads=threads), _MAX_MULTIPLY_ADDS)


def _evaluate(node: Node, operands: Sequence[Data], threads: int | None) -> list[Data]:
    work = dims.product(node.output.shape) if node.op == "fma" else multiply_adds(node)
    if STATIC[work] < _MIN_MULTIPLY_ADDS or not can_plan(node):
        return evaluate(node, operands)
    builder = Builder(UNLIMITED)
    inputs = [builder.input(Spec(x.shape, x.dtype, f"x{i}")) for i, x in enumerate(operands)]
    graph = builder.finish(builder.emit(node.op, *inputs, **node.attributes).outputs, ["y"])
    return list(find_backend("cpu").compile(graph, threads=threads).run(operands))
