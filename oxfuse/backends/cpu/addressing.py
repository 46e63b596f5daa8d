"""Tells kernels where their operands lie: numbers the buffers, and every size that a binding fills in."""

from collections.abc import Sequence

from oxfuse._kernels.decoding import Decoder
from oxfuse._kernels.kernel import LoopNest, Operand, Size
from oxfuse.backends.cpu.packing import Panels, row_major
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import Data
from oxfuse.graph.views import Buffer, View
from oxfuse.plan.nests import Nest
from oxfuse.weights.encoded import Encoded


class Addressing:
    """Serves the kernels of one executable."""

    def __init__(self, places: Sequence[Sequence[Buffer]]) -> None:
        """The buffers of one place take turns in the same memory."""
        self.sizes: dict[Dim, Size] = {}
        self.constants: list[Data] = []
        """Those that a kernel reads. One that only GEMMs read is kept packed, and no other way."""
        self.forms: list[Panels | Encoded] = []
        """Other plans find these for as long as they are held."""
        self._numbers = {buffer: i for i, shared in enumerate(places) for buffer in shared}
        self._first_constant = len(places)

    def size(self, dim: Dim) -> Size:
        if dim not in self.sizes:
            self.sizes[dim] = Size(len(self.sizes))
        return self.sizes[dim]

    def add_constant(self, buffer: Buffer, elements: Data) -> None:
        self._numbers[buffer] = self._first_constant + len(self.constants)
        self.constants.append(elements)

    def decoder(self, matrix: Encoded, isa: str) -> Decoder:
        self.forms.append(matrix)
        return Decoder(matrix, isa)

    def operand(self, view: View, row: Dim = 0, step: Dim = 1, outer: Sequence[Dim] = ()) -> Operand:
        """Strides count elements."""
        buffer = view.buffer
        if buffer not in self._numbers:
            assert buffer.weight is not None
            self.add_constant(buffer, row_major(buffer.weight))
        offset, down, across, *others = (
            self.size(n * view.dtype.itemsize) for n in (view.offset, row, step, *outer)
        )
        return Operand(self._numbers[buffer], offset=offset, row=down, step=across, outer=others)

    def loop_nest(self, nest: Nest, views: Sequence[View]) -> LoopNest:
        operands = [
            self.operand(
                view, nest.rows.strides[i], nest.cols.strides[i], [axis.strides[i] for axis in nest.outer]
            )
            for i, view in enumerate(views)
        ]
        outer = [self.size(axis.size) for axis in nest.outer]
        return LoopNest(
            outer=outer, rows=self.size(nest.rows.size), cols=self.size(nest.cols.size), operands=operands
        )
