"""Turns each step of a plan into a kernel and its words. The kernels' sources give the words' order."""

from collections.abc import Callable

from oxfuse._kernels.indexing import CopyWords, Iota, Scatter, Take
from oxfuse._kernels.loops import has_loop
from oxfuse._kernels.program import Fused
from oxfuse.backends.cpu.addresses import Addresses, Lowered, block_strides, program_operands
from oxfuse.backends.cpu.products import lower_matmul, lower_windowed
from oxfuse.backends.cpu.programs import compile_program
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import INT64
from oxfuse.graph.model import Node
from oxfuse.graph.primitives import Kind, kind_of, stays_on_host
from oxfuse.plan.schedule import Step
from oxfuse.plan.space import free_space, row_space


def can_lower(node: Node) -> bool:
    if stays_on_host(node):
        return False
    if kind_of(node) in (Kind.ELEMENTWISE, Kind.REDUCTION, Kind.SCAN):
        return has_loop(node.op, node.inputs[-1].dtype, node.output.dtype)
    return kind_of(node) is Kind.VIEW or node.op == "concatenate" or node.op in _SOURCES


def lower(step: Step, addresses: Addresses, isa: str) -> Lowered:
    group = step.group
    if group.source is not None:
        return _SOURCES[group.source.op](step, group.source, addresses, isa)
    operands = program_operands(step, group)
    views = list(operands.values())
    space = (row_space if group.whole_rows else free_space)(group.domain, views)
    program = compile_program(group, block_strides(space, operands), isa)
    return Fused(program, group.whole_rows, space.transposes), addresses.of_space(space, views)


def _indexed(step: Step, node: Node, addresses: Addresses, axis: int) -> list[Dim]:
    table, indices = node.inputs[:2]
    outer, picked = dims.product(table.shape[:axis]), dims.product(table.shape[axis + 1 :])
    words = [word for value in (table, indices, node.output) for word in addresses.of(step.views[value])]
    return [*words, outer, table.shape[axis], dims.product(indices.shape), picked * table.dtype.itemsize]


def _take(step: Step, node: Node, addresses: Addresses, isa: str) -> Lowered:
    return Take(node.inputs[1].dtype == INT64), _indexed(step, node, addresses, node.attributes["axis"])


def _scatter(step: Step, node: Node, addresses: Addresses, isa: str) -> Lowered:
    _, indices, updates = node.inputs
    kernel = Scatter(indices.dtype == INT64, isa, node.attributes["combine"], updates.dtype)
    return kernel, _indexed(step, node, addresses, 0) + addresses.of(step.views[updates])


def _iota(step: Step, node: Node, addresses: Addresses, isa: str) -> Lowered:
    return Iota(), [*addresses.of(step.views[node.output]), *node.output.shape]


def _sizes(step: Step, node: Node, addresses: Addresses, isa: str) -> Lowered:
    return CopyWords(), [
        *addresses.of(step.views[node.output]),
        *node.output.shape,
        *node.attributes["values"],
    ]


_SOURCES: dict[str, Callable[[Step, Node, Addresses, str], Lowered]] = {
    "matmul": lower_matmul,
    "matmul_bytes": lower_matmul,
    "convolve": lower_windowed,
    "window_sum": lower_windowed,
    "window_max": lower_windowed,
    "take": _take,
    "scatter": _scatter,
    "iota": _iota,
    "sizes": _sizes,
}
