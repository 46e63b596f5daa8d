"""Finds a language model's files, on disk or on the Hugging Face Hub, and picks their reader."""

import os
from glob import escape
from pathlib import Path, PurePosixPath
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
            hint = f"; a model on the Hub is {HUB}{source}" * (
                len(path.parts) == 2 and not path.parent.exists()
            )
            raise FileError(f"there is no file or folder `{source}`{hint}", path=str(source))
        if not path.is_dir():
            return read_gguf_model(path)
        if not (path / "config.json").exists():
            raise FileError(f"`{source}` has no config.json; for GGUF, name the file", path=str(source))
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
    from huggingface_hub import snapshot_download

    def fetch(names: list[str]) -> Path:
        try:
            root = snapshot_download(
                parts["repository"],
                repo_type=parts["type"],
                revision=parts["revision"] and unquote(parts["revision"]),
                allow_patterns=[escape(str(file.parent / name)) for name in names],
            )
        except Exception as error:  # Its own classes, and those of its HTTP client.
            raise refuse(hub_problem(error)) from None
        if not Path(root, file).exists():
            raise refuse(f"there is no `{file}`" + "; for GGUF, name the file" * (not is_gguf))
        return Path(root, file.parent)

    if is_gguf:
        return fetch(part_names(file.name)) / file.name
    folder = fetch(list(SETTINGS_FILES))
    check_supported(folder)
    return fetch([*SETTINGS_FILES, *shard_names(folder)])
