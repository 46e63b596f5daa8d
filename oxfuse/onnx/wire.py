"""Cuts the large tensors out of a serialized model, since protobuf would copy each of them twice."""

import mmap

import onnx
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError

# The key of the external_data entry that stands for a tensor's data once it has been cut out.
SPAN_KEY = "oxfuse.span"

# Anything smaller costs less to copy than to walk.
_LARGE = 4096
# A message with more plain fields than this is a long list, such as a tree's thresholds.
_MAX_PLAIN_FIELDS = 256
# Protobuf's own limit.
_MAX_DEPTH = 100
_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_RAW_DATA = onnx.TensorProto.DESCRIPTOR.fields_by_name["raw_data"]


def parse_without_weights(data: bytes | mmap.mmap) -> tuple[onnx.ModelProto, dict[str, range]]:
    """The model, and where in `data` each large `raw_data` lies, by the value of its SPAN_KEY."""
    spans: dict[str, range] = {}

    def strip(message: Descriptor, at: int, end: int, depth: int) -> bytes:
        pieces, kept, plain = [], at, 0
        while at < end and plain < _MAX_PLAIN_FIELDS and depth < _MAX_DEPTH:
            start = at
            tag, body, at = _field(data, at, end)
            field = message.fields_by_number.get(tag >> 3)
            inner = field.message_type if field else None
            plain += inner is None
            if at - body < _LARGE:
                continue
            if field is _RAW_DATA:
                spans[str(body)] = range(body, at)
                note = onnx.StringStringEntryProto(key=SPAN_KEY, value=str(body))
                pieces += [data[kept:start], onnx.TensorProto(external_data=[note]).SerializeToString()]
                kept = at
            elif inner is not None:
                rest = strip(inner, body, at, depth + 1)
                pieces += [data[kept:start], _encode(tag), _encode(len(rest)), rest]
                kept = at
        return b"".join([*pieces, data[kept:end]])

    return onnx.ModelProto.FromString(strip(onnx.ModelProto.DESCRIPTOR, 0, len(data), 0)), spans


def _field(data: bytes | mmap.mmap, at: int, end: int) -> tuple[int, int, int]:
    """The tag of the field that starts here, and the bounds of its contents."""
    tag, at = _decode(data, at, end)
    kind = tag & 7
    if kind == _VARINT:
        return tag, at, _decode(data, at, end)[1]
    size, at = _decode(data, at, end) if kind == _SIZED else (_FIXED_SIZES.get(kind, end), at)
    if at + size > end:
        raise DecodeError("a field runs past the end of its message")
    return tag, at, at + size


def _decode(data: bytes | mmap.mmap, start: int, end: int) -> tuple[int, int]:
    number = 0
    for at in range(start, min(start + 10, end)):
        number |= (data[at] & 0x7F) << 7 * (at - start)
        if data[at] < 0x80:
            return number, at + 1
    raise DecodeError("a number runs past the end of its message")


def _encode(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _encode(number >> 7)
