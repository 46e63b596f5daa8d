"""Makes messages from bytes or from the onnx package's own. Large tensors are cut out on the way."""

import math
import mmap
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from oxfuse._kernels.protobuf import DecodeError, decode
from oxfuse.errors import InvalidModel
from oxfuse.graph.dtypes import Data
from oxfuse.numerics.mode import ieee_mode
from oxfuse.onnx.messages import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    Message,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    StringStringEntryProto,
    TensorProto,
)
from oxfuse.weights.store import SMALL

Parsed = TypeVar("Parsed", bound=Message)

# The key of the external_data entry that stands for a tensor's data once it has been cut out.
SPAN_KEY = "oxfuse.span"


@ieee_mode()
def parse_without_weights(data: bytes | mmap.mmap) -> tuple[ModelProto, dict[str, range]]:
    """The model, and where in `data` each large `raw_data` lies, by the value of its SPAN_KEY."""
    model, spans = ModelProto(), {}
    for tensor in decode(data, model):
        if isinstance(span := tensor.raw_data, range):
            spans[_cut_out(tensor, str(span.start))] = span
    return model, spans


def parse(data: bytes, message: Parsed) -> Parsed:
    """Fill in a message, with all of its tensors."""
    for tensor in decode(data, message):
        if isinstance(span := tensor.raw_data, range):
            tensor.raw_data = data[span.start : span.stop]
    return message


def _cut_out(tensor: TensorProto, key: str) -> str:
    del tensor.raw_data
    tensor.external_data = [*tensor.external_data, StringStringEntryProto(key=SPAN_KEY, value=key)]
    return key


@ieee_mode()
def copy_without_weights(source: Any) -> tuple[ModelProto, dict[str, Data]]:
    """An `onnx.ModelProto`, and each large `raw_data`. It goes in pieces: serializing fails from 2 GB on."""
    cut_out: dict[str, Data] = {}

    def copied(proto: Any, message: Parsed) -> Parsed:
        if not _may_be_huge(proto, message):
            return parse(proto.SerializeToString(), message)
        for descriptor, value in proto.ListFields():
            if (field := message.FIELDS.get(descriptor.number)) is not None:
                items = list(value) if field.repeated else [value]
                if field.message:
                    items = [copied(item, field.message()) for item in items]
                elif descriptor.type == descriptor.TYPE_STRING:
                    items = list(map(str, items))  # A name that is not UTF-8 comes as bytes.
                setattr(message, field.name, items if field.repeated else items[0])
        return message

    try:
        model = copied(source, ModelProto())
    except (DecodeError, RecursionError):
        raise InvalidModel("the parts of this model are nested too deeply") from None
    for tensor in stored_tensors(model):
        if len(raw := tensor.raw_data) > SMALL:
            cut_out[_cut_out(tensor, str(len(cut_out)))] = np.frombuffer(raw, np.uint8)
    return model, cut_out


def _may_be_huge(proto: Any, message: Message) -> bool:
    """Whether it may hold a large `raw_data`."""
    match message:
        case TensorProto():
            return bool(proto.HasField("raw_data")) and math.prod(proto.dims) > SMALL
        case NodeProto():
            return any(_may_be_huge(each, AttributeProto()) for each in proto.attribute)
        case AttributeProto():
            return bool(proto.HasField("g")) or _may_be_huge(proto.t, TensorProto())
    return isinstance(message, ModelProto | GraphProto | FunctionProto)


def tensor_of(array: Data, name: str) -> TensorProto:
    from onnx import numpy_helper  # Only now, since it is slow to import.

    return parse(numpy_helper.from_array(array, name).SerializeToString(), TensorProto())


def as_onnx(message: Message, proto: Any) -> Any:
    """Fill in a message of the onnx package."""
    for field in message.FIELDS.values():
        if not message.has(field.name):
            continue
        value, target = getattr(message, field.name), getattr(proto, field.name)
        if field.message and field.repeated:
            for each in value:
                as_onnx(each, target.add())
        elif field.message:
            as_onnx(value, target).SetInParent()
        elif field.repeated:
            target.extend([x % 2**64 for x in value] if field.name == "uint64_data" else value)
        else:
            setattr(proto, field.name, value)
    return proto


def stored_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor of a model: initializers and attributes, also of subgraphs and functions."""
    pending: list[Any] = [model.graph, *model.functions]
    for item in pending:
        if isinstance(item, TensorProto):
            yield item
        elif isinstance(item, SparseTensorProto):
            yield from (item.values, item.indices)
        elif isinstance(item, GraphProto | FunctionProto):
            attributes = [attribute for node in item.node for attribute in node.attribute]
            if isinstance(item, GraphProto):
                pending += [*item.initializer, *item.sparse_initializer]
            else:
                attributes += item.attribute_proto
            for value in [attribute.value for attribute in attributes]:
                if isinstance(value, Message):
                    pending.append(value)
                elif isinstance(value, list) and value and isinstance(value[0], Message):
                    pending += value
