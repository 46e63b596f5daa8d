"""The fused groups of a plan as programs, and so as kernels."""

from collections.abc import Sequence
from typing import NamedTuple

from oxfuse.graph.model import Value
from oxfuse.kernel.builder import KernelBuilder, Scalar
from oxfuse.kernel.elements import Elements, unravel
from oxfuse.kernel.lowering import lower
from oxfuse.kernel.program import Program
from oxfuse.kernel.ssa import Kernel
from oxfuse.plan.schedule import Step
from oxfuse.plan.space import product_space
from oxfuse.plan.views import Buffer, View


class Lowered(NamedTuple):
    kernel: Kernel
    buffers: list[Buffer]
    """The kernel's parameters."""


def _as_program(step: Step) -> tuple[Program, list[Buffer]]:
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
    program, buffers = _as_program(step)
    return Lowered(lower(program), buffers)


class Epilogue:
    """Writes what follows a product into a kernel that has the product's elements.

    `operands` are the views, over the group's domain, that the product itself walks; those numbered in
    `shared` must be the same for every row. They come first in `space`. `buffers` become the kernel's next
    parameters.
    """

    def __init__(
        self, k: KernelBuilder, step: Step, operands: Sequence[View] = (), shared: Sequence[int] = ()
    ) -> None:
        assert step.group.source is not None
        program, self.buffers = _as_program(step)
        self.space = product_space(program.domain, [*operands, *program.views()], shared)
        self._k, self._elements, self._product = k, Elements(k, program), step.group.source.output

    def write(self, value: Scalar, outer: Scalar, row: Scalar, column: Scalar) -> None:
        """Finish and store one element. `outer` counts the outer axes of `space` in row-major order."""
        space = self.space
        position = [*unravel(self._k, outer, space.outer), (space.rows, row), (space.cols, column)]
        self._elements.finish(position, {self._product: value})
