"""The messages of `onnx.proto`, as plain objects with the fields that oxfuse reads.

The onnx package would serve, but it imports ml_dtypes, which takes longer than most models take to load.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from oxfuse._kernels.protobuf import Field, Scalar

INT32, INT64, FLOAT, DOUBLE, TEXT, BYTES, PAYLOAD, _ = Scalar
_DEFAULTS = {INT32: 0, INT64: 0, FLOAT: 0.0, DOUBLE: 0.0, TEXT: "", BYTES: b"", PAYLOAD: b""}


def optional(number: int, kind: Scalar | str) -> Any:
    """`kind` is a scalar, or the name of a message."""
    return number, kind, False, False


def repeated(number: int, kind: Scalar | str, shared: bool = False) -> Any:
    """Where it is `shared`, a message that comes again may be the same object."""
    return number, kind, True, shared


class Message:
    """It holds the fields that the file has. Its class holds the defaults of the others."""

    FIELDS: ClassVar[dict[int, Field]]

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def has(self, field: str) -> bool:
        return field in self.__dict__

    def but(self, **changes: Any) -> Self:
        """A copy with other values for some fields."""
        return type(self)(**vars(self) | changes)


class StringStringEntryProto(Message):
    key: str = optional(1, TEXT)
    value: str = optional(2, TEXT)


class TensorProto(Message):
    dims: Sequence[int] = repeated(1, INT64)
    data_type: int = optional(2, INT32)
    float_data: Sequence[float] = repeated(4, FLOAT)
    int32_data: Sequence[int] = repeated(5, INT32)
    string_data: Sequence[bytes] = repeated(6, BYTES)
    int64_data: Sequence[int] = repeated(7, INT64)
    name: str = optional(8, TEXT)
    raw_data: bytes = optional(9, PAYLOAD)
    double_data: Sequence[float] = repeated(10, DOUBLE)
    uint64_data: Sequence[int] = repeated(11, INT64)
    """The same bits, read as signed."""
    external_data: Sequence[StringStringEntryProto] = repeated(13, "StringStringEntryProto")
    data_location: int = optional(14, INT32)

    @property
    def is_external(self) -> bool:
        return self.data_location == 1


class SparseTensorProto(Message):
    values: TensorProto = optional(1, "TensorProto")
    indices: TensorProto = optional(2, "TensorProto")
    dims: Sequence[int] = repeated(3, INT64)


class Dimension(Message):
    dim_value: int = optional(1, INT64)
    dim_param: str = optional(2, TEXT)
    denotation: str = optional(3, TEXT)

    @property
    def size(self) -> int | None:
        """Exporters also write -1 for a size that is unknown."""
        return self.dim_value if self.has("dim_value") and self.dim_value >= 0 else None


class TensorShapeProto(Message):
    dim: Sequence[Dimension] = repeated(1, "Dimension")


class TensorType(Message):
    elem_type: int = optional(1, INT32)
    shape: TensorShapeProto = optional(2, "TensorShapeProto")


class ContainerType(Message):
    """Of a sequence or an optional."""

    elem_type: TypeProto = optional(1, "TypeProto")


class MapType(Message):
    key_type: int = optional(1, INT32)
    value_type: TypeProto = optional(2, "TypeProto")


class TypeProto(Message):
    tensor_type: TensorType = optional(1, "TensorType")
    sequence_type: ContainerType = optional(4, "ContainerType")
    map_type: MapType = optional(5, "MapType")
    optional_type: ContainerType = optional(9, "ContainerType")

    @property
    def kind(self) -> str | None:
        """The one field that it has."""
        return next(reversed(vars(self)), None)


class ValueInfoProto(Message):
    name: str = optional(1, TEXT)
    type: TypeProto = optional(2, "TypeProto")


class AttributeProto(Message):
    name: str = optional(1, TEXT)
    f: float = optional(2, FLOAT)
    i: int = optional(3, INT64)
    s: bytes = optional(4, BYTES)
    t: TensorProto = optional(5, "TensorProto")
    g: GraphProto = optional(6, "GraphProto")
    floats: Sequence[float] = repeated(7, FLOAT)
    ints: Sequence[int] = repeated(8, INT64)
    strings: Sequence[bytes] = repeated(9, BYTES)
    tensors: Sequence[TensorProto] = repeated(10, "TensorProto")
    graphs: Sequence[GraphProto] = repeated(11, "GraphProto")
    tp: TypeProto = optional(14, "TypeProto")
    type_protos: Sequence[TypeProto] = repeated(15, "TypeProto")
    type: int = optional(20, INT32)
    ref_attr_name: str = optional(21, TEXT)
    sparse_tensor: SparseTensorProto = optional(22, "SparseTensorProto")
    sparse_tensors: Sequence[SparseTensorProto] = repeated(23, "SparseTensorProto")

    @property
    def value(self) -> Any:
        """The field that its `type` names, or None if that is no type."""
        return getattr(self, _ATTRIBUTE_FIELDS[self.type]) if self.type in _ATTRIBUTE_FIELDS else None


_ATTRIBUTE_FIELDS = dict(enumerate(["f", "i", "s", "t", "g", "floats", "ints", "strings", "tensors"], 1))
_ATTRIBUTE_FIELDS |= {10: "graphs", 11: "sparse_tensor", 12: "sparse_tensors", 13: "tp", 14: "type_protos"}


class NodeProto(Message):
    input: Sequence[str] = repeated(1, TEXT)
    output: Sequence[str] = repeated(2, TEXT)
    name: str = optional(3, TEXT)
    op_type: str = optional(4, TEXT)
    attribute: Sequence[AttributeProto] = repeated(5, "AttributeProto", shared=True)
    domain: str = optional(7, TEXT)
    overload: str = optional(8, TEXT)


class GraphProto(Message):
    node: Sequence[NodeProto] = repeated(1, "NodeProto")
    name: str = optional(2, TEXT)
    initializer: Sequence[TensorProto] = repeated(5, "TensorProto")
    doc_string: str = optional(10, TEXT)
    input: Sequence[ValueInfoProto] = repeated(11, "ValueInfoProto")
    output: Sequence[ValueInfoProto] = repeated(12, "ValueInfoProto")
    sparse_initializer: Sequence[SparseTensorProto] = repeated(15, "SparseTensorProto")


class OperatorSetIdProto(Message):
    domain: str = optional(1, TEXT)
    version: int = optional(2, INT64)


class FunctionProto(Message):
    name: str = optional(1, TEXT)
    input: Sequence[str] = repeated(4, TEXT)
    output: Sequence[str] = repeated(5, TEXT)
    node: Sequence[NodeProto] = repeated(7, "NodeProto")
    opset_import: Sequence[OperatorSetIdProto] = repeated(9, "OperatorSetIdProto")
    domain: str = optional(10, TEXT)
    attribute_proto: Sequence[AttributeProto] = repeated(11, "AttributeProto")
    overload: str = optional(13, TEXT)


class ModelProto(Message):
    ir_version: int = optional(1, INT64)
    producer_name: str = optional(2, TEXT)
    domain: str = optional(4, TEXT)
    model_version: int = optional(5, INT64)
    doc_string: str = optional(6, TEXT)
    graph: GraphProto = optional(7, "GraphProto")
    opset_import: Sequence[OperatorSetIdProto] = repeated(8, "OperatorSetIdProto")
    metadata_props: Sequence[StringStringEntryProto] = repeated(14, "StringStringEntryProto")
    functions: Sequence[FunctionProto] = repeated(25, "FunctionProto")


def _declare(messages: dict[str, type[Message]]) -> None:
    """Move each class's declarations to its FIELDS, and leave the defaults in their place."""
    for message in messages.values():
        message.FIELDS = {}
        for name in message.__annotations__:
            number, kind, many, shared = getattr(message, name)
            inner = messages.get(kind)
            message.FIELDS[number] = Field(name, Scalar.MESSAGE if inner else kind, many, inner, shared)
            setattr(message, name, () if many else inner() if inner else _DEFAULTS[kind])


_declare({message.__name__: message for message in Message.__subclasses__()})
