"""Gets the bytes of a model and of its external data.

All are read into private memory, and no file stays open. A mapping would let a later write change a live
model, and a truncation crash it.
"""

import errno
import io
import mmap
import os
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from oxfuse._kernels.protobuf import DecodeError
from oxfuse.errors import DataLength, FileError, InvalidModel, OutOfMemory
from oxfuse.graph.dtypes import Data
from oxfuse.onnx.messages import ModelProto
from oxfuse.onnx.wire import parse_without_weights, stored_tensors

_LFS_MARK = b"version https://git-lfs"
_LFS_ADVICE = "fetch it with `git lfs pull`"


def read_bytes(data: bytes) -> tuple[ModelProto, dict[str, Data]]:
    """The model, and the bytes of each weight that was cut out of it."""
    model, spans = _parse(data)
    return model, {
        key: np.frombuffer(data, np.uint8)[span.start : span.stop].copy() for key, span in spans.items()
    }


def read_file(path: Path, with_weights: bool = True) -> tuple[ModelProto, dict[str, Data]]:
    try:
        with path.open("rb") as file:
            if not os.fstat(file.fileno()).st_size:  # A pipe or an empty file cannot be mapped.
                return read_bytes(file.read())
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                model, spans = _parse(data)
            return model, dict(zip(spans, _read_spans(file, spans.values()))) if with_weights else {}
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise OutOfMemory(f"there is no room to map `{path}`") from None
        raise _unreadable(path, error.strerror) from None


def _read_spans(file: io.BufferedReader, spans: Collection[range]) -> list[Data]:
    """Each gets memory of its own, which is freed with it, unless that would take more than the file."""
    before = os.fstat(file.fileno())
    if sum(map(len, spans)) > before.st_size:
        (whole,) = _read_spans(file, [range(before.st_size)])
        return [whole[span.start : span.stop] for span in spans]
    pieces = [np.empty(len(span), np.uint8) for span in spans]
    complete = True
    for span, piece in zip(spans, pieces):
        file.seek(span.start)
        complete &= file.readinto(piece.data) == piece.size
    if not complete or os.fstat(file.fileno()).st_mtime_ns != before.st_mtime_ns:
        raise OSError(errno.EIO, "it changed while it was being read")
    return pieces


def _unreadable(path: Path, why: str | None) -> FileError:
    return FileError(f"cannot read `{path}`: {why}", path=str(path))


def _parse(data: bytes | mmap.mmap) -> tuple[ModelProto, dict[str, range]]:
    if data[: len(_LFS_MARK)] == _LFS_MARK:
        raise InvalidModel(f"this is a Git LFS pointer, not the model; {_LFS_ADVICE}")
    if data[4:8] == b"ORTM":
        raise InvalidModel("this is ONNX Runtime's own `.ort` format; load the `.onnx` file it was made from")
    try:
        return parse_without_weights(data)
    except DecodeError:
        raise InvalidModel("this is not an ONNX model, or the file is truncated") from None


def external_tensors(model: ModelProto) -> Iterator[tuple[str, str]]:
    """The name and location of every tensor in a model that lies in another file."""
    for tensor in stored_tensors(model):
        if tensor.is_external:
            yield from ((tensor.name, e.value) for e in tensor.external_data if e.key == "location")


class Span(NamedTuple):
    """Some bytes of a file of external data."""

    path: Path
    bytes: range


class ExternalData:
    """The files in `folder` that hold the tensors of the model at `model`."""

    def __init__(self, folder: Path | None, model: Path | None = None) -> None:
        self._folder = folder
        # A Hugging Face cache links a model and its data to files that lie side by side elsewhere.
        self._linked_folder = model and Path(os.path.realpath(model)).parent
        self._files: dict[str, tuple[Path, int]] = {}

    def locate(self, name: str, entries: dict[str, str], size: int) -> Span:
        """Where the `size` bytes of the tensor `name` lie, by its external_data entries."""
        location = entries.get("location", "")
        if location not in self._files:
            self._files[location] = self._examined(name, location)
        (path, available), problem = self._files[location], _lies_in(name, location)
        try:
            offset, length = (int(entries.get(key) or 0) for key in ("offset", "length"))
        except ValueError:
            offset = length = -1
        if min(offset, length) < 0:
            raise InvalidModel(f"{problem}, but its offset and length are not both whole numbers")
        if length not in (0, size):
            raise DataLength(f"{problem} with a length of {length} bytes, but its shape needs {size}")
        if offset + size > available:
            raise DataLength(
                f"{problem} up to byte {offset + size}, but that file is truncated at {available}"
            )
        return Span(path, range(offset, offset + size))

    def path(self, name: str, location: str) -> Path:
        """The real path of the file that holds the tensor `name`, if the model may read it."""
        refuse = partial(_refusal, name, location)
        spelled = PureWindowsPath(location)
        if spelled.anchor or ".." in spelled.parts:
            raise refuse(", which is refused: a location must not be absolute or contain `..`")
        if self._folder is None:
            raise refuse(", so load the model by path")
        path = self._folder / location
        try:
            if not path.is_file():
                raise refuse(f", but there is no such file in `{self._folder}`")
            target, folder = path.resolve(), self._folder.resolve()
            inside = any(map(target.is_relative_to, [folder, *_blob_folders(folder)]))
        except OSError as error:
            raise refuse(f", which cannot be read: {error.strerror}") from None
        if not inside and target.parent != self._linked_folder:
            raise refuse(f", which is refused: a link leads out of `{self._folder}`, to `{target}`")
        return target

    def _examined(self, name: str, location: str) -> tuple[Path, int]:
        """The file and its size."""
        path = self.path(name, location)
        try:
            with path.open("rb") as file:
                head, size = file.read(len(_LFS_MARK)), os.fstat(file.fileno()).st_size
        except OSError as error:
            raise _refusal(name, location, f", which cannot be read: {error.strerror}") from None
        if head == _LFS_MARK:
            raise _refusal(name, location, f", which is a Git LFS pointer; {_LFS_ADVICE}")
        return path, size


def read_external(spans: Collection[Span]) -> dict[Span, Data]:
    by_file: dict[Path, list[Span]] = {}
    for span in dict.fromkeys(spans):
        by_file.setdefault(span.path, []).append(span)
    pieces: dict[Span, Data] = {}
    for path, own in by_file.items():
        try:
            with path.open("rb") as file:
                pieces.update(zip(own, _read_spans(file, [span.bytes for span in own])))
        except OSError as error:
            raise _unreadable(path, error.strerror) from None
    return pieces


def _blob_folders(folder: Path) -> Iterator[Path]:
    """A Hugging Face cache that shares files between repositories spreads them over several folders."""
    for repository in (each.parent for each in folder.parents if each.name == "snapshots"):
        if (repository.parent / "blobs" / ".huggingface-shared-blobs").is_file():
            yield from (repository / "blobs", repository.parent / "blobs")


def _lies_in(name: str, location: str) -> str:
    return f"the data of the tensor `{name}` lies in `{location}`"


def _refusal(name: str, location: str, why: str) -> FileError:
    return FileError(f"{_lies_in(name, location)}{why}", path=location)
