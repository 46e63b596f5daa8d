"""An ONNX model, and the tensors in it as arrays."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from oxfuse.errors import DataLength, InvalidAttribute, InvalidModel
from oxfuse.graph.dtypes import BOOL, INT64, OBJECT, Data
from oxfuse.graph.limits import Limits, check_tensor
from oxfuse.graph.spec import as_shape
from oxfuse.onnx.element_types import element_type, stored_bits
from oxfuse.onnx.storage import ExternalData, WeightReader, external_tensors, read_bytes, read_file
from oxfuse.onnx.wire import SPAN_KEY


class ModelFile:
    """A parsed model. Its large weights are kept apart from `model`, so read them with `tensor`.

    External data is looked for in `folder`, or else beside the model's path.
    """

    model: onnx.ModelProto
    _read_weights: WeightReader
    _external: ExternalData
    _weights: dict[str, Data] | None = None
    _borrowed = False

    def __init__(self, source: object, limits: Limits, folder: Path | None = None) -> None:
        self.limits = limits
        if isinstance(source, ModelFile):
            self.model, self._read_weights = source.model, source._read_weights
            self._external, self._borrowed = source._external, source._borrowed
            return
        path = None
        if isinstance(source, str | os.PathLike):
            self.model, self._read_weights = read_file(path := Path(source))
            # Not resolved: where the model is a link, its data lies beside the link.
            folder = folder or path.parent
        elif isinstance(source, bytes | bytearray | memoryview):
            self.model, self._read_weights = read_bytes(bytes(source))
        elif isinstance(source, onnx.ModelProto):
            self.model, self._read_weights, self._borrowed = source, dict, True
        else:
            raise InvalidModel(
                f"a model is a path, bytes, a ModelProto or a Graph, not {type(source).__name__}"
            )
        if not self.model.HasField("graph"):
            raise InvalidModel("this is not an ONNX model, or the file is truncated: it holds no graph")
        self._external = ExternalData(folder and folder.absolute(), path)

    def __getstate__(self) -> dict[str, Any]:
        # A branch that has not run may need a file that is not mapped yet.
        for name, location in external_tensors(self.model):
            self._external.file(name, location)
        return vars(self) | {"_weights": None}

    def snapshot(self) -> "ModelFile":
        """The model as it is now. It holds none of a file's weights while only copies of it are read."""
        kept = ModelFile(self, self.limits)
        if self._borrowed:
            kept.model = onnx.ModelProto()
            kept.model.CopyFrom(self.model)  # `copy` would serialize it, which fails from 2 GB on.
        return kept

    def tensor(self, proto: onnx.TensorProto | onnx.SparseTensorProto) -> Data:
        stored = proto.values if isinstance(proto, onnx.SparseTensorProto) else proto
        check_tensor(self.limits, as_shape(proto.dims), element_type(stored.data_type).itemsize)
        try:
            return self._scattered(proto) if isinstance(proto, onnx.SparseTensorProto) else self._dense(proto)
        except (ValueError, IndexError, TypeError) as error:
            raise DataLength(f"the data of the tensor `{stored.name}` cannot be read: {error}") from None

    def _dense(self, proto: onnx.TensorProto) -> Data:
        dtype, shape = element_type(proto.data_type), tuple(proto.dims)
        if dtype == OBJECT:
            return np.array(self._plain(list(proto.string_data)), OBJECT).reshape(shape)
        bits = stored_bits(dtype)
        size = (math.prod(shape) * bits + 7) // 8
        entries = {entry.key: entry.value for entry in proto.external_data}
        if self._weights is None:
            self._weights = self._read_weights()
        if entries.get(SPAN_KEY) in self._weights:
            raw = self._weights[entries[SPAN_KEY]]
        elif proto.HasField("raw_data") and (data := proto.raw_data):
            raw = np.frombuffer(data, np.uint8)
        elif proto.data_location == proto.EXTERNAL:
            raw = self._external.read(proto.name, entries, size)
        else:
            return numpy_helper.to_array(proto)
        if raw.size != size:
            raise ValueError(f"it has {raw.size} bytes, and its shape needs {size}")
        if bits < 8:
            packed = onnx.TensorProto(dims=shape, data_type=proto.data_type, raw_data=raw.tobytes())
            return numpy_helper.to_array(packed)
        # The kernels count on every true being a 1.
        return (raw.astype(BOOL) if dtype == BOOL else raw.view(dtype)).reshape(shape)

    def _scattered(self, proto: onnx.SparseTensorProto) -> Data:
        values = self.tensor(proto.values)
        dense = np.full(tuple(proto.dims), "" if values.dtype == OBJECT else 0, values.dtype)
        if values.size:
            indices = self.tensor(proto.indices).astype(INT64, casting="safe")
            if values.shape != indices.shape[:1]:
                raise ValueError("it needs one index for each value")
            # An index is either a row of coordinates or a position in the flattened tensor.
            coordinates, shape = (indices.T, dense.shape) if indices.ndim > 1 else ([indices], (dense.size,))
            dense.reshape(-1)[np.ravel_multi_index(tuple(coordinates), shape)] = values
        return dense

    def attribute(self, proto: onnx.AttributeProto) -> Any:
        if proto.ref_attr_name or proto.type == onnx.AttributeProto.UNDEFINED:
            raise InvalidAttribute(f"the attribute `{proto.name}` has no value")
        return self._plain(helper.get_attribute_value(proto))

    def _plain(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._plain(item) for item in value]
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return self.tensor(value)
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def initializers(graph: onnx.GraphProto) -> list[tuple[str, onnx.TensorProto | onnx.SparseTensorProto]]:
    """Each initializer, dense or sparse, with its name."""
    dense = [(tensor.name, tensor) for tensor in graph.initializer]
    return [*dense, *((tensor.values.name, tensor) for tensor in graph.sparse_initializer)]
