"""The one cache of packed weights. Every plan that needs a weight in some form gets the same copy.

A form stays for as long as a plan or a weight uses it, and no longer.
"""

import threading
import weakref
from collections.abc import Callable, Hashable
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
_BLOCK_BYTES = 8 * _HUGE_PAGE
# Anything smaller would gain little from a block, and might be all that keeps it alive.
_MIN_IN_A_BLOCK = 16 << 10


class _Block(threading.local):
    memory: Callable[[], Array | None] = staticmethod(lambda: None)
    taken = 0


_block = _Block()


def streamed_bytes(size: int) -> Array:
    """Zeros that start a cache line. They come from blocks that get huge pages, which stream faster."""
    if not _MIN_IN_A_BLOCK <= size <= _BLOCK_BYTES // 4:
        piece = aligned_bytes(size)
    else:
        memory = _block.memory()
        if memory is None or _block.taken + size > memory.size:
            memory = np.empty(_BLOCK_BYTES + _HUGE_PAGE, np.uint8)
            _block.memory, _block.taken = weakref.ref(memory), -memory.ctypes.data % _HUGE_PAGE
        piece = memory[_block.taken : _block.taken + size]
        _block.taken += size + -size % 64
    piece.fill(0)
    return piece
