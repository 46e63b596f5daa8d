"""One GPU and its memory, through NVIDIA's driver."""

from __future__ import annotations

import gc
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver

from oxfuse.backends.cuda.compiler import toolchain
from oxfuse.backends.cuda.properties import DeviceProperties
from oxfuse.errors import BackendError, OutOfMemory
from oxfuse.graph.dtypes import Data

# The oldest that CUDA 13 compiles for.
_OLDEST_ARCH = 75
# Dropped results keep their blocks for the next run, since the driver is slow to allocate.
# There is room for those of one run, and this many more.
_SPARE_BLOCKS = 32
# The driver gives no less.
_MIN_BLOCK = 512


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of a driver function, or its failure as an error."""
    status, *results = function(*arguments)
    if not status:
        return results[0] if results else None
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfMemory("the GPU is out of memory")
    raise BackendError(f"the GPU's driver failed in {function.__name__}: {status.name}")


def _properties(number: int) -> DeviceProperties:
    call(driver.cuInit, 0)
    if number >= (count := call(driver.cuDeviceGetCount)):
        raise BackendError(f"there is no GPU {number}; this machine has {count}")
    handle = call(driver.cuDeviceGet, number)

    def attribute(name: str) -> int:
        key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(driver.cuDeviceGetAttribute, key, handle))

    arch = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
    if arch < _OLDEST_ARCH:
        raise BackendError(f"GPU {number} has the compute capability {arch / 10}, not at least 7.5")
    return DeviceProperties(
        arch, attribute("MULTIPROCESSOR_COUNT"), attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
    )


class Device:
    """Driver calls belong inside `with device:`, which leaves the thread's own context as it found it."""

    def __init__(self, number: int) -> None:
        self.number, self.properties = number, _properties(number)
        # PyTorch, JAX and CuPy use the primary context too, so addresses mean the same to all.
        self._context = call(driver.cuDevicePrimaryCtxRetain, call(driver.cuDeviceGet, number))
        self._free_list: deque[Block] = deque()
        self.most_results = 0
        """Of any graph that has been compiled for it."""
        self.workspace_owners: weakref.WeakSet[Any] = weakref.WeakSet()
        """Whatever keeps memory for its next run, and has `release()` to give it up."""

    def __enter__(self) -> None:
        call(driver.cuCtxPushCurrent, self._context)

    def __exit__(self, *_: object) -> None:
        driver.cuCtxPopCurrent()

    def own(self, owner: object, destroy: Callable[[Any], Any], handle: Any) -> None:
        """Destroy a handle when its owner goes. At exit the driver does that itself."""
        weakref.finalize(owner, self._destroy, destroy, handle).atexit = False

    def _destroy(self, destroy: Callable[[Any], Any], handle: Any) -> None:
        # After a fork, or a failure that ended the context, there is nothing left to destroy.
        with suppress(BackendError), self:
            destroy(handle)

    def allocate(self, size: int) -> Block:
        try:
            return Block(self, size)
        except OutOfMemory:
            for owner in list(self.workspace_owners):
                owner.release()
            gc.collect()
            self._free_list.clear()
        try:
            return Block(self, size)
        except OutOfMemory:
            raise OutOfMemory(f"the GPU has no room for {size:,} bytes more") from None

    def recycle(self, size: int) -> Block:
        """A block from the free list if one fits, or else a new one."""
        # A little room lets sizes that creep, as in a loop, find their blocks again.
        size += -size % max(_MIN_BLOCK, 1 << size.bit_length() >> 5)
        # The last one to be dropped is where a CUDA graph points already.
        for block in reversed(self._free_list.copy()):
            if size <= block.size <= 2 * size:
                with suppress(ValueError):  # Another thread was quicker.
                    self._free_list.remove(block)
                    if block.lent:
                        call(driver.cuCtxSynchronize)
                        block.lent = False
                    return block
        return self.allocate(size)

    def take_back(self, block: Block) -> None:
        self._free_list.append(block)
        if len(self._free_list) > self.most_results + _SPARE_BLOCKS:
            with suppress(IndexError):  # Another thread has cleared it.
                self._free_list.popleft()

    def upload(self, array: Data) -> Block:
        block = self.allocate(array.nbytes)
        upload(block.address, array, 0)
        call(driver.cuStreamSynchronize, 0)
        return block


class Block:
    """Memory on a GPU, freed with this object."""

    def __init__(self, device: Device, size: int) -> None:
        self.size = size
        self.address = int(call(driver.cuMemAlloc, size)) if size else 0
        self.lent = False
        """Whether another library has had it, and may still have work queued on it."""
        if size:
            device.own(self, driver.cuMemFree, self.address)


def upload(address: int, array: Data, stream: Any) -> None:
    """The driver stages ordinary host memory before it returns, so a temporary copy may then go."""
    if array.size:
        array = np.ascontiguousarray(array)
        call(driver.cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes, stream)


def download(address: int, array: Data, stream: Any) -> None:
    """Fill a row-major array. It holds the elements once the stream has been synchronized."""
    if array.size:
        call(driver.cuMemcpyDtoHAsync, array.ctypes.data, address, array.nbytes, stream)


def copy_rows(target: tuple[int, int], source: tuple[int, int], width: int, count: int, stream: Any) -> None:
    """Within the GPU. Each end is an address and the bytes from one row to the next."""
    if width and (count == 1 or target[1] == source[1] == width):
        call(driver.cuMemcpyDtoDAsync, target[0], source[0], width * count, stream)
    elif width:
        rows = driver.CUDA_MEMCPY2D()
        rows.dstMemoryType = rows.srcMemoryType = driver.CUmemorytype.CU_MEMORYTYPE_DEVICE
        (rows.dstDevice, rows.dstPitch), (rows.srcDevice, rows.srcPitch) = target, source
        rows.WidthInBytes, rows.Height = width, count
        call(driver.cuMemcpy2DAsync, rows, stream)


@cache
def open_device(number: int) -> Device:
    return Device(number)


@cache
def default_device() -> int:
    """The first GPU that is new enough. If none is, the first one's reason is raised."""
    call(driver.cuInit, 0)
    for number in range(call(driver.cuDeviceGetCount)):
        with suppress(BackendError):
            _properties(number)
            return number
    _properties(0)
    return 0


@cache
def why_no_device() -> str | None:
    """It makes no context, which would take memory on the GPU."""
    try:
        default_device()
        version = call(driver.cuDriverGetVersion)
    except BackendError as error:
        return error.message
    except RuntimeError:
        return "NVIDIA's driver is not installed"
    if version < 13000:
        return f"NVIDIA's driver is for CUDA {version // 1000}.{version % 1000 // 10}, not 13 or later"
    try:
        toolchain()
    except RuntimeError:
        return "NVRTC is not installed; install oxfuse[cuda]"
    return None
