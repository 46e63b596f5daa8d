"""`onnxruntime.transformers.io_binding_helper.TypeHelper`, which optimum needs to run any model."""

from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from oxfuse.compat.session import InferenceSession
from oxfuse.errors import InvalidAttribute
from oxfuse.numerics._types import find_dtype
from oxfuse.onnx.element_types import element_type


class TypeHelper:
    """Converts between the names of types: `tensor(float)`, ONNX's numbers, NumPy's and PyTorch's."""

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        from onnx import TensorProto

        codes = {f"tensor({name.lower()})": code for name, code in TensorProto.DataType.items() if code}
        if ort_type not in codes:
            raise InvalidAttribute(f"`{ort_type}` is not the type of a tensor")
        return int(codes[ort_type])

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[Any]:
        return element_type(TypeHelper.ort_type_to_onnx_type(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: DTypeLike) -> Any:
        torch, name = import_module("torch"), np.dtype(numpy_type).name
        if not isinstance(found := getattr(torch, name, None), torch.dtype):
            raise InvalidAttribute(f"PyTorch has no type `{name}`")
        return found

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> type[Any]:
        try:
            return find_dtype(str(torch_type).removeprefix("torch.")).type
        except TypeError:
            raise InvalidAttribute(f"NumPy has no type for `{torch_type}`") from None

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _named({arg.name: arg.type for arg in ort_session.get_inputs()}, "input", name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _named({arg.name: arg.type for arg in ort_session.get_outputs()}, "output", name)

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        return {name: TypeHelper.ort_type_to_onnx_type(each) for name, each in _types(ort_session)}

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, type[Any]]:
        return {name: TypeHelper.ort_type_to_numpy_type(each) for name, each in _types(ort_session)}

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {name: TypeHelper.ort_type_to_torch_type(each) for name, each in _types(ort_session)}


def _types(session: InferenceSession) -> list[tuple[str, str]]:
    return [(arg.name, arg.type) for arg in (*session.get_inputs(), *session.get_outputs())]


def _named(types: dict[str, str], kind: str, name: str) -> str:
    if name not in types:
        raise InvalidAttribute(f"there is no {kind} `{name}`")
    return types[name]
