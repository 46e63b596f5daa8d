"""The one cache of packed weights. Every plan that needs a weight in some form gets the same copy.

A form stays for as long as a plan or a weight uses it, and no longer.
"""

import mmap
import threading
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from oxfuse._kernels.memory import aligned_bytes
from oxfuse.numerics._types import Array
from oxfuse.weights.store import Weight

Form = TypeVar("Form")

_forms: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


def packed(weight: Weight, layout: Hashable, pack: Callable[[Weight], Form]) -> Form:
    """`layout` names the format and the device, and so all that `pack` depends on beside the weight."""
    key = weight.key, layout
    form: Form | None = _forms.get(key)
    return _forms.setdefault(key, pack(weight)) if form is None else form


_HUGE_PAGE = 2 << 20
_BLOCK_BYTES = 16 * _HUGE_PAGE
# Anything smaller would waste much of its last page.
_MIN_IN_A_BLOCK = 16 << 10


class _Block(threading.local):
    mapping: Callable[[], mmap.mmap | None] = staticmethod(lambda: None)
    taken = 0


_block = _Block()


def streamed_bytes(size: int) -> Array:
    """Zeros that start a cache line. They come from blocks that get huge pages, which stream faster."""
    if size < _MIN_IN_A_BLOCK:
        piece = aligned_bytes(size)
        piece.fill(0)
        return piece
    mapping = _block.mapping()
    if mapping is None or _block.taken + size > len(mapping):
        mapping = _huge_pages(max(size, _BLOCK_BYTES) + _HUGE_PAGE)
        address = np.frombuffer(mapping, np.uint8).ctypes.data
        _block.mapping, _block.taken = weakref.ref(mapping), -address % _HUGE_PAGE
    piece = np.frombuffer(mapping, np.uint8, size, _block.taken)
    # Another model may keep the block alive, so each piece gives its own pages back.
    weakref.finalize(piece, mapping.madvise, mmap.MADV_DONTNEED, _block.taken, size).atexit = False
    _block.taken += size + -size % mmap.PAGESIZE
    return piece


def _huge_pages(size: int) -> mmap.mmap:
    """Straight from the system: malloc may hand out memory that already has small pages."""
    try:
        mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"there is no room for {size} bytes of weights") from error
    with suppress(AttributeError, OSError):  # Not every system has them.
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return mapping
