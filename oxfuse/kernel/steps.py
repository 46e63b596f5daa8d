"""The steps of a plan as programs, and so as kernels."""

from typing import NamedTuple

from oxfuse.graph.model import Value
from oxfuse.graph.views import Buffer, View
from oxfuse.kernel.builder import KernelBuilder, Scalar
from oxfuse.kernel.lowering import LANES, for_each, lower
from oxfuse.kernel.program import Program
from oxfuse.kernel.ssa import Kernel
from oxfuse.plan.steps import FusedProgram, Numbers


class Scratch(Buffer):
    """Memory that lives for one step."""


class Lowered(NamedTuple):
    kernel: Kernel
    buffers: list[Buffer]
    """The kernel's last parameters. Whatever runs it gives those before them."""


def as_program(fused: FusedProgram) -> tuple[Program, list[Buffer]]:
    """With the buffers that it uses. A constant of one element needs none."""
    used = dict.fromkeys(view.buffer for view in (*fused.loads.values(), *fused.stores.values()))
    buffers = [buffer for buffer in used if buffer.weight is None or buffer.weight.size != 1]
    parameters: dict[Buffer | Value, str] = {buffer: f"buffer{i}" for i, buffer in enumerate(buffers)}
    stores, axis = list(fused.stores.items()), -1 if fused.whole_rows else None
    return Program("fused", fused.domain, parameters, fused.loads, fused.nodes, stores, axis), buffers


def lower_fused(fused: FusedProgram) -> Lowered:
    program, buffers = as_program(fused)
    return Lowered(lower(program), buffers)


def lower_numbers(step: Numbers) -> Lowered:
    view = step.result
    k = KernelBuilder(step.name, LANES)
    result = k.buffer("result", view.dtype)

    def write(index: Scalar) -> None:
        number = index
        for i, size in enumerate(step.values):
            number = k.apply("where", index == i, k.extent(size), number)
        result[k.extent(view.offset) + index] = number

    return Lowered(for_each(k, view.shape[0], write), [view.buffer])


def lower_copy(source: View, target: View) -> Lowered:
    x = Value(source.dtype, source.shape)
    return lower_fused(FusedProgram(x.shape, {x: source}, (), {x: target}))
