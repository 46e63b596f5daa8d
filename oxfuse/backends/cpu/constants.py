"""Constants in the form that the kernels read."""

import math

import numpy as np

from oxfuse._kernels.panels import Multiplier
from oxfuse.graph.dtypes import Data
from oxfuse.graph.mapping import evict
from oxfuse.graph.sizes import STATIC
from oxfuse.plan.contents import contents
from oxfuse.plan.views import Buffer, View, dense_strides

_CACHE_LINE = 64
_LARGEST_BLOCK = 64 << 20


def contiguous(array: Data) -> Data:
    """The array itself, unless it is strided or misaligned."""
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


class Packer:
    """Lays constant right operands out in panels. It hands out their places first, and fills them later."""

    def __init__(self) -> None:
        self.waiting: list[tuple[View, int | None, Multiplier, Data]] = []
        self._places: dict[tuple[View, int | None, Multiplier], View] = {}
        self._free: Data = np.empty(0, np.uint8)
        self._taken = 0

    def place(self, view: View, multiplier: Multiplier, groups: int | None = None) -> View:
        """Where a fixed view will lie, as one row whose stride leads from a column to its panel.

        With `groups` it is a convolution's weights, which become a matrix for each group.
        """
        if (view, groups, multiplier) not in self._places:
            *batch, depth, cols = STATIC.shape(view.shape)
            if groups:
                batch, depth, cols = [groups], math.prod(batch) * depth, cols // groups
            size = multiplier.packed_size(depth * view.dtype.itemsize, cols)
            packed = self._allocate(math.prod(batch) * size).reshape(*batch, size)
            self.waiting.append((view, groups, multiplier, packed))
            items = packed.view(view.dtype)
            strides = (*dense_strides(tuple(batch), items.shape[-1]), 0, depth)
            self._places[view, groups, multiplier] = View(
                Buffer(view.dtype, items.shape, items), (*batch, 1, cols), strides
            )
        return self._places[view, groups, multiplier]

    def _allocate(self, size: int) -> Data:
        """From ever larger blocks, which get huge pages: those are quicker both to fill and to stream."""
        if size > self._free.size:
            block = np.empty(max(size, min(self._taken, _LARGEST_BLOCK)) + _CACHE_LINE, np.uint8)
            self._free = block[-block.ctypes.data % _CACHE_LINE :]
        memory, self._free = self._free[:size], self._free[size:]
        self._taken += size
        return memory

    def fill(self) -> None:
        """The largest goes first, while there is least else in memory."""
        self._places.clear()
        self.waiting.sort(key=lambda job: job[-1].size)
        while self.waiting:
            _pack(*self.waiting[-1])
            self.waiting.pop()


def _pack(view: View, groups: int | None, multiplier: Multiplier, packed: Data) -> None:
    original = matrices = contents(view)  # The copy loops take any alignment.
    if groups:
        *window, channels = matrices.shape
        matrices = matrices.reshape(math.prod(window), groups, channels // groups).swapaxes(0, 1)
    for index in np.ndindex(*packed.shape[:-1]):
        multiplier.pack_matrix(matrices[index][..., None].view(np.uint8), packed[index])
    evict(original)
