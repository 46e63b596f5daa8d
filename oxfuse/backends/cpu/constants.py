"""Constants in the form that the kernels read."""

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from oxfuse._kernels.panels import Multiplier
from oxfuse.graph.dtypes import Data
from oxfuse.graph.sizes import Sizes
from oxfuse.plan.views import Buffer, View, dense_strides

_CACHE_LINE = 64
_STATIC = Sizes({})


def contiguous(array: Data) -> Data:
    """The array itself, unless it is strided or misaligned."""
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def contents(view: View) -> Data:
    """The elements of a fixed view, uncopied where possible."""
    data = view.buffer.data
    assert data is not None
    if view == view.buffer.whole():
        return data
    strides = [stride * data.itemsize for stride in _STATIC.shape(view.strides)]
    items = contiguous(data).reshape(-1).view(f"u{data.itemsize}")[_STATIC[view.offset] :]
    return as_strided(items, _STATIC.shape(view.shape), strides).view(data.dtype)


def pack(matrices: Data, multiplier: Multiplier) -> View:
    """A right operand in panels, as one row whose stride leads from a column to its panel."""
    matrices = matrices if matrices.flags.aligned else matrices.copy()
    *batch, depth, cols = matrices.shape
    size = multiplier.packed_size(depth * matrices.itemsize, cols)
    memory = np.empty(math.prod(batch) * size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    packed = memory[start : start + math.prod(batch) * size].reshape(*batch, size)
    for index in np.ndindex(*batch):
        multiplier.pack_matrix(matrices[index][..., None].view(np.uint8), packed[index])
    buffer = Buffer(matrices.dtype, (*batch, size // matrices.dtype.itemsize), packed.view(matrices.dtype))
    strides = dense_strides(tuple(batch), size // matrices.dtype.itemsize)
    return View(buffer, (*batch, 1, cols), (*strides, 0, depth))
