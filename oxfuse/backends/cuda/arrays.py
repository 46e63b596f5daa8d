"""Arrays in a GPU's memory: another library's, taken through DLPack, and our own, which it can take."""

from __future__ import annotations

import math
import weakref
from functools import lru_cache
from typing import Any

import numpy as np
from cuda.bindings import driver

from oxfuse._kernels.dlpack import make_capsule
from oxfuse.backends.cuda import dlpack
from oxfuse.backends.cuda.device import Block, Device, call, download, open_device
from oxfuse.backends.cuda.launches import run_once
from oxfuse.backends.cuda.source import Launch
from oxfuse.backends.cuda.statements import plain_launch
from oxfuse.errors import BackendError, TypeRule
from oxfuse.graph import dims
from oxfuse.graph.device_buffers import DeviceBuffer
from oxfuse.graph.dtypes import Data, DType
from oxfuse.graph.sizes import Sizes
from oxfuse.graph.views import Buffer, View, dense_strides
from oxfuse.kernel.steps import lower_copy

# Kernels move this many bytes at once.
ALIGNMENT = 16


class DeviceArray(DeviceBuffer):
    """A row-major array on a GPU. DLPack shares it, and `numpy.asarray` copies it to the host."""

    def __init__(
        self, device: Device, address: int, shape: tuple[int, ...], dtype: DType, owner: object
    ) -> None:
        self.shape, self.dtype, self.address, self.gpu = shape, dtype, address, device
        self._owner = owner
        self.is_foreign = not isinstance(owner, Block)
        self._base: DeviceArray | None = None  # Its block is used again as soon as it goes.

    @classmethod
    def empty(cls, device: Device, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        block = device.recycle(math.prod(shape) * dtype.itemsize)
        array = cls(device, block.address, shape, dtype, block)
        weakref.finalize(array, device.take_back, block).atexit = False
        return array

    @classmethod
    def zeros(cls, device: Device, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        with device:
            block = device.allocate(math.prod(shape) * dtype.itemsize)
            call(driver.cuMemsetD8, block.address, 0, block.size)
            call(driver.cuStreamSynchronize, 0)
        return cls(device, block.address, shape, dtype, block)

    def rows(self, start: int, stop: int) -> DeviceArray:
        chosen, rest = range(self.shape[0])[start:stop], self.shape[1:]
        address = self.address + chosen.start * math.prod(rest) * self.dtype.itemsize
        if address % ALIGNMENT:
            raise TypeRule(f"a view on a GPU must start at a multiple of {ALIGNMENT} bytes")
        view = DeviceArray(self.gpu, address, (len(chosen), *rest), self.dtype, self._owner)
        view._base = self
        return view

    @classmethod
    def copy_of(cls, array: Data, device: Device) -> DeviceArray:
        with device:
            block = device.upload(array)
        return cls(device, block.address, array.shape, array.dtype, block)

    def beside(self, array: Data) -> DeviceArray:
        return self.copy_of(array, self.gpu)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Data:
        if copy is False:
            raise TypeRule("an array on a GPU cannot become a NumPy array without a copy")
        array = np.empty(self.shape, self.dtype)
        self.synchronize()
        with self.gpu:
            download(self.address, array, 0)
            call(driver.cuStreamSynchronize, 0)
        return array

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.gpu.number

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """oxfuse's own work on it is complete, so the stream has nothing to wait for."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("the array is shared where it lies; numpy.asarray copies it to the host")
        tensor = dlpack.describe(self.address, self.shape, self.dtype, self.gpu.number)
        if isinstance(self._owner, Block):
            self._owner.lent = True
        return make_capsule(tensor, self, versioned=max_version is not None and max_version[0] >= 1)

    def synchronize(self) -> None:
        """Wait for other libraries' writes. One that shares the array may use it on any of its streams."""
        if not isinstance(self._owner, Block) or self._owner.lent:
            with self.gpu:
                call(driver.cuCtxSynchronize)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{dims.show(self.shape)} on GPU {self.gpu.number}>"


def adopt(given: Any, in_place: bool = False) -> DeviceArray | None:
    """An array on a GPU, or None for anything else. Work on the default stream then sees its elements.

    One that is strided or misaligned is copied, unless it is to be changed `in_place`.
    """
    if type(given) is DeviceArray:
        given.synchronize()
        return given
    if not hasattr(given, "__dlpack_device__") or given.__dlpack_device__()[0] != dlpack.CUDA:
        return None
    tensor, capsule = dlpack.take(given)
    if in_place and (tensor.read_only or tensor.copied):
        shared = "as read-only" if tensor.read_only else "only as a copy"
        raise TypeRule(f"it is written, but its library shares it {shared}")
    shape, device = tensor.shape, open_device(tensor.device[1])
    array = DeviceArray(device, tensor.address, shape, dlpack.element_type(tensor), capsule)
    dense = dense_strides(shape)
    strides = (
        tuple(stride * (n != 1) for n, stride in zip(shape, tensor.strides)) if tensor.strides else dense
    )
    if 0 in shape or (strides == dense and (in_place or array.address % ALIGNMENT == 0)):
        return array
    if in_place:
        raise TypeRule("it is written, so it must be in row-major order")
    return _gathered(array, strides)


def check_placed(array: DeviceArray, device: Device) -> None:
    if array.gpu is not device:
        raise BackendError(f"an array is on GPU {array.gpu.number}, but this runs on GPU {device.number}")


def _gathered(array: DeviceArray, strides: dims.Shape) -> DeviceArray:
    launch, source, target = _gather(len(strides), np.dtype(f"u{array.dtype.itemsize}"))
    numbers = {
        f"{kind}{i}": n
        for kind, each in (("size", array.shape), ("stride", strides))
        for i, n in enumerate(each)
    }
    with array.gpu:
        copy = DeviceArray.empty(array.gpu, array.shape, array.dtype)
        run_once(array.gpu, launch, Sizes(numbers), {source: array.address, target: copy.address})  # type: ignore[arg-type]
    return copy


@lru_cache(maxsize=32)
def _gather(rank: int, dtype: DType) -> tuple[Launch, Buffer, Buffer]:
    shape, strides = (tuple(dims.symbol(f"{kind}{i}") for i in range(rank)) for kind in ("size", "stride"))
    source, target = Buffer(dtype, ()), Buffer(dtype, shape)
    return plain_launch(lower_copy(View(source, shape, strides), target.whole())), source, target
