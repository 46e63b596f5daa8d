"""Getting at the bytes of a model and of its external data.

A model file is read, so nothing that later happens to it matters. External data is mapped.
"""

import mmap
import os
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from oxfuse.errors import DataLength, FileError, InvalidModel
from oxfuse.graph.dtypes import Data
from oxfuse.graph.mapping import MappedFile
from oxfuse.onnx.wire import parse_without_weights

_LFS_MARK = b"version https://git-lfs"
_LFS_ADVICE = "fetch it with `git lfs pull`"
_TRUNCATED = "this is not an ONNX model, or the file is truncated"


def read_bytes(data: bytes) -> tuple[onnx.ModelProto, dict[str, Data]]:
    """The model, and views of the weights that were cut out of it."""
    model, spans = _parse(data)
    return model, {key: np.frombuffer(data, np.uint8)[span] for key, span in spans.items()}


def read_file(path: Path) -> tuple[onnx.ModelProto, dict[str, Data]]:
    """The model, and its weights. Each has aligned memory of its own, which is freed with it."""
    try:
        with path.open("rb") as file:
            if not os.fstat(file.fileno()).st_size:  # A pipe or an empty file cannot be mapped.
                return read_bytes(file.read())
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                model, spans = _parse(data)
            weights: dict[str, Data] = {}
            for key, span in spans.items():
                weight = weights[key] = np.empty(span.stop - span.start, np.uint8)
                file.seek(span.start)
                if file.readinto(weight.data) < weight.size:
                    raise InvalidModel(_TRUNCATED)
            return model, weights
    except OSError as error:
        raise FileError(f"cannot read `{path}`: {error.strerror}", path=str(path)) from None


def _parse(data: bytes | mmap.mmap) -> tuple[onnx.ModelProto, dict[str, slice]]:
    if data[: len(_LFS_MARK)] == _LFS_MARK:
        raise InvalidModel(f"this is a Git LFS pointer, not the model; {_LFS_ADVICE}")
    if data[4:8] == b"ORTM":
        raise InvalidModel("this is ONNX Runtime's own `.ort` format; load the `.onnx` file it was made from")
    try:
        return parse_without_weights(data)
    except DecodeError:
        raise InvalidModel(_TRUNCATED) from None


class ExternalData:
    """The files beside a model, each mapped once."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._files: dict[str, Data] = {}

    def read(self, name: str, entries: dict[str, str], size: int) -> Data:
        """The `size` bytes of the tensor `name`, from where its external_data entries say."""
        location = entries.get("location", "")
        problem = f"the data of the tensor `{name}` lies in `{location}`"
        if location not in self._files:
            self._files[location] = self._map(location, problem)
        file = self._files[location]
        try:
            offset, length = (int(entries.get(key) or 0) for key in ("offset", "length"))
        except ValueError:
            offset = length = -1
        if min(offset, length) < 0:
            raise InvalidModel(f"{problem}, but its offset and length are not both whole numbers")
        if length not in (0, size):
            raise DataLength(f"{problem} with a length of {length} bytes, but its shape needs {size}")
        if offset + size > file.size:
            raise DataLength(
                f"{problem} up to byte {offset + size}, but that file is truncated at {file.size}"
            )
        return file[offset : offset + size]

    def _map(self, location: str, problem: str) -> Data:
        def refuse(why: str) -> FileError:
            return FileError(f"{problem}{why}", path=location)

        # Only the spelling is judged. Links are followed, since a Hugging Face cache is made of them.
        spelled = PureWindowsPath(str(location))
        if spelled.anchor or ".." in spelled.parts:
            raise refuse(", which is refused: a location must not be absolute or contain `..`")
        if self._folder is None:
            raise refuse(", so load the model by path")
        path = self._folder / str(location)
        try:
            if not path.is_file():
                raise refuse(f", but there is no such file in `{self._folder}`")
            with path.open("rb") as file:
                data = MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
        except OSError as error:
            raise refuse(f", which cannot be read: {error.strerror}") from None
        if data[: len(_LFS_MARK)] == _LFS_MARK:
            raise refuse(f", which is a Git LFS pointer; {_LFS_ADVICE}")
        return np.frombuffer(data, np.uint8)
