"""Arrays on a GPU in DLPack's terms."""

import math
from typing import Any

from oxfuse._kernels.dlpack import VERSION, Tensor, read_capsule
from oxfuse.errors import TypeRule
from oxfuse.graph.dtypes import CASTABLE, DType, as_dtype

CUDA = 2
# How `__dlpack__` is told of the stream that CUDA has by default.
DEFAULT_STREAM = 1

_FAMILIES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4}
_FLOAT8 = {"e4m3fn": 10, "e4m3fnuz": 11, "e5m2": 12, "e5m2fnuz": 13, "e8m0fnu": 14}
# A type's code and bits. DLPack packs types narrower than a byte, so those have none.
_CODES = {
    name: (code, bits)
    for family, code in _FAMILIES.items()
    for bits in (8, 16, 32, 64)
    if (name := f"{family}{bits}") in CASTABLE
}
_CODES |= {"bool": (6, 8)} | {f"float8_{name}": (code, 8) for name, code in _FLOAT8.items()}
_NAMES = {code: name for name, code in _CODES.items()}


def take(array: Any) -> tuple[Tensor, object]:
    """Another library's array, and the capsule that keeps it alive. The default stream waits for it."""
    try:
        try:
            capsule = array.__dlpack__(stream=DEFAULT_STREAM, max_version=VERSION)
        except TypeError:  # A library from before DLPack 1.0.
            capsule = array.__dlpack__(stream=DEFAULT_STREAM)
        return read_capsule(capsule), capsule
    except (BufferError, RuntimeError, TypeError) as error:
        raise TypeRule(f"its library does not share it: {error}") from None


def element_type(tensor: Tensor) -> DType:
    if tensor.lanes != 1 or (tensor.code, tensor.bits) not in _NAMES:
        raise TypeRule(f"elements of DLPack's type {tensor.code} with {tensor.bits} bits are not supported")
    return as_dtype(_NAMES[tensor.code, tensor.bits])


def describe(address: int, shape: tuple[int, ...], dtype: DType, device: int) -> Tensor:
    """A row-major array on a GPU."""
    if dtype.name not in _CODES:
        raise BufferError(f"DLPack cannot describe {dtype} with a byte for each element")
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return Tensor(address, (CUDA, device), shape, strides, *_CODES[dtype.name])
