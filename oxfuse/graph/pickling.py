"""A pickle holds the package's private classes, so only the version that wrote it may read it."""

from importlib import import_module
from typing import Any

from oxfuse.errors import FormatVersion


def _version() -> str:
    return str(import_module("oxfuse").__version__)


class SameVersion:
    """Unpickled by any other version, it raises. Put it first, so that nothing else is looked up."""

    def __reduce__(self) -> tuple[Any, ...]:
        return check_version, (_version(),)


# Other versions' pickles call this, so it keeps its name and its module.
def check_version(written_by: str) -> None:
    if written_by != (installed := _version()):
        raise FormatVersion(
            f"this was pickled by oxfuse {written_by}, and {installed} cannot read it; "
            "install one version on both sides, or send the model's file"
        )


class Versioned:
    """Pickles its attributes as usual, behind a check of the version."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (SameVersion(), type(self)), self.__getstate__()


def _blank(checked: object, kind: type) -> object:
    return object.__new__(kind)
