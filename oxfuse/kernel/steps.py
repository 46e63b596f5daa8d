"""The steps of a plan as programs, and so as kernels."""

from typing import NamedTuple

from oxfuse.graph.model import Node, Value
from oxfuse.kernel.builder import KernelBuilder, Scalar
from oxfuse.kernel.lowering import LANES, for_each, lower
from oxfuse.kernel.program import Program
from oxfuse.kernel.ssa import Kernel
from oxfuse.plan.schedule import Step
from oxfuse.plan.views import Buffer, View


class Lowered(NamedTuple):
    kernel: Kernel
    buffers: list[Buffer]
    """The kernel's last parameters. Whatever runs it gives those before them."""


def as_program(step: Step) -> tuple[Program, list[Buffer]]:
    """A step's fused nodes, and the buffers that they use. A constant of one element needs none."""
    group = step.group
    loads = {value: step.views[value] for value in group.reads}
    stores = [(value, step.views[value]) for value in group.writes]
    used = dict.fromkeys(step.views[value].buffer for value in (*group.reads, *group.writes))
    buffers = [buffer for buffer in used if buffer.data is None or buffer.data.size != 1]
    parameters: dict[Buffer | Value, str] = {buffer: f"buffer{i}" for i, buffer in enumerate(buffers)}
    axis = -1 if group.whole_rows else None
    return Program("fused", group.domain, parameters, loads, group.nodes, stores, axis), buffers


def lower_step(step: Step) -> Lowered:
    """The kernel of a group that has no source."""
    program, buffers = as_program(step)
    return Lowered(lower(program), buffers)


def lower_numbers(step: Step, node: Node) -> Lowered:
    """The kernel of "iota" or "sizes"."""
    view = step.views[node.output]
    k = KernelBuilder(node.op, LANES)
    result = k.buffer("result", view.dtype)

    def write(index: Scalar) -> None:
        number = index
        for i, size in enumerate(node.attributes.get("values", ())):
            number = k.apply("where", index == i, k.extent(size), number)
        result[k.extent(view.offset) + index] = number

    return Lowered(for_each(k, view.shape[0], write), [view.buffer])


def lower_copy(source: View, target: View) -> Lowered:
    x = Value(source.dtype, source.shape)
    parameters: dict[Buffer | Value, str] = {source.buffer: "source", target.buffer: "target"}
    program = Program("copy", x.shape, parameters, {x: source}, [], [(x, target)])
    return Lowered(lower(program), [source.buffer, target.buffer])
