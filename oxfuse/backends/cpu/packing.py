"""The forms in which kernels read weights: row-major, or in the panels of a GEMM's right operand."""

import math
from dataclasses import dataclass

import numpy as np

from oxfuse._kernels.microkernels import MacroKernel
from oxfuse.graph.dtypes import Data, DType
from oxfuse.weights.packed import packed, streamed_bytes
from oxfuse.weights.store import SMALL, Weight


def row_major(weight: Weight) -> Data:
    def lay_out(weight: Weight) -> Data:
        return np.require(weight.array(), requirements=["C", "A"])

    if weight.size <= SMALL:
        return lay_out(weight)
    elements = packed(weight, "row-major", lay_out)
    weight.rely_on(lambda: elements)
    return elements


@dataclass(frozen=True, eq=False)
class Panels:
    """Some matrices, each packed as _kernels/microkernels.pyx describes."""

    memory: Data
    """The bytes of each matrix: [*batch, bytes]."""
    dtype: DType
    shape: tuple[int, ...]
    """Of the weight: [*batch, *terms, columns]."""
    width: int
    """The columns of a panel."""
    interleaved: int
    """How many terms of a column lie side by side."""
    fits_7_bits: bool
    """Quantizers often keep bytes that small, for which most processors have a faster instruction."""

    def unpack(self) -> Data:
        batch, cols = self.memory.shape[:-1], self.shape[-1]
        depth = math.prod(self.shape[len(batch) : -1]) // self.interleaved
        matrices = np.empty((*batch, depth, self.interleaved, cols), self.dtype)
        items = self.memory.view(self.dtype)
        for col in range(0, cols if matrices.size else 0, self.width):
            panel = items[..., col * depth * self.interleaved : (col + self.width) * depth * self.interleaved]
            rows = panel.reshape(*batch, depth, -1, self.interleaved)[..., : cols - col, :]
            matrices[..., col : col + self.width] = rows.swapaxes(-1, -2)
        return matrices.reshape(self.shape)


def in_panels(weight: Weight, batch_rank: int, macro: MacroKernel) -> Panels:
    """The weight has the shape [*batch, *terms, columns]. It gives up its own copy of the elements."""
    layout = "panels", batch_rank, macro.size
    panels = packed(weight, layout, lambda weight: _pack(weight.array(), batch_rank, macro))
    weight.rely_on(panels.unpack)
    return panels


def _pack(elements: Data, batch_rank: int, macro: MacroKernel) -> Panels:
    batch, cols = elements.shape[:batch_rank], elements.shape[-1]
    depth = math.prod(elements.shape[batch_rank:-1])
    size = macro.packed_size(depth, cols)
    memory = streamed_bytes(math.prod(batch) * size).reshape(*batch, size)
    for index in np.ndindex(*batch):
        terms = elements[index]
        if terms.strides[-1] == max(terms.strides):
            # As for a convolution's filters. NumPy then copies within each column, and never transposes.
            terms = np.moveaxis(terms, -1, 0).reshape(cols, depth).T
        macro.pack_matrix(terms.reshape(depth, cols), memory[index])
    interleaved = macro.size // elements.itemsize
    small = interleaved > 1 and bool(elements.min(initial=0) >= -64 and elements.max(initial=0) <= 64)
    return Panels(memory, elements.dtype, elements.shape, macro.width, interleaved, small)
