"""Copies of captured arrays, which all traces share, and whether an array still equals its copy."""

from __future__ import annotations

from collections.abc import Hashable
from pathlib import Path
from typing import Any, cast
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.array_utils import byte_bounds

from oxfuse.frontend.write_watch import WriteWatch, watch_writes
from oxfuse.graph.dtypes import Data
from oxfuse.weights.store import Weight, content_key

# Below this, comparing the bytes is quicker than asking the kernel.
_MIN_WATCHED_BYTES = 1 << 16

_copies: WeakValueDictionary[str, Weight] = WeakValueDictionary()
_snapshots: WeakValueDictionary[int, Snapshot] = WeakValueDictionary()


def shared_copy(array: Data) -> Weight:
    """Arrays with the same bits get the same weight, for as long as it lives."""
    key = content_key(array)
    return _copies.get(key) or _copies.setdefault(key, Weight.of(np.array(array, order="C"), key))


def as_numpy(source: Any) -> Data:
    """A view of any library's array. PyTorch gives one of a parameter only if it is detached."""
    if type(source) is np.ndarray:
        return source
    return np.asarray(source.detach() if getattr(source, "requires_grad", False) is True else source)


def snapshot_of(source: Any) -> Snapshot:
    """`source` is anything that `as_numpy` reads. A snapshot is reused until the contents change."""
    snapshot = _snapshots.get(id(source))
    if snapshot is None or not snapshot.is_current():
        snapshot = _snapshots[id(source)] = Snapshot(source)
    return snapshot


class Snapshot:
    def __init__(self, source: Any) -> None:
        array = as_numpy(source)
        self._source = source  # Kept alive, so that its id stays its own.
        self._layout = array.shape, array.strides, array.dtype
        # A mapped file may be far larger than memory, so its time of change stands for its contents.
        self._file = _read_only_file(array)
        self._stamp = _stamp(self._file) if self._file else None
        self._watch: tuple[int, WriteWatch] | None = None  # With the address of the first element.
        # While a watch is on, a hash is enough to tell whether a write changed anything.
        self._key: str | None = None
        self._bytes: bytes | None = None
        if not self._file:
            self._compare_and_watch(array)

    @property
    def is_cheap(self) -> bool:
        """Whether `is_current` reads little."""
        return self._bytes is None or len(self._bytes) < _MIN_WATCHED_BYTES

    def is_current(self) -> bool:
        """Whether the array still has these bits, whichever view or library may have written to it."""
        array = as_numpy(self._source)
        if (array.shape, array.strides, array.dtype) != self._layout:
            return False
        if self._file:
            return _stamp(self._file) == self._stamp
        if self._bytes is not None:
            return self._bytes.startswith(cast("bytes", array.ravel("A")))  # A memcmp, with no copy.
        if (watch := self._watch) and array.ctypes.data == watch[0] and watch[1].untouched():
            return True
        return self._compare_and_watch(array)

    def _compare_and_watch(self, array: Data) -> bool:
        # The watch starts first, so that no write falls between the two.
        watch = watch_writes(*byte_bounds(array)) if array.nbytes >= _MIN_WATCHED_BYTES else None
        elements = array.ravel("A")
        if self._key is not None and content_key(elements) != self._key:
            return False
        if watch and watch.is_private():
            self._key, self._watch = self._key or content_key(elements), (array.ctypes.data, watch)
        else:
            self._bytes, self._watch = elements.tobytes(), None
        return True


def _read_only_file(array: Data) -> Path | None:
    owner: object = array
    while isinstance(owner, np.ndarray):
        if isinstance(owner, np.memmap) and owner.mode == "r" and owner.filename:
            return Path(owner.filename)
        owner = owner.base
    return None


def _stamp(path: Path) -> Hashable:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
