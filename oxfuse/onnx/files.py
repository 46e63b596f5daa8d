"""Reading an ONNX file and the tensors in it."""

import os
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, helper, numpy_helper

from oxfuse.errors import DataLength, FileError, InvalidAttribute, InvalidModel
from oxfuse.graph.dtypes import Data
from oxfuse.graph.limits import Limits, check_tensor
from oxfuse.graph.spec import as_shape
from oxfuse.onnx.element_types import element_type


class ModelFile:
    """A parsed model, and the folder in which its external data lies."""

    def __init__(self, source: object, limits: Limits) -> None:
        self.limits = limits
        self.folder: Path | None = None
        if isinstance(source, str | os.PathLike):
            path = Path(source)
            self.folder = path.parent
            try:
                source = path.read_bytes()
            except OSError as error:
                raise FileError(f"cannot read `{path}`: {error.strerror}", path=str(path)) from None
        if isinstance(source, bytes | bytearray | memoryview):
            source = _parse(bytes(source))
        if not isinstance(source, onnx.ModelProto):
            raise InvalidModel(
                f"a model is a path, bytes, a ModelProto or a Graph, not {type(source).__name__}"
            )
        if not source.HasField("graph"):
            raise InvalidModel("this is not an ONNX model: it holds no graph")
        self.model = source

    def tensor(self, proto: onnx.TensorProto) -> Data:
        check_tensor(self.limits, as_shape(proto.dims), element_type(proto.data_type).itemsize)
        problem = f"the data of the tensor `{proto.name}` cannot be read"
        location = next((entry.value for entry in proto.external_data if entry.key == "location"), "")
        if self.folder is None and external_data_helper.uses_external_data(proto):
            raise FileError(f"{problem}: it lies in `{location}`, so load the model by path", path=location)
        try:
            return numpy_helper.to_array(proto, str(self.folder))
        except (OSError, onnx.checker.ValidationError) as error:
            raise FileError(f"{problem}: {error}", path=location) from None
        except ValueError as error:
            raise DataLength(f"{problem}: {error}") from None

    def attribute(self, proto: onnx.AttributeProto) -> Any:
        if proto.ref_attr_name or proto.type == onnx.AttributeProto.UNDEFINED:
            raise InvalidAttribute(f"the attribute `{proto.name}` has no value")
        return self._plain(helper.get_attribute_value(proto))

    def _plain(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._plain(item) for item in value]
        if isinstance(value, onnx.TensorProto):
            return self.tensor(value)
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _parse(data: bytes) -> onnx.ModelProto:
    if data.startswith(b"version https://git-lfs"):
        raise InvalidModel("this is a Git LFS pointer, not the model; fetch it with `git lfs pull`")
    try:
        return onnx.load_model_from_string(data)
    except DecodeError:
        raise InvalidModel("this is not an ONNX model, or the file is truncated") from None
