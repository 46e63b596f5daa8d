"""Finds a model's files, and tells a JSON graph from an ONNX model."""

import json
import os
import re
from pathlib import Path, PurePosixPath
from typing import TypeVar

from oxfuse.errors import FileError
from oxfuse.formats.files import accessing, read_bytes

Given = TypeVar("Given")

_HUB = "hf://"
_HEAD = 4096


def located(source: Given) -> Given | Path | bytes:
    """The source in a form that can be read twice: a hub's file is downloaded, and a pipe is drained."""
    if isinstance(source, str) and source.startswith(_HUB):
        return _download(source)
    if isinstance(source, str | os.PathLike):
        with accessing(source):
            if Path(source).is_fifo():
                return read_bytes(source)
    return source


def json_text(source: object) -> bytes | None:
    """The contents of a located source, if it is a JSON graph."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source) if looks_like_json(bytes(source[:_HEAD])) else None
    if isinstance(source, str | os.PathLike):
        with accessing(source), Path(source).open("rb") as file:
            head = file.read(_HEAD)
            if Path(source).suffix.lower() == ".json" or looks_like_json(head):
                return head + file.read()
    return None


def looks_like_json(data: bytes) -> bool:
    return data[:_HEAD].decode(json.detect_encoding(data), "ignore").lstrip().startswith("{")


def external_locations(model: Path) -> list[str]:
    """The files that an ONNX model's tensors lie in, spelled as the model spells them."""
    from oxfuse.onnx.storage import external_tensors, read_file  # The onnx package takes a while to import.

    return sorted({location for _, location in external_tensors(read_file(model)[0])})


def external_files(model: Path) -> list[Path]:
    """The files of an ONNX model's external data, in the order of their locations."""
    from oxfuse.onnx.storage import ExternalData, external_tensors, read_file

    data = ExternalData(model.parent.absolute(), model)
    names = {location: name for name, location in external_tensors(read_file(model)[0])}
    return [data.path(names[location], location) for location in sorted(names)]


def _download(address: str) -> Path:
    def refuse(why: object) -> FileError:
        return FileError(f"cannot download `{address}`: {why}", path=address)

    parts = re.fullmatch(r"([^/@]+/[^/@]+)(?:@([^/]+))?/(.+)", address.removeprefix(_HUB))
    if parts is None:
        raise refuse("expected hf://OWNER/REPO/FILE or hf://OWNER/REPO@REVISION/FILE")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise refuse("that needs `pip install 'oxfuse[hf]'`") from None
    repository, revision, name = parts.groups()

    def fetch(file: PurePosixPath) -> Path:
        if file.is_absolute() or ".." in file.parts:
            raise refuse(f"`{file}` lies outside the repository")
        try:
            return Path(str(hf_hub_download(repository, str(file), revision=revision)))
        except Exception as error:  # Its own classes, and those of its HTTP client.
            raise refuse(" ".join(str(error).split())) from None

    model = fetch(PurePosixPath(name))
    if json_text(model) is None:
        for location in external_locations(model):
            fetch(PurePosixPath(name).parent / location)
    return model
