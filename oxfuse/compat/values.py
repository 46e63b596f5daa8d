"""`OrtValue` and `IOBinding`. On the CPU both are thin wrappers of NumPy arrays."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from oxfuse.compat.descriptions import tensor_type
from oxfuse.compat.environment import check_device
from oxfuse.compat.exceptions import InvalidArgument, translated
from oxfuse.errors import InvalidAttribute
from oxfuse.graph.dtypes import Data
from oxfuse.onnx import element_types


@dataclass(eq=False)
class OrtValue:
    """A tensor, or any other value that a model takes or gives."""

    _data: Any

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Data, /, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        check_device(device_type)
        return cls(np.asarray(numpy_obj))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Data, /, onnx_element_type: int) -> OrtValue:
        return cls(data.view(element_types.element_type(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: int | DTypeLike, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        check_device(device_type)
        return cls(np.zeros(shape, element_types.element_type(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls(np.from_dlpack(data))

    def numpy(self) -> Data:
        if not isinstance(self._data, np.ndarray):
            raise translated(InvalidAttribute("this OrtValue is not a tensor"), RuntimeError)
        return self._data

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def element_type(self) -> int:
        return element_types.type_code(self.numpy().dtype)

    def data_type(self) -> str:
        return tensor_type(self.element_type())

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._data is not None

    def is_tensor(self) -> bool:
        return isinstance(self._data, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._data, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: Data | OrtValue) -> None:
        new, old = np.asarray(data), self.numpy()
        if (new.dtype, new.shape) != (old.dtype, old.shape):
            problem = f"an OrtValue of {old.dtype}{list(old.shape)} cannot hold {new.dtype}{list(new.shape)}"
            raise translated(InvalidAttribute(problem), InvalidArgument)
        old[...] = new

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Data:
        return np.asarray(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


class IOBinding:
    """Feeds, and places for the outputs, for `InferenceSession.run_with_iobinding`."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Any] = {}
        # None stands for an output that each run allocates.
        self._outputs: dict[str, OrtValue | None] = {}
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
        check_device(device_type)
        self._inputs[name] = _at_address(name, buffer_ptr, element_type, shape)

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
        check_device(device_type)
        self._outputs[name] = (
            None if buffer_ptr is None else _at_address(name, buffer_ptr, element_type, shape)
        )

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value._data.copy() if value.has_value() else None for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Nothing is ever in flight on the CPU."""

    def synchronize_outputs(self) -> None:
        """Nothing is ever in flight on the CPU."""

    def _store(self, results: Sequence[Any]) -> None:
        for place, result in zip(self._outputs.values(), results):
            if place is not None:
                place.update_inplace(result)
        self._results = [place or OrtValue(result) for place, result in zip(self._outputs.values(), results)]


def _at_address(
    name: str, address: int, element_type: int | DTypeLike | None, shape: Sequence[int] | None
) -> OrtValue:
    """The caller's memory, which the caller keeps alive."""
    if element_type is None or shape is None:
        raise InvalidAttribute(f"binding `{name}` to a buffer needs its `element_type` and `shape`")
    dtype = element_types.element_type(element_type)
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject or (size and not address):
        raise InvalidAttribute(f"`{name}` can only be bound to the address of a tensor of numbers")
    memory = memoryview((ctypes.c_char * size).from_address(address) if size else bytearray())
    return OrtValue(np.frombuffer(memory, dtype).reshape(shape))
