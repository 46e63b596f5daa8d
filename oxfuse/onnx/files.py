"""An ONNX model, and the tensors in it as weights."""

import math
import os
import sys
from array import array
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from oxfuse.errors import DataLength, InvalidAttribute, InvalidModel, OxfuseError, allocating
from oxfuse.graph.dtypes import BOOL, INT64, OBJECT, WIDE_FLOATS, Data, DType, dtype_name
from oxfuse.graph.limits import Limits, check_tensor
from oxfuse.graph.spec import as_shape
from oxfuse.onnx.element_types import element_type, stored_bits, type_code
from oxfuse.onnx.messages import AttributeProto, GraphProto, ModelProto, SparseTensorProto, TensorProto
from oxfuse.onnx.storage import ExternalData, Span, read_bytes, read_external, read_file
from oxfuse.onnx.wire import SPAN_KEY, copy_without_weights, stored_tensors
from oxfuse.weights.encoded import unpack_bits
from oxfuse.weights.store import SMALL, Weight, content_key

_LISTS = {"float32": "float_data", "float64": "double_data", "int64": "int64_data"}
_LISTS |= {"uint32": "uint64_data", "uint64": "uint64_data"}


class ModelFile:
    """A parsed model that no longer depends on its source. Large tensors are kept apart from `model`.

    External data is looked for in `folder`, or else beside the model's path.
    """

    model: ModelProto
    integer_products = False
    """Whether it is read as `qdq="integer"` asks."""
    _weights: dict[Hashable, Weight | OxfuseError]
    """An error waits until its tensor is asked for, which one in a dead branch never is."""

    @allocating()
    def __init__(self, source: object, limits: Limits, folder: Path | None = None) -> None:
        self.limits = limits
        if isinstance(source, ModelFile):
            self.model, self._weights = source.model, source._weights
            self.integer_products = source.integer_products
            return
        path = None
        if isinstance(source, str | os.PathLike):
            self.model, cut_out = read_file(path := Path(source))
            # Not resolved: where the model is a link, its data lies beside the link.
            folder = folder or path.parent
        elif isinstance(source, bytes | bytearray | memoryview):
            self.model, cut_out = read_bytes(bytes(source))
        elif _is_of_onnx(source):
            self.model, cut_out = copy_without_weights(source)
        else:
            raise InvalidModel(
                f"a model is a path, bytes, a ModelProto or a Graph, not {type(source).__name__}"
            )
        if not self.model.has("graph"):
            raise InvalidModel("this is not an ONNX model, or the file is truncated: it holds no graph")
        self._weights = {}
        self._collect(cut_out, ExternalData(folder and folder.absolute(), path))

    def _collect(self, cut_out: dict[str, Data], external: ExternalData) -> None:
        waiting: list[tuple[TensorProto, Span]] = []
        for proto in filter(_lies_apart, stored_tensors(self.model)):
            entries = {entry.key: entry.value for entry in proto.external_data}
            try:
                self._check(proto)
                if entries.get(SPAN_KEY) in cut_out:
                    self._weights[_key(proto)] = _from_bytes(proto, cut_out[entries[SPAN_KEY]])
                elif proto.is_external:
                    waiting.append((proto, external.locate(proto.name, entries, _byte_count(proto))))
            except OxfuseError as error:
                self._weights[_key(proto)] = copy(error)  # Without the frames, which hold every weight.
        pieces = read_external([span for _, span in waiting])
        self._weights |= {_key(proto): _from_bytes(proto, pieces[span]) for proto, span in waiting}

    def _check(self, proto: TensorProto | SparseTensorProto) -> None:
        stored = proto.values if isinstance(proto, SparseTensorProto) else proto
        check_tensor(self.limits, as_shape(proto.dims), element_type(stored.data_type).itemsize)

    def weight(self, proto: TensorProto | SparseTensorProto) -> Weight:
        """Each reading of the model gets the same weight for a tensor, or one with the same key."""
        self._check(proto)
        if isinstance(proto, SparseTensorProto):
            with _reading(proto.values):
                return _by_contents(self._scattered(proto))
        if found := _lies_apart(proto) and self._weights.get(_key(proto)):
            if isinstance(found, OxfuseError):
                raise copy(found)
            return found
        if (dtype := element_type(proto.data_type)) == OBJECT:
            with _reading(proto):
                return Weight.of(np.array(self._plain(proto.string_data), OBJECT).reshape(proto.dims))
        if raw := proto.raw_data:
            return _from_bytes(proto, np.frombuffer(raw, np.uint8))
        with _reading(proto):
            return _by_contents(_from_lists(proto, dtype))

    def tensor(self, proto: TensorProto | SparseTensorProto) -> Data:
        return self.weight(proto).array()

    def _scattered(self, proto: SparseTensorProto) -> Data:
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

    def attribute(self, proto: AttributeProto, as_weight: bool = False, packed: bool = False) -> Any:
        """With `packed`, a list of numbers stays an `array.array`, which must not be changed."""
        if proto.ref_attr_name or (value := proto.value) is None:
            raise InvalidAttribute(f"the attribute `{proto.name}` has no value")
        if packed and isinstance(value, array):
            return value
        return self.weight(value) if as_weight and type(value) is TensorProto else self._plain(value)

    def _plain(self, value: Any) -> Any:
        if isinstance(value, array):
            return value.tolist()
        if isinstance(value, (list, tuple)):
            if value and type(value[0]) is bytes:  # A forest has a string for each node, and few differ.
                decoded = {text: self._plain(text) for text in set(value)}
                return list(map(decoded.__getitem__, value))
            return [self._plain(item) for item in value]
        if isinstance(value, (TensorProto, SparseTensorProto)):
            return self.tensor(value)
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _is_of_onnx(source: object) -> bool:
    """Whether it is an `onnx.ModelProto`. Whoever has one has imported that package."""
    return isinstance(source, getattr(sys.modules.get("onnx"), "ModelProto", ()))


def _lies_apart(proto: TensorProto) -> bool:
    """Whether a tensor's elements have been cut out of the model, or lie in another file."""
    noted = bool(proto.external_data) or proto.is_external
    return noted and proto.data_type != type_code(OBJECT) and not proto.raw_data


def _key(proto: TensorProto) -> Hashable:
    return proto.data_type, tuple(proto.dims), *((entry.key, entry.value) for entry in proto.external_data)


def _unreadable(proto: TensorProto, why: object) -> DataLength:
    return DataLength(f"the data of the tensor `{proto.name}` cannot be read: {why}")


@contextmanager
def _reading(proto: TensorProto) -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError, TypeError) as error:
        raise _unreadable(proto, error) from None


def _by_contents(array: Data) -> Weight:
    return Weight.of(array, content_key(array) if array.size > SMALL and array.dtype != OBJECT else None)


def _byte_count(proto: TensorProto) -> int:
    return (math.prod(proto.dims) * stored_bits(element_type(proto.data_type)) + 7) // 8


def _from_bytes(proto: TensorProto, raw: Data) -> Weight:
    dtype, shape = element_type(proto.data_type), tuple(proto.dims)
    if raw.size != _byte_count(proto):
        raise _unreadable(proto, f"it has {raw.size} bytes, and its shape needs {_byte_count(proto)}")
    if stored_bits(dtype) < 8 or dtype == BOOL:
        return Weight.on_demand(dtype, shape, partial(_decoded, dtype, shape, raw))
    return Weight.of(raw.view(dtype).reshape(shape))


def _decoded(dtype: DType, shape: tuple[int, ...], raw: Data) -> Data:
    if dtype == BOOL:
        return raw.astype(BOOL).reshape(shape)  # The kernels count on every true being a 1.
    bits, count = stored_bits(dtype), math.prod(shape)
    # So many bytes hold a whole number of elements of any width.
    whole = np.concatenate([raw, np.zeros(bits - raw.size % bits, np.uint8)])
    return unpack_bits(whole, bits)[:count].view(dtype).reshape(shape)


def _from_lists(proto: TensorProto, dtype: DType) -> Data:
    """The elements of a tensor that has no `raw_data`. All but the widest types lie in `int32_data`."""
    numbers = np.asarray(getattr(proto, _LISTS.get(dtype_name(dtype), "int32_data")))
    if dtype in WIDE_FLOATS:
        return numbers.astype(dtype, copy=False).reshape(proto.dims)
    words, bits = numbers.astype(f"u{dtype.itemsize}"), stored_bits(dtype)
    if dtype == BOOL or bits in (2, 4):
        return _from_bytes(proto, words).array()
    return np.asarray(words & (1 << bits) - 1).view(dtype).reshape(proto.dims)


def initializers(graph: GraphProto) -> list[tuple[str, TensorProto | SparseTensorProto]]:
    """Each initializer, dense or sparse, with its name."""
    dense = [(tensor.name, tensor) for tensor in graph.initializer]
    return [*dense, *((tensor.values.name, tensor) for tensor in graph.sparse_initializer)]
