"""DLPack's description of an array, read and changed inside its capsule."""

import ctypes
from typing import Any

import numpy as np

from oxfuse.graph.dtypes import CASTABLE, DType

CUDA = 2
# How `__dlpack__` is told of the stream that CUDA has by default.
DEFAULT_STREAM = 1

_FAMILIES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}
_FLOAT8 = {"e4m3fn": 10, "e4m3fnuz": 11, "e5m2": 12, "e5m2fnuz": 13, "e8m0fnu": 14}
# A type's code and bits. DLPack packs types narrower than a byte, so those have none.
CODES: dict[DType, tuple[int, int]] = {
    dtype: (code, 8 * dtype.itemsize)
    for dtype in CASTABLE
    for family, code in _FAMILIES.items()
    if dtype.name in (family, f"{family}{8 * dtype.itemsize}")
} | {np.dtype(f"float8_{name}"): (code, 8) for name, code in _FLOAT8.items()}
DTYPES = {code: dtype for dtype, code in CODES.items()}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def tensor_in(capsule: object) -> Tensor:
    """It is valid for as long as the capsule lives, which then frees the array."""
    return Tensor.from_address(_contents(capsule, b"dltensor"))


class _StandIn:
    """Host memory of one element, at every index of a shape."""

    def __init__(self, owner: object, shape: tuple[int, ...], itemsize: int) -> None:
        self._kept = owner, np.zeros(1, f"u{itemsize}")
        self.__array_interface__ = self._kept[1].__array_interface__ | {
            "shape": shape,
            "strides": (0,) * len(shape),
        }


def capsule_of(owner: object, address: int, shape: tuple[int, ...], dtype: DType, device: int) -> Any:
    """NumPy makes the capsule, since its deleter may run on any thread. The description is then replaced."""
    capsule = np.asarray(_StandIn(owner, shape, dtype.itemsize)).__dlpack__()
    tensor = tensor_in(capsule)
    tensor.data, tensor.device_type, tensor.device_id = address, CUDA, device
    tensor.code, tensor.bits = CODES[dtype]
    if tensor.strides:
        for axis in range(len(shape)):
            tensor.strides[axis] = int(np.prod(shape[axis + 1 :]))
    return capsule
