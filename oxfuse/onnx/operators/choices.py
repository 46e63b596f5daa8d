"""Reading an attribute that names one of a few choices."""

from collections.abc import Mapping
from typing import TypeVar

from oxfuse.errors import InvalidAttribute

Choice = TypeVar("Choice")


def chosen(choices: Mapping[str, Choice], name: str, what: str) -> Choice:
    if name not in choices:
        raise InvalidAttribute(f"{what} is one of {', '.join(choices)}, not {name!r}")
    return choices[name]
