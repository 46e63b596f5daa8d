"""The GGUF container: a header of typed keys and values, a table of tensors, and their aligned data."""

import math
import os
import re
import struct
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from oxfuse.errors import InvalidModel, UnsupportedModel
from oxfuse.formats.files import accessing
from oxfuse.graph.dtypes import Data, DType, as_dtype
from oxfuse.llm.checkpoint import FLOAT_TYPES, StoredTensor
from oxfuse.llm.metadata import Metadata
from oxfuse.weights.ggml import BLOCKS

_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
# Those that cannot be run too, so that they are refused by name.
_TENSOR_TYPES = {
    0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 6: "Q5_0", 7: "Q5_1", 8: "Q8_0", 9: "Q8_1", 10: "Q2_K",
    11: "Q3_K", 12: "Q4_K", 13: "Q5_K", 14: "Q6_K", 15: "Q8_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS",
    19: "IQ1_S", 20: "IQ4_NL", 21: "IQ3_S", 22: "IQ2_S", 23: "IQ4_XS", 24: "I8", 25: "I16", 26: "I32",
    27: "I64", 28: "F64", 29: "IQ1_M", 30: "BF16", 34: "TQ1_0", 35: "TQ2_0", 39: "MXFP4", 40: "NVFP4",
    41: "Q1_0",
}  # fmt: skip
_MAX_RANK = 4
_MAX_NESTING = 8
_PART_NAME = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")


@dataclass(frozen=True)
class GgufFile:
    metadata: Metadata
    tensors: dict[str, StoredTensor]
    files: tuple[Path, ...]


def part_names(name: str) -> list[str]:
    """The names of all parts of a split file, from any of them. Any other file is its only part."""
    match = _PART_NAME.fullmatch(name)
    count = int(match[2]) if match else 0
    return [f"{match[1]}-{i + 1:05}-of-{count:05}.gguf" for i in range(count)] if match and count else [name]


def read_gguf(path: Path) -> GgufFile:
    """The headers of a file, or of all its parts."""
    paths = tuple(path.with_name(name) for name in part_names(path.name))
    parts = [_read_part(each) for each in paths]
    tensors: dict[str, StoredTensor] = {}
    for number, part in enumerate(parts):
        said = part.metadata.size("split.no", 0, minimum=0), part.metadata.size("split.count", 0, minimum=0)
        if said != (number, len(parts)) and (len(parts) > 1 or said[1] > 1):
            raise InvalidModel(
                f"`{paths[number]}` is part {said[0] + 1} of {said[1] or 1}, and its name says otherwise; "
                "parts are named like model-00001-of-00003.gguf"
            )
        for name in sorted(part.tensors.keys() & tensors.keys()):
            raise InvalidModel(f"the tensor `{name}` is in two parts of `{path}`")
        tensors |= part.tensors
    return GgufFile(parts[0].metadata, tensors, paths)


class _Header:
    """Reads values in turn. No length is believed before the file is known to be long enough for it."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self.file, self.path, self.size = file, path, os.fstat(file.fileno()).st_size

    def invalid(self, problem: str) -> InvalidModel:
        return InvalidModel(f"`{self.path}` is not a valid GGUF file: {problem}")

    def truncated(self) -> InvalidModel:
        return InvalidModel(f"`{self.path}` is truncated or damaged: it ends inside its header")

    def take(self, count: int) -> bytes:
        if count > self.size or len(data := self.file.read(count)) < count:
            raise self.truncated()
        return data

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def string(self) -> str:
        return self.strings(1)[0]

    def strings(self, count: int) -> list[str]:
        """Without `take`, since a vocabulary and its merges have up to a million."""
        found, read, left = [], self.file.read, self.size - self.file.tell()
        for _ in range(count):
            size = int.from_bytes(read(8), "little")
            if (left := left - 8 - size) < 0:
                raise self.truncated()
            found.append(read(size).decode("utf-8", "replace"))
        return found

    def values(self, kind: int, count: int, depth: int = 0) -> list[Any]:
        if kind in _SCALARS:
            dtype = np.dtype(f"<{_SCALARS[kind]}")
            return list(struct.unpack(f"<{count}{_SCALARS[kind]}", self.take(count * dtype.itemsize)))
        if kind == _STRING:
            return self.strings(count)
        if kind != _ARRAY:
            raise self.invalid(f"a value has the unknown type {kind}")
        if depth == _MAX_NESTING:
            raise self.invalid(f"arrays are nested more than {_MAX_NESTING} deep")
        return [self.values(self.integer(4), self.integer(8), depth + 1) for _ in range(count)]


def _read_part(path: Path) -> GgufFile:
    with accessing(path), path.open("rb") as file:
        header = _Header(file, path)
        _check_version(header)
        tensor_count, key_count = header.integer(8), header.integer(8)
        values: dict[str, Any] = {}
        for _ in range(key_count):
            if (key := header.string()) in values:
                raise header.invalid(f"it has the key `{key}` twice")
            (values[key],) = header.values(header.integer(4), 1)
        entries = [_read_entry(header) for _ in range(tensor_count)]
        header_end = file.tell()
    metadata = Metadata(values, str(path))
    alignment = metadata.size("general.alignment", 32)
    start, used = header_end + -header_end % alignment, 0
    tensors = {}
    for name, shape, kind, offset in sorted(entries, key=lambda entry: entry[-1]):
        dtype, stored_shape = _layout(header, name, shape, kind)
        if name in tensors:
            raise header.invalid(f"it has the tensor `{name}` twice")
        if offset < used or offset % alignment:
            raise header.invalid(f"the data of `{name}` overlaps another tensor's, or is not aligned")
        used = offset + math.prod(stored_shape) * dtype.itemsize
        if start + used > header.size:
            raise InvalidModel(
                f"`{path}` is truncated: it has {header.size} bytes, and `{name}` ends at {start + used}"
            )
        tensors[name] = StoredTensor(
            kind, shape, partial(_read_data, path, start + offset, dtype, stored_shape)
        )
    return GgufFile(metadata, tensors, (path,))


def _check_version(header: _Header) -> None:
    if (magic := header.file.read(4)) != b"GGUF":
        if (magic + header.file.read(19)).startswith(b"version https://git-lfs"):
            raise InvalidModel(f"`{header.path}` is a Git LFS pointer; `git lfs pull` fetches the model")
        raise InvalidModel(f"`{header.path}` is neither a GGUF file nor the folder of a Hugging Face model")
    if (version := header.integer(4)) not in (2, 3):
        name = "big-endian GGUF" if version in (2 << 24, 3 << 24) else f"GGUF version {version}"
        raise UnsupportedModel(f"`{header.path}` is {name}, which is not supported", name=name)


def _read_entry(header: _Header) -> tuple[str, tuple[int, ...], str, int]:
    name, rank = header.string(), header.integer(4)
    if not 1 <= rank <= _MAX_RANK:
        raise header.invalid(f"the tensor `{name}` has {rank} axes")
    # GGUF lists the innermost axis first.
    shape = tuple(reversed([header.integer(8) for _ in range(rank)]))
    kind = header.integer(4)
    return name, shape, _TENSOR_TYPES.get(kind, f"number {kind}"), header.integer(8)


def _layout(header: _Header, name: str, shape: tuple[int, ...], kind: str) -> tuple[DType, tuple[int, ...]]:
    """The type and shape of the array that a tensor's data is read into."""
    if kind in FLOAT_TYPES:
        return as_dtype(FLOAT_TYPES[kind]), shape
    if kind not in BLOCKS:
        supported = ", ".join([*FLOAT_TYPES, *BLOCKS])
        raise UnsupportedModel(f"the tensor `{name}` has the type {kind}; oxfuse runs {supported}", name=kind)
    elements, size = BLOCKS[kind]
    if shape[-1] % elements:
        raise header.invalid(f"a row of `{name}` has {shape[-1]} elements, and a block of {kind} {elements}")
    return np.dtype(np.uint8), (*shape[:-1], shape[-1] // elements * size)


def _read_data(path: Path, offset: int, dtype: DType, shape: tuple[int, ...]) -> Data:
    data = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
    with accessing(path), path.open("rb") as file:
        file.seek(offset)
        if file.readinto(data.data) < data.size:
            raise InvalidModel(f"`{path}` was truncated while it was being read")
    return data.view(dtype).reshape(shape)
