"""Reading and writing whole files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeAlias

from oxfuse.errors import FileError

AnyPath: TypeAlias = str | os.PathLike[str]


@contextmanager
def accessing(path: AnyPath, verb: str = "read") -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # The reader has seen enough.
    except OSError as error:
        raise FileError(f"cannot {verb} `{path}`: {error.strerror or error}", path=str(path)) from None


def read_bytes(path: AnyPath) -> bytes:
    with accessing(path):
        return Path(path).read_bytes()


def refuse_overwriting(written: Iterable[AnyPath], read: Iterable[AnyPath]) -> None:
    """Raise if a file to be written is one that is read, or is written twice, under whatever name."""
    taken = {_identity(path): f"reads it as `{path}`" for path in read}
    for path in written:
        if (identity := _identity(path)) in taken:
            raise FileError(f"cannot write `{path}`: this command also {taken[identity]}", path=str(path))
        taken[identity] = f"writes it as `{path}`"


def _identity(path: AnyPath) -> object:
    """The same for every link and hard link to a file."""
    try:
        status = Path(path).stat()
    except OSError:
        return os.path.realpath(path)
    except ValueError:  # No file has such a name.
        return path
    return status.st_dev, status.st_ino


def write_whole(*files: tuple[AnyPath, bytes]) -> None:
    """Each file ends up with all of its data, or as it was. None is replaced before all are ready."""
    from tempfile import TemporaryDirectory  # Slow to import, and a run seldom writes.

    with ExitStack() as stack:
        staged = []
        for path, data in files:
            with accessing(path, "write"):
                if Path(path).exists() and not Path(path).is_file():  # A device or a pipe is not replaced.
                    Path(path).write_bytes(data)
                    continue
                target = Path(path).resolve()
                temporary = Path(stack.enter_context(TemporaryDirectory(".tmp", ".", target.parent)), "new")
                temporary.write_bytes(data)
                if target.exists():
                    temporary.chmod(target.stat().st_mode)
                staged.append((temporary, target))
        for temporary, target in staged:
            with accessing(target, "write"):
                temporary.replace(target)
