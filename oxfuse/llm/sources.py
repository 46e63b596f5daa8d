"""Finds a language model's files, on disk or on the Hugging Face Hub, and picks their reader."""

import os
from collections.abc import Callable
from glob import escape
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from oxfuse.errors import FileError, InvalidAttribute
from oxfuse.formats.files import AnyPath, accessing
from oxfuse.formats.sources import HUB, HUB_URI, hub_problem
from oxfuse.llm.checkpoint import Checkpoint
from oxfuse.llm.gguf_file import part_names
from oxfuse.llm.gguf_model import read_gguf_model
from oxfuse.llm.hf_model import SETTINGS_FILES, check_supported, read_hf_model, shard_names


def read_checkpoint(source: AnyPath) -> Checkpoint:
    if not isinstance(source, str | os.PathLike):
        raise InvalidAttribute(f"a language model is a path or an hf:// address, not {type(source).__name__}")
    path = _download(source) if isinstance(source, str) and source.startswith(HUB) else Path(source)
    with accessing(path):
        if not path.exists():
            like_a_repository = len(path.parts) == 2 and not path.parent.exists()
            hint = f"; a model on the Hub is {HUB}{source}" if like_a_repository else ""
            raise FileError(f"there is no file or folder `{source}`{hint}", path=str(source))
        if not path.is_dir():
            return read_gguf_model(path)
        if not (path / "config.json").exists():
            problem = f"`{source}` has no config.json; for a GGUF or ONNX model, name the file"
            raise FileError(problem, path=str(source))
        return read_hf_model(path)


def _download(address: str) -> Path:
    """Only the files that will be read, and no weights of a folder whose architecture is not supported."""

    def refuse(why: str) -> FileError:
        return FileError(f"cannot download `{address}`: {why}", path=address)

    is_gguf = address.lower().endswith(".gguf")
    parts = HUB_URI.fullmatch(address if is_gguf else f"{address.rstrip('/')}/config.json")
    if parts is None or parts["type"] == "bucket":
        raise refuse("expected hf://OWNER/REPO[@REVISION], then /FOLDER or /FILE.gguf if there is one")
    file = PurePosixPath(parts["file"])
    if file.is_absolute() or ".." in file.parts:
        raise refuse(f"`{file}` lies outside the repository")
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class NoProgress(tqdm):
        """The library would show a bar on every run, even with all files in its cache."""

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]

    def fetch(function: Callable[..., Any], revision: str | None, **options: Any) -> Path:
        try:
            return Path(function(parts["repository"], repo_type=parts["type"], revision=revision, **options))
        except Exception as error:  # Its own classes, and those of its HTTP client.
            raise refuse(hub_problem(error)) from None

    revision = parts["revision"] and unquote(parts["revision"])
    if is_gguf:
        names = [str(file.with_name(name)) for name in part_names(file.name)]
        paths = [fetch(hf_hub_download, revision, filename=name) for name in names]
        return paths[0]
    patterns = [escape(str(file.with_name(name))) for name in SETTINGS_FILES]
    snapshot = fetch(snapshot_download, revision, allow_patterns=patterns, tqdm_class=NoProgress)
    if not (snapshot / file).exists():
        raise refuse(f"there is no `{file}`; for GGUF, name the file")
    folder = snapshot / file.parent
    check_supported(folder)
    for name in shard_names(folder):
        # A snapshot is named for its commit.
        fetch(hf_hub_download, snapshot.name, filename=str(file.with_name(name)))
    return folder
