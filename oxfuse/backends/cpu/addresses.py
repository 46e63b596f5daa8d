"""How a step's operands are written as words."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from oxfuse._kernels.step import Step as Kernel
from oxfuse.backends.cpu.constants import Packer, contiguous
from oxfuse.backends.cpu.programs import Strides
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import Data
from oxfuse.graph.model import Value
from oxfuse.plan.groups import Group
from oxfuse.plan.schedule import Step
from oxfuse.plan.space import Space
from oxfuse.plan.views import Buffer, View

Lowered: TypeAlias = tuple[Kernel, list[Dim]]


class Addresses:
    """Numbers the buffers of one executable."""

    def __init__(self, places: Sequence[Sequence[Buffer]]) -> None:
        """The buffers of one place take turns in the same memory."""
        self.constants: list[Data] = []
        """Those that a kernel reads. One that only products read is kept packed, and no other way."""
        self.packer = Packer()
        self._numbers = {buffer: i for i, shared in enumerate(places) for buffer in shared}
        self._first_constant = len(places)

    def of(self, view: View) -> list[Dim]:
        buffer = view.buffer
        if buffer not in self._numbers:
            assert buffer.data is not None
            self._numbers[buffer] = self._first_constant + len(self.constants)
            self.constants.append(contiguous(buffer.data))
        return [self._numbers[buffer], view.offset * view.dtype.itemsize]

    def of_space(self, space: Space, views: Sequence[View]) -> list[Dim]:
        sizes = [axis.size for axis in space.outer]
        words = [len(sizes), len(views), dims.product(sizes), space.rows.size, space.cols.size, *sizes]
        for i, view in enumerate(views):
            words += self.of(view)
            words += [
                axis.strides[i] * view.dtype.itemsize for axis in (space.rows, space.cols, *space.outer)
            ]
        return words


def program_operands(step: Step, group: Group) -> dict[Value, View]:
    """What a program reads and writes, stretched over its domain."""
    return {value: step.views[value].broadcast(group.domain) for value in (*group.reads, *group.writes)}


def block_strides(space: Space, operands: Mapping[Value, View], first: int = 0) -> dict[Value, Strides]:
    """Of the space's operands from number `first` on."""
    rows, cols = space.rows.strides, space.cols.strides
    return {value: Strides(rows[i], cols[i]) for i, value in enumerate(operands, first)}
