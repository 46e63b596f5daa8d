"""Values in a GPU's memory. This module needs NVIDIA's libraries, so it is imported only for such a value."""

import math
from typing import Any, cast

import numpy as np
from cuda.bindings import driver

from oxfuse.backends.cuda.arrays import ALIGNMENT, DeviceArray, adopt
from oxfuse.backends.cuda.device import Block, call, open_device, upload
from oxfuse.errors import InvalidAttribute, TypeRule
from oxfuse.graph.dtypes import Data, DType


def at_address(number: int, address: int, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
    """The caller's memory. It has no owner of ours, so each use waits for all work on its GPU."""
    device = open_device(number)
    if math.prod(shape):  # A kernel that read a host address would end the context for the whole process.
        with device:
            ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
            status, found = driver.cuPointerGetAttribute(ordinal, address)
        if status != driver.CUresult.CUDA_SUCCESS or found != number:
            raise InvalidAttribute(f"the address {address:#x} is not in the memory of GPU {number}")
    return DeviceArray(device, address, shape, dtype, None)


def shared(given: Any) -> DeviceArray:
    """Another library's array, never a copy of it."""
    try:
        return cast(DeviceArray, adopt(given, in_place=True))
    except TypeRule as error:
        raise TypeRule(f"an OrtValue cannot share this array: {error.message}") from None


def lend_address(array: DeviceArray) -> int:
    """Whoever has the address may use it on any stream, as if they had taken it through DLPack."""
    if isinstance(array._owner, Block):
        array._owner.lent = True
    return array.address


def moved(array: Data | DeviceArray, number: int) -> DeviceArray:
    """The array on this GPU, where kernels can read it. It is copied only if they cannot yet."""
    device = open_device(number)
    if isinstance(array, DeviceArray) and array.gpu is device and array.address % ALIGNMENT == 0:
        return array
    with device:
        copy = DeviceArray.empty(device, array.shape, array.dtype)
    copy_into(copy, array)
    return copy


def copy_into(target: DeviceArray, source: Data | DeviceArray) -> None:
    """Both have one type and shape. The copy is complete on return."""
    size = math.prod(target.shape) * target.dtype.itemsize
    if not size:
        return
    target.synchronize()
    with target.gpu:
        # The driver does not define a copy between memory that overlaps.
        if (
            isinstance(source, DeviceArray)
            and source.gpu is target.gpu
            and abs(source.address - target.address) >= size
        ):
            source.synchronize()
            call(driver.cuMemcpyDtoDAsync, target.address, source.address, size, 0)
        else:
            upload(target.address, np.asarray(source), 0)
        call(driver.cuStreamSynchronize, 0)
