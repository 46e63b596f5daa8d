"""Getting at the bytes of a model and of its external data.

The weights in a model file are read, since a mapping would let later writes reach them. External data
is mapped.
"""

import errno
import mmap
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from oxfuse.errors import DataLength, FileError, InvalidModel, OutOfMemory
from oxfuse.graph.dtypes import Data
from oxfuse.graph.mapping import MappedFile
from oxfuse.onnx.wire import parse_without_weights

# Gives the bytes of each weight that was cut out of a model.
WeightReader: TypeAlias = Callable[[], dict[str, Data]]

_LFS_MARK = b"version https://git-lfs"
_LFS_ADVICE = "fetch it with `git lfs pull`"
_CHANGED = "it has changed since it was loaded; load it again"


def read_bytes(data: bytes) -> tuple[onnx.ModelProto, WeightReader]:
    model, spans = _parse(data)
    return model, partial(_cut, data, spans) if spans else dict


def _cut(data: bytes, spans: dict[str, slice]) -> dict[str, Data]:
    return {key: np.frombuffer(data, np.uint8)[span] for key, span in spans.items()}


def read_file(path: Path) -> tuple[onnx.ModelProto, WeightReader]:
    try:
        with path.open("rb") as file:
            if not os.fstat(file.fileno()).st_size:  # A pipe or an empty file cannot be mapped.
                return read_bytes(file.read())
            with _mapped(path, file.fileno()) as data:
                model, spans = _parse(data)
            return model, _OpenFile(path, file.fileno(), spans) if spans else dict
    except OSError as error:
        raise _unreadable(path, error.strerror) from None


def _mapped(path: Path, descriptor: int) -> MappedFile:
    try:
        return MappedFile(descriptor, 0, access=mmap.ACCESS_READ)
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise OutOfMemory(f"there is no room to map `{path}`") from None
        raise


class _OpenFile:
    """Keeps a model file open, so that its weights can be read again after it is moved or deleted."""

    def __init__(self, path: Path, descriptor: int, spans: dict[str, slice]) -> None:
        self._path, self._descriptor, self._spans = path, os.dup(descriptor), spans
        weakref.finalize(self, os.close, self._descriptor)
        self._first_status = os.fstat(descriptor)

    def __reduce__(self) -> tuple[Any, ...]:
        """The weights travel, since the file may not exist where they land."""
        return partial, (dict, self())

    def __call__(self) -> dict[str, Data]:
        """Each weight gets aligned memory of its own, which is freed with it."""
        weights: dict[str, Data] = {}
        for key, span in self._spans.items():
            weight = weights[key] = np.empty(span.stop - span.start, np.uint8)
            try:
                count = os.preadv(self._descriptor, [weight.data], span.start)
            except OSError as error:
                raise _unreadable(self._path, error.strerror) from None
            if count < weight.size or _rewritten(self._first_status, os.fstat(self._descriptor)):
                raise _unreadable(self._path, _CHANGED)
        return weights


def _rewritten(then: os.stat_result, now: os.stat_result) -> bool:
    """A new file under the old name does no harm, since the old one stays open."""
    return os.path.samestat(then, now) and (then.st_size, then.st_mtime_ns) != (now.st_size, now.st_mtime_ns)


def _unreadable(path: Path, why: str | None) -> FileError:
    return FileError(f"cannot read `{path}`: {why}", path=str(path))


def _parse(data: bytes | mmap.mmap) -> tuple[onnx.ModelProto, dict[str, slice]]:
    if data[: len(_LFS_MARK)] == _LFS_MARK:
        raise InvalidModel(f"this is a Git LFS pointer, not the model; {_LFS_ADVICE}")
    if data[4:8] == b"ORTM":
        raise InvalidModel("this is ONNX Runtime's own `.ort` format; load the `.onnx` file it was made from")
    try:
        return parse_without_weights(data)
    except DecodeError:
        raise InvalidModel("this is not an ONNX model, or the file is truncated") from None


def external_tensors(message: Any) -> Iterator[tuple[str, str]]:
    """The name and location of every tensor in a model that lies in another file."""
    if not isinstance(message, onnx.TensorProto):
        for field, value in message.ListFields():
            if field.message_type:
                for inner in [value] if hasattr(value, "ListFields") else value:
                    yield from external_tensors(inner)
    elif message.data_location == message.EXTERNAL:
        yield from ((message.name, str(e.value)) for e in message.external_data if e.key == "location")


class ExternalData:
    """The files in `folder` that hold the tensors of the model at `model`, each mapped once."""

    def __init__(self, folder: Path | None, model: Path | None = None) -> None:
        self._folder = folder
        # A Hugging Face cache links a model and its data to files that lie side by side elsewhere.
        self._linked_folder = model and Path(os.path.realpath(model)).parent
        self._files: dict[str, Data] = {}
        self._statuses: dict[Path, os.stat_result] = {}

    def __getstate__(self) -> dict[str, Any]:
        """The contents of the files that are mapped, and no path."""
        for path, status in self._statuses.items():
            with suppress(FileNotFoundError):
                if _rewritten(status, path.stat()):
                    raise _unreadable(path, _CHANGED)
        return vars(ExternalData(None)) | {"_files": dict(self._files)}

    def file(self, name: str, location: str) -> Data:
        """All of the file that holds the tensor `name`."""
        if location not in self._files:
            self._files[location] = self._map(name, location)
        return self._files[location]

    def read(self, name: str, entries: dict[str, str], size: int) -> Data:
        """The `size` bytes of the tensor `name`, from where its external_data entries say."""
        location = entries.get("location", "")
        file, problem = self.file(name, location), _lies_in(name, location)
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

    def path(self, name: str, location: str) -> Path:
        """The real path of the file that holds the tensor `name`, if the model may read it."""
        refuse = partial(_refusal, name, location)
        spelled = PureWindowsPath(str(location))
        if spelled.anchor or ".." in spelled.parts:
            raise refuse(", which is refused: a location must not be absolute or contain `..`")
        if self._folder is None:
            raise refuse(", so load the model by path")
        path = self._folder / str(location)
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

    def _map(self, name: str, location: str) -> Data:
        path = self.path(name, location)
        try:
            with path.open("rb") as file:
                status = self._statuses[path] = os.fstat(file.fileno())
                data = _mapped(path, file.fileno()) if status.st_size else b""
        except OSError as error:
            raise _refusal(name, location, f", which cannot be read: {error.strerror}") from None
        if data[: len(_LFS_MARK)] == _LFS_MARK:
            raise _refusal(name, location, f", which is a Git LFS pointer; {_LFS_ADVICE}")
        return np.frombuffer(data, np.uint8)


def _blob_folders(folder: Path) -> Iterator[Path]:
    """A Hugging Face cache that shares files between repositories spreads them over several folders."""
    for repository in (each.parent for each in folder.parents if each.name == "snapshots"):
        if (repository.parent / "blobs" / ".huggingface-shared-blobs").is_file():
            yield from (repository / "blobs", repository.parent / "blobs")


def _lies_in(name: str, location: str) -> str:
    return f"the data of the tensor `{name}` lies in `{location}`"


def _refusal(name: str, location: str, why: str) -> FileError:
    return FileError(f"{_lies_in(name, location)}{why}", path=location)
