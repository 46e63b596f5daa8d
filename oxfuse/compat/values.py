"""`OrtValue` and `IOBinding`. Both are thin wrappers of arrays: NumPy's, or the cuda backend's."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Hashable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike

from oxfuse.backends.cuda.dlpack import CUDA
from oxfuse.backends.discovery import find_backend
from oxfuse.compat.descriptions import tensor_type
from oxfuse.compat.exceptions import InvalidArgument, refusal, translated
from oxfuse.errors import BackendError, InputType, InvalidAttribute
from oxfuse.graph.device_buffers import DeviceBuffer
from oxfuse.graph.dtypes import Data, as_dtype, has_mask
from oxfuse.onnx import element_types


@dataclass(eq=False)
class OrtValue:
    """A tensor, or any other value that a model takes or gives."""

    _data: Any

    # A decoder asks these of dozens of caches at every token.
    @cached_property
    def _extent(self) -> Hashable:
        return _extent(self._data)

    @cached_property
    def _bounds(self) -> list[tuple[int, int]]:
        return list(_bounds(self._data))

    def __reduce__(self) -> tuple[Any, ...]:
        return OrtValue, (self._data,)  # A copy lies elsewhere.

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Data, /, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls._on(_unmasked(numpy_obj), device_type, device_id)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Data, /, onnx_element_type: int) -> OrtValue:
        return cls(_unmasked(data).view(element_types.element_type(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: int | DTypeLike, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls._on(np.zeros(shape, element_types.element_type(element_type)), device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        if isinstance(data, np.ndarray):
            data = _unmasked(data)
        on_gpu = hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] == CUDA
        return cls(_gpu().shared(data) if on_gpu else np.from_dlpack(data))

    @classmethod
    def _on(cls, array: Data, device_type: str, device_id: int) -> OrtValue:
        if (gpu := _gpu_number(device_type, device_id)) is None:
            return cls(array)
        if (dtype := as_dtype(array.dtype)).hasobject:
            raise translated(InvalidAttribute("only a tensor of numbers can lie on a GPU"), RuntimeError)
        return cls(moved(array.astype(dtype, copy=False), gpu))

    def _tensor(self) -> Any:
        if not self.is_tensor():
            raise translated(InvalidAttribute("this OrtValue is not a tensor"), RuntimeError)
        return self._data

    def numpy(self) -> Data:
        """The array itself, or a copy of one that lies on a GPU."""
        return np.asarray(self._tensor())

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def element_type(self) -> int:
        return element_types.type_code(self._tensor().dtype)

    def data_type(self) -> str:
        return tensor_type(self.element_type())

    def data_ptr(self) -> int:
        tensor = self._tensor()
        return int(_gpu().lend_address(tensor) if isinstance(tensor, DeviceBuffer) else tensor.ctypes.data)

    def tensor_size_in_bytes(self) -> int:
        return int(math.prod(self.shape()) * self._tensor().dtype.itemsize)

    def device_name(self) -> str:
        return "cuda" if isinstance(self._data, DeviceBuffer) else "cpu"

    def has_value(self) -> bool:
        return self._data is not None

    def is_tensor(self) -> bool:
        return isinstance(self._data, np.ndarray | DeviceBuffer)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._data, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: Data | OrtValue) -> None:
        new, old = data._tensor() if isinstance(data, OrtValue) else _unmasked(data), self._tensor()
        if (new.dtype, new.shape) != (old.dtype, old.shape):
            problem = f"an OrtValue of {old.dtype}{list(old.shape)} cannot hold {new.dtype}{list(new.shape)}"
            raise translated(InvalidAttribute(problem), InvalidArgument)
        if isinstance(old, DeviceBuffer):
            _gpu().copy_into(old, new)
        else:
            old[...] = np.asarray(new)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Data:
        return np.asarray(self._tensor(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        if isinstance(tensor := self._tensor(), DeviceBuffer):
            self._data.synchronize()  # Whoever else has its memory may still be writing.
        return tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, number = self._tensor().__dlpack_device__()
        return kind, number


class IOBinding:
    """Feeds, and places for the outputs, for `InferenceSession.run_with_iobinding`."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Any] = {}
        # An output that each run allocates has the number of its GPU, or None for the host.
        self._outputs: dict[str, OrtValue | int | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Data) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: int | DTypeLike,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        gpu = _gpu_number(device_type, device_id)
        self._inputs[name] = _at_address(name, gpu, buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: int | DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        gpu = _gpu_number(device_type, device_id)
        self._outputs[name] = (
            gpu if buffer_ptr is None else _at_address(name, gpu, buffer_ptr, element_type, shape)
        )

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [np.array(x) if x.is_tensor() else deepcopy(x._data) for x in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Accepted: a run waits for whatever may still be writing its inputs."""

    def synchronize_outputs(self) -> None:
        """Accepted: a run returns when its outputs are complete."""

    def _overwritten(self) -> list[str]:
        """The inputs whose memory is bound to an output too, and overlaps no other input."""
        written = {x._extent for x in self._outputs.values() if isinstance(x, OrtValue)} - {None}
        if not written:
            return []
        read = {name: x if isinstance(x, OrtValue) else OrtValue(x) for name, x in self._inputs.items()}
        overlapping = _overlapping(read)
        return [name for name, x in read.items() if name not in overlapping and x._extent in written]

    def _store(self, results: Sequence[Any]) -> None:
        places, results = list(self._outputs.values()), list(results)
        # The outputs whose results lie elsewhere.
        due = {
            i: place
            for i, (place, result) in enumerate(zip(places, results))
            if isinstance(place, OrtValue) and not _is_same_tensor(result, place._data)
        }
        # A result may have taken over the memory of one of those, which is about to be written.
        if homes := {place._extent for place in due.values()} - {None}:
            results = [np.array(result) if _extent(result) in homes else result for result in results]
        for i, place in due.items():
            place.update_inplace(OrtValue(results[i]))
        self._results = [
            place if isinstance(place, OrtValue) else OrtValue(moved(result, place))
            for place, result in zip(places, results)
        ]


def _extent(value: object) -> Hashable:
    """Where a row-major tensor lies. Anything else has None."""
    if isinstance(value, DeviceBuffer):
        return value.address, value.shape, value.dtype
    if isinstance(value, np.ndarray) and value.flags.c_contiguous:
        return value.ctypes.data, value.shape, value.dtype
    return None


def _is_same_tensor(a: object, b: object) -> bool:
    return a is b or ((extent := _extent(a)) is not None and extent == _extent(b))


def _overlapping(values: dict[str, OrtValue]) -> set[str]:
    """The names of the values that may share memory with another."""
    found: set[str] = set()
    reach, furthest = 0, ""
    for start, end, name in sorted((*each, name) for name, x in values.items() for each in x._bounds):
        if start < reach:
            found |= {name, furthest}
        if end > reach:
            reach, furthest = end, name
    return found


def _bounds(value: object) -> Iterator[tuple[int, int]]:
    """The addresses at which each tensor in a value starts and ends."""
    if isinstance(value, DeviceBuffer):
        yield value.address, value.address + math.prod(value.shape) * value.dtype.itemsize
    elif isinstance(value, np.ndarray):
        yield byte_bounds(value)
    elif isinstance(value, list):
        for item in value:
            yield from _bounds(item)


def _unmasked(data: Data) -> Data:
    if has_mask(data):
        problem = "an OrtValue cannot hold a masked array: fill it first"
        raise translated(InputType(problem, name="", expected="an array", found="a masked array"))
    return np.asarray(data)


def moved(value: Any, gpu: int | None) -> Any:
    """The value on that GPU, or on the host for None. Strings and containers are always on the host."""
    if gpu is None:
        return np.asarray(value) if isinstance(value, DeviceBuffer) else value
    is_numbers = isinstance(value, np.ndarray | DeviceBuffer) and not value.dtype.hasobject
    return _gpu().moved(value, gpu) if is_numbers else value


def _gpu() -> ModuleType:
    try:
        find_backend("cuda")
    except BackendError as error:
        raise refusal("device_type=cuda", error.message) from None
    from oxfuse.compat import gpu

    return gpu


def _gpu_number(device_type: str, device_id: int) -> int | None:
    if device_type.lower() == "cpu":
        return None
    if device_type.lower() != "cuda":
        raise refusal(f"device_type={device_type}", "a value lies on `cpu` or on `cuda`")
    return int(_gpu().open_device(operator.index(device_id)).number)


def _at_address(
    name: str,
    gpu: int | None,
    address: int,
    element_type: int | DTypeLike | None,
    shape: Sequence[int] | None,
) -> OrtValue:
    """The caller's memory, which the caller keeps alive."""
    if element_type is None or shape is None:
        raise InvalidAttribute(f"binding `{name}` to a buffer needs its `element_type` and `shape`")
    dtype = element_types.element_type(element_type)
    shape = tuple(map(operator.index, shape))
    if any(length < 0 for length in shape):
        raise InvalidAttribute(f"`{name}` cannot be bound to a buffer of the shape {list(shape)}")
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject or (size and not address):
        raise InvalidAttribute(f"`{name}` can only be bound to the address of a tensor of numbers")
    if gpu is not None:
        return OrtValue(_gpu().at_address(gpu, operator.index(address), shape, dtype))
    memory = memoryview((ctypes.c_char * size).from_address(address) if size else bytearray())
    return OrtValue(np.frombuffer(memory, dtype).reshape(shape))
