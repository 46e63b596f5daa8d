"""Finds a model's files, and tells a JSON graph from an ONNX model."""

import json
import os
import re
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar
from urllib.parse import unquote

from oxfuse.errors import FileError
from oxfuse.formats.files import accessing, read_bytes
from oxfuse.onnx.storage import ExternalData, external_tensors, read_file

Given = TypeVar("Given")

HUB = "hf://"
_HEAD = 4096
# The Hub's grammar. Only recent versions of its library can parse it, and transformers 4 rules those out.
HUB_URI = re.compile(
    r"hf://(?:(?P<type>model|dataset|space|kernel|bucket)s/)?+(?P<repository>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>(?>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+)))?/(?P<file>.+)"
)
_HUB_STATUSES = {
    401: "the repository does not exist, or is private or gated and needs a token (HF_TOKEN)",
    403: "access to the repository is denied; it may be gated",
    404: "the repository, the revision or the file does not exist",
}


def located(source: Given) -> Given | Path | bytes:
    """The source in a form that can be read twice: a hub's file is downloaded, and a pipe is drained."""
    if any(kind.__module__.startswith("torch.") for kind in type(source).__mro__):
        exported: Given = import_module("oxfuse.torch.exported").source_of(source)
        return exported
    if isinstance(source, str) and source.startswith(HUB):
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
    return sorted({location for _, location in external_tensors(read_file(model, with_weights=False)[0])})


def external_files(model: Path) -> list[Path]:
    """The files of an ONNX model's external data, in the order of their locations."""
    data = ExternalData(model.parent.absolute(), model)
    names = {location: name for name, location in external_tensors(read_file(model, with_weights=False)[0])}
    return [data.path(names[location], location) for location in sorted(names)]


def model_files(source: object) -> list[Path]:
    """Every file that loading a located source may read."""
    if not isinstance(source, str | os.PathLike):
        return []
    model = Path(source)
    locations = external_locations(model) if json_text(model) is None else []
    return [model, *(model.parent / location for location in locations)]


def _download(address: str) -> Path:
    def refuse(why: object) -> FileError:
        return FileError(f"cannot download `{address}`: {why}", path=address)

    parts = HUB_URI.fullmatch(address)
    if parts is None:
        raise refuse("expected hf://[TYPE/]OWNER/REPO[@REVISION]/FILE, with a TYPE such as `datasets`")
    kind, repository, revision, name = parts.groups()
    if kind == "bucket":
        raise refuse("a bucket is not a repository; copy the file with `hf buckets cp`")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise refuse("that needs `pip install 'oxfuse[hf]'`") from None
    options: dict[str, Any] = {"revision": revision and unquote(revision)}
    if kind:
        options["repo_type"] = kind

    def fetch(file: PurePosixPath) -> Path:
        if file.is_absolute() or ".." in file.parts:
            raise refuse(f"`{file}` lies outside the repository")
        try:
            return Path(str(hf_hub_download(repository, str(file), **options)))
        except Exception as error:  # Its own classes, and those of its HTTP client.
            raise refuse(f"`{file}`: {hub_problem(error)}") from None

    model = fetch(PurePosixPath(name))
    if json_text(model) is None:
        for location in external_locations(model):
            fetch(PurePosixPath(name).parent / location)
    return model


def _cause(error: Exception) -> BaseException:
    """The library blames the connection for any failure that its cache cannot make up for, so ask why."""
    return error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error


def hub_status(error: Exception) -> int | None:
    return getattr(getattr(_cause(error), "response", None), "status_code", None)


def hub_problem(error: Exception) -> str:
    cause, status = _cause(error), hub_status(error)
    if status in _HUB_STATUSES:
        return f"{_HUB_STATUSES[status]} (HTTP {status})"
    return f"{type(cause).__name__}: {' '.join(str(cause).split())}"
