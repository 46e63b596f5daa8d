"""An ONNX model, and the tensors in it as weights."""

import math
import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from oxfuse.errors import DataLength, InvalidAttribute, InvalidModel, OxfuseError, allocating
from oxfuse.graph.dtypes import BOOL, INT64, OBJECT, Data
from oxfuse.graph.limits import Limits, check_tensor
from oxfuse.graph.spec import as_shape
from oxfuse.onnx.element_types import element_type, stored_bits
from oxfuse.onnx.storage import ExternalData, Span, read_bytes, read_external, read_file, stored_tensors
from oxfuse.onnx.wire import SPAN_KEY
from oxfuse.weights.store import SMALL, Weight, content_key


class ModelFile:
    """A parsed model that no longer depends on its source. Large tensors are kept apart from `model`.

    External data is looked for in `folder`, or else beside the model's path.
    """

    model: onnx.ModelProto
    _weights: dict[Hashable, Weight | OxfuseError]
    """An error waits until its tensor is asked for, which one in a dead branch never is."""

    @allocating()
    def __init__(self, source: object, limits: Limits, folder: Path | None = None) -> None:
        self.limits = limits
        if isinstance(source, ModelFile):
            self.model, self._weights = source.model, source._weights
            return
        path = None
        if isinstance(source, str | os.PathLike):
            self.model, cut_out = read_file(path := Path(source))
            # Not resolved: where the model is a link, its data lies beside the link.
            folder = folder or path.parent
        elif isinstance(source, bytes | bytearray | memoryview):
            self.model, cut_out = read_bytes(bytes(source))
        elif isinstance(source, onnx.ModelProto):
            self.model, cut_out = _copy_without_weights(source)
        else:
            raise InvalidModel(
                f"a model is a path, bytes, a ModelProto or a Graph, not {type(source).__name__}"
            )
        if not self.model.HasField("graph"):
            raise InvalidModel("this is not an ONNX model, or the file is truncated: it holds no graph")
        self._weights = {}
        self._collect(cut_out, ExternalData(folder and folder.absolute(), path))

    def _collect(self, cut_out: dict[str, Data], external: ExternalData) -> None:
        waiting: list[tuple[onnx.TensorProto, Span]] = []
        for proto in filter(_lies_apart, stored_tensors(self.model)):
            entries = {entry.key: entry.value for entry in proto.external_data}
            try:
                self._check(proto)
                if entries.get(SPAN_KEY) in cut_out:
                    self._weights[_key(proto)] = _from_bytes(proto, cut_out[entries[SPAN_KEY]])
                elif proto.data_location == proto.EXTERNAL:
                    waiting.append((proto, external.locate(proto.name, entries, _byte_count(proto))))
            except OxfuseError as error:
                self._weights[_key(proto)] = copy(error)  # Without the frames, which hold every weight.
        pieces = read_external([span for _, span in waiting])
        self._weights |= {_key(proto): _from_bytes(proto, pieces[span]) for proto, span in waiting}

    def _check(self, proto: onnx.TensorProto | onnx.SparseTensorProto) -> None:
        stored = proto.values if isinstance(proto, onnx.SparseTensorProto) else proto
        check_tensor(self.limits, as_shape(proto.dims), element_type(stored.data_type).itemsize)

    def weight(self, proto: onnx.TensorProto | onnx.SparseTensorProto) -> Weight:
        """Each reading of the model gets the same weight for a tensor, or one with the same key."""
        self._check(proto)
        if isinstance(proto, onnx.SparseTensorProto):
            with _reading(proto.values):
                return _by_contents(self._scattered(proto))
        if found := _lies_apart(proto) and self._weights.get(_key(proto)):
            if isinstance(found, OxfuseError):
                raise copy(found)
            return found
        if element_type(proto.data_type) == OBJECT:
            with _reading(proto):
                return Weight.of(np.array(self._plain(list(proto.string_data)), OBJECT).reshape(proto.dims))
        if raw := proto.raw_data:
            return _from_bytes(proto, np.frombuffer(raw, np.uint8))
        with _reading(proto):
            return _by_contents(numpy_helper.to_array(proto))

    def tensor(self, proto: onnx.TensorProto | onnx.SparseTensorProto) -> Data:
        return self.weight(proto).array()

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

    def attribute(self, proto: onnx.AttributeProto, as_weight: bool = False) -> Any:
        if proto.ref_attr_name or proto.type == onnx.AttributeProto.UNDEFINED:
            raise InvalidAttribute(f"the attribute `{proto.name}` has no value")
        if as_weight and proto.type == onnx.AttributeProto.TENSOR:
            return self.weight(proto.t)
        return self._plain(helper.get_attribute_value(proto))

    def _plain(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._plain(item) for item in value]
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return self.tensor(value)
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _lies_apart(proto: onnx.TensorProto) -> bool:
    """Whether a tensor's elements have been cut out of the model, or lie in another file."""
    noted = bool(proto.external_data) or proto.data_location == proto.EXTERNAL
    return noted and proto.data_type != proto.STRING and not proto.raw_data


def _key(proto: onnx.TensorProto) -> Hashable:
    return proto.data_type, tuple(proto.dims), *((entry.key, entry.value) for entry in proto.external_data)


@contextmanager
def _reading(proto: onnx.TensorProto) -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError, TypeError) as error:
        raise DataLength(f"the data of the tensor `{proto.name}` cannot be read: {error}") from None


def _by_contents(array: Data) -> Weight:
    return Weight.of(array, content_key(array) if array.size > SMALL and array.dtype != OBJECT else None)


def _byte_count(proto: onnx.TensorProto) -> int:
    return (math.prod(proto.dims) * stored_bits(element_type(proto.data_type)) + 7) // 8


def _from_bytes(proto: onnx.TensorProto, raw: Data) -> Weight:
    dtype, shape = element_type(proto.data_type), tuple(proto.dims)
    with _reading(proto):
        if raw.size != _byte_count(proto):
            raise ValueError(f"it has {raw.size} bytes, and its shape needs {_byte_count(proto)}")
        if stored_bits(dtype) < 8 or dtype == BOOL:
            return Weight.on_demand(dtype, shape, partial(_decoded, proto.data_type, shape, raw))
        return Weight.of(raw.view(dtype).reshape(shape))


def _decoded(data_type: int, shape: tuple[int, ...], raw: Data) -> Data:
    if data_type == onnx.TensorProto.BOOL:
        return raw.astype(BOOL).reshape(shape)  # The kernels count on every true being a 1.
    return numpy_helper.to_array(onnx.TensorProto(dims=shape, data_type=data_type, raw_data=raw.tobytes()))


def _copy_without_weights(source: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, Data]]:
    """As `read_bytes` does it, but with no serializing, which fails from 2 GB on."""

    def is_large(proto: onnx.TensorProto) -> bool:
        return proto.HasField("raw_data") and math.prod(proto.dims) > SMALL

    stripped, model = onnx.ModelProto(), onnx.ModelProto()
    stripped.CopyFrom(source)
    for number, proto in enumerate(filter(is_large, stored_tensors(stripped))):
        proto.ClearField("raw_data")
        proto.external_data.add(key=SPAN_KEY, value=str(number))
        del proto  # Any part of a message keeps all of its memory.
    model.CopyFrom(stripped)
    del stripped
    large = filter(is_large, stored_tensors(source))
    return model, {str(number): np.frombuffer(proto.raw_data, np.uint8) for number, proto in enumerate(large)}


def initializers(graph: onnx.GraphProto) -> list[tuple[str, onnx.TensorProto | onnx.SparseTensorProto]]:
    """Each initializer, dense or sparse, with its name."""
    dense = [(tensor.name, tensor) for tensor in graph.initializer]
    return [*dense, *((tensor.values.name, tensor) for tensor in graph.sparse_initializer)]
