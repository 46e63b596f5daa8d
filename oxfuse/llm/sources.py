"""Finds a language model's files, on disk or on the Hugging Face Hub, and picks their reader."""

import os
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from oxfuse.errors import FileError, InvalidAttribute
from oxfuse.formats.files import AnyPath, accessing
from oxfuse.formats.sources import HUB, HUB_URI, hub_problem, hub_status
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
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    repository, kind = parts["repository"], parts["type"]

    def fetch(name: str, revision: str | None) -> Path | None:
        """None if it does not exist. Any other failure is an error, since a setting would go missing."""
        filename = str(file.with_name(name))
        try:
            return Path(hf_hub_download(repository, repo_type=kind, revision=revision, filename=filename))
        except Exception as error:  # Its own classes, and those of its HTTP client.
            is_optional = name in SETTINGS_FILES and name != file.name
            if is_optional and (hub_status(error) == 404 or constants.HF_HUB_OFFLINE):
                return None
            hint = "; for GGUF, name the file" if name == "config.json" and hub_status(error) == 404 else ""
            raise refuse(hub_problem(error) + hint) from None

    # Each file is asked for by name, since a mirror may not list a repository.
    revision = parts["revision"] and unquote(parts["revision"])
    first, *_ = [fetch(name, revision) for name in (part_names(file.name) if is_gguf else [file.name])]
    assert first is not None
    if is_gguf:
        return first
    # A snapshot is named for its commit.
    folder, commit = first.parent, first.parents[len(file.parts) - 1].name
    for name in SETTINGS_FILES:
        # The cache also remembers a file that a commit lacks, and so answers without a network.
        known = try_to_load_from_cache(repository, str(file.with_name(name)), revision=commit, repo_type=kind)
        if known is None:
            fetch(name, commit)
    check_supported(folder)
    for name in shard_names(folder):
        fetch(name, commit)
    return folder
