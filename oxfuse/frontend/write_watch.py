"""Asks Linux whether a range of memory was written to, without reading it.

This is userfaultfd's asynchronous write protection with the PAGEMAP_SCAN ioctl, both from Linux 6.7.
The kernel notes the first write to each page and lets it through, so no handler runs and no write fails.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import platform
import re
import struct
import sys
import threading
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

if sys.platform == "linux":
    from fcntl import ioctl

# From <linux/userfaultfd.h>, <linux/fs.h> and <linux/mman.h>.
_SYS_USERFAULTFD = {"x86_64": 323, "aarch64": 282}
_UFFD_USER_MODE_ONLY, _UFFD_API = 1, 0xAA
_UFFD_FEATURE_WP_UNPOPULATED, _UFFD_FEATURE_WP_ASYNC = 1 << 13, 1 << 15
_UFFDIO_API, _UFFDIO_REGISTER, _UFFDIO_WRITEPROTECT = 0xC018AA3F, 0xC020AA00, 0xC018AA06
_UFFDIO_UNREGISTER = 0x8010AA01
_UFFDIO_REGISTER_MODE_WP, _UFFDIO_WRITEPROTECT_MODE_WP = 2, 1
_PAGEMAP_SCAN, _PM_SCAN_CHECK_WPASYNC = 0xC0606610, 2
_PAGE_IS_WRITTEN, _PAGE_IS_FILE = 2, 4
_MADV_POPULATE_WRITE = 23

# A watch may split a mapping in three, and a process may have only about 65,000 mappings.
_MAX_WATCHES = 4096
_GPU_DEVICES = (b"/dev/nvidia", b"/dev/kfd", b"/dev/dri/")

_watches: weakref.WeakSet[WriteWatch] = weakref.WeakSet()
_lock = threading.RLock()
# Where a scan describes the page that it found. Only the count is read.
_region = (ctypes.c_uint64 * 3)()


def watch_writes(low: int, high: int) -> WriteWatch | None:
    """Watch the addresses from `low` to `high` from now on. None if the kernel cannot."""
    start, end = low + -low % mmap.PAGESIZE, high - high % mmap.PAGESIZE
    with _lock:
        if start >= end or len(_watches) >= _MAX_WATCHES or (files := _open_files()) is None:
            return None
        # Pinning a watched page counts as a write, so it is enough to ask when a watch starts.
        if _may_have_pinned_pages():
            return None
        # Protecting a page erases the record that an overlapping watch has yet to read.
        for other in _overlapping(start, end):
            if not other.pages_untouched():
                other.armed = False
        watch = WriteWatch(low, start, end, high, files[1])
        _watches.add(watch)
        span = start, end - start
        try:
            ioctl(files[0], _UFFDIO_REGISTER, struct.pack("4Q", *span, _UFFDIO_REGISTER_MODE_WP, 0))
            ioctl(files[0], _UFFDIO_WRITEPROTECT, struct.pack("3Q", *span, _UFFDIO_WRITEPROTECT_MODE_WP))
        except OSError:
            return None
        weakref.finalize(watch, _release, start, end)
        return watch


def detach_from_files(spans: Iterable[tuple[int, int]]) -> None:
    """Copy any of these addresses that are a copy-on-write view of a file, so that they can be watched."""
    if _open_files() is None or _may_have_pinned_pages():
        return
    maps = re.findall(rb"^(\w+)-(\w+) rw.p \S+ \S+ [1-9]", Path("/proc/self/maps").read_bytes(), re.MULTILINE)
    mappings = [(int(start, 16), int(end, 16)) for start, end in maps]
    for low, high in spans:
        if any(start <= low and high <= end for start, end in mappings):
            first = low - low % mmap.PAGESIZE
            ctypes.CDLL(None).madvise(
                ctypes.c_void_p(first), ctypes.c_size_t(high - first), _MADV_POPULATE_WRITE
            )


class WriteWatch:
    """The pages from `start` to `end`, and the bytes around them. All must be mapped when it is asked."""

    def __init__(self, low: int, start: int, end: int, high: int, page_map: int) -> None:
        self.start, self.end, self.armed, self._page_map = start, end, True, page_map
        self._find_written = self._request(_PAGE_IS_WRITTEN)
        # The first and last page also hold other objects, so their bytes are compared instead.
        self._head = (ctypes.c_char * (start - low)).from_address(low)
        self._tail = (ctypes.c_char * (high - end)).from_address(end)
        self._edges = self._head.raw, self._tail.raw

    def untouched(self) -> bool:
        """True only if nothing was written."""
        return self.pages_untouched() and (self._head.raw, self._tail.raw) == self._edges

    def pages_untouched(self) -> bool:
        # `armed` is read again, since another thread may have protected these pages anew meanwhile.
        return self.armed and not self._finds(self._find_written) and self.armed

    def is_private(self) -> bool:
        """Whether no page that was read belongs to a file or shared memory, which others can write to."""
        return not self._finds(self._request(_PAGE_IS_FILE))

    def _request(self, category: int) -> bytes:
        """A `pm_scan_arg` that asks for the first page of this category."""
        pages = self.start, self.end, 0, ctypes.addressof(_region), 1, 1
        return struct.pack("12Q", 96, _PM_SCAN_CHECK_WPASYNC, *pages, 0, category, 0, category)

    def _finds(self, request: bytes) -> bool:
        try:
            return bool(ioctl(self._page_map, _PAGEMAP_SCAN, bytearray(request)))
        except OSError:
            return True


def _may_have_pinned_pages() -> bool:
    """A device writes to those behind the page tables. The kernel counts them, except for a GPU's driver."""
    status, maps = (Path("/proc/self", name).read_bytes() for name in ("status", "maps"))
    return bool(re.search(rb"VmPin:\s*[1-9]", status)) or any(name in maps for name in _GPU_DEVICES)


def _overlapping(start: int, end: int) -> list[WriteWatch]:
    return [watch for watch in list(_watches) if watch.start < end and start < watch.end]


def _release(start: int, end: int) -> None:
    """Leave the pages as they were found, unless another watch needs them."""
    with _lock, suppress(OSError):
        if not _overlapping(start, end) and (files := _open_files()):
            ioctl(files[0], _UFFDIO_UNREGISTER, struct.pack("2Q", start, end - start))


@functools.cache
def _open_files() -> tuple[int, int] | None:
    """This process's userfaultfd and page map, or None if the kernel lacks or forbids them."""
    number = _SYS_USERFAULTFD.get(platform.machine())
    if sys.platform != "linux" or number is None or sys.maxsize < 2**32:
        return None
    faults = ctypes.CDLL(None).syscall(number, os.O_CLOEXEC | _UFFD_USER_MODE_ONLY)
    if faults < 0:
        return None
    try:
        features = _UFFD_FEATURE_WP_ASYNC | _UFFD_FEATURE_WP_UNPOPULATED
        ioctl(faults, _UFFDIO_API, struct.pack("3Q", _UFFD_API, features, 0))
        return faults, os.open("/proc/self/pagemap", os.O_RDONLY)
    except OSError:
        os.close(faults)
        return None


def _after_fork() -> None:
    """A child inherits no protection, and its files still speak of the parent."""
    global _lock
    _lock = threading.RLock()
    for watch in list(_watches):
        watch.armed = False
    if _open_files.cache_info().currsize:
        for file in _open_files() or ():
            os.close(file)
    _open_files.cache_clear()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_after_fork)
