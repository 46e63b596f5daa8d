"""Weights that stay in their file."""

import mmap

import numpy as np
from numpy.lib.array_utils import byte_bounds

from oxfuse.graph.dtypes import Data


class MappedFile(mmap.mmap):
    """A read-only mapping. Its pages can be dropped at any time, since the file still has them."""


def evict(array: Data) -> None:
    """Take a mapped weight out of resident memory until it is next read. Other arrays are left alone."""
    owner: object = array
    while base := [getattr(owner, name) for name in ("base", "obj") if hasattr(owner, name)]:
        owner = base[0]
    if isinstance(owner, MappedFile) and array.size and hasattr(mmap, "MADV_DONTNEED"):
        origin = np.frombuffer(owner, np.uint8).ctypes.data
        start, end = (address - origin for address in byte_bounds(array))
        start -= start % mmap.PAGESIZE
        owner.madvise(mmap.MADV_DONTNEED, start, end - start)
