"""JSON, read strictly. Every part knows its path, which its errors give."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from oxfuse.errors import OxfuseError

Kind = TypeVar("Kind")

MAX_NESTING = 64
_TOO_DEEP = f"the JSON nesting is deeper than {MAX_NESTING} levels"
_KINDS = {dict: "an object", list: "an array", str: "a string", int: "a whole number", bool: "true or false"}


@dataclass(frozen=True)
class Part:
    """A JSON value. `error` is the class that says that its file is malformed."""

    value: Any
    path: str
    error: type[OxfuseError]

    def refuse(self, problem: str, error: type[OxfuseError] | None = None, **facts: Any) -> OxfuseError:
        return (error or self.error)(problem, location=self.path or "the top level", **facts)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """An error from inside that has no location gets this one."""
        try:
            yield
        except OxfuseError as error:
            error.location = error.location or self.path
            raise

    def __getitem__(self, key: str | int) -> Part:
        step = f".{key}" if str(key).isidentifier() else f"[{json.dumps(key, ensure_ascii=False)}]"
        return Part(self.value[key], (self.path + step).removeprefix("."), self.error)

    def __str__(self) -> str:
        text = _KINDS[type(self.value)] if isinstance(self.value, dict | list) else json.dumps(self.value)
        return text if len(text) <= 40 else f"{text[:40]}..."

    def of(self, kind: type[Kind]) -> Kind:
        if type(self.value) is not kind:
            raise self.refuse(f"expected {_KINDS[kind]}, found {self}")
        return self.value

    def items(self) -> list[Part]:
        return [self[index] for index in range(len(self.of(list)))]

    def members(self) -> dict[str, Part]:
        return {key: self[key] for key in self.of(dict)}

    def fields(self, *required: str, optional: Collection[str] = ()) -> dict[str, Part]:
        """The members of an object that has no others. An optional one that is null is left out."""
        members = self.members()
        for key, member in members.items():
            if key not in required and key not in optional:
                raise member.refuse(f"unknown key `{key}`; expected {', '.join([*required, *optional])}")
        for key in required:
            if key not in members:
                raise self.refuse(f"the key `{key}` is missing")
        return {key: part for key, part in members.items() if key in required or part.value is not None}

    def require_version(self, version: int, error: type[OxfuseError] | None = None) -> None:
        """Ask this first, since another version may have other keys."""
        if "format_version" not in self.of(dict):
            raise self.refuse("the key `format_version` is missing")
        found = self["format_version"]
        if found.of(int) != version:
            raise found.refuse(f"the format version is {found}, and this oxfuse reads {version}", error)


@dataclass(frozen=True)
class _Repeated:
    """Stands for an object with a duplicate key, until its path is known."""

    key: str


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any] | _Repeated:
    members = dict(pairs)
    if len(members) == len(pairs):
        return members
    return _Repeated(Counter(key for key, _ in pairs).most_common(1)[0][0])


def _integer(text: str) -> int | float:
    # An int has no negative zero, and Python refuses to read one of thousands of digits.
    return float(text) if text == "-0" or len(text) > 300 else int(text)


def parse(data: bytes, error: type[OxfuseError]) -> Part:
    if not data.strip():
        raise error("the file is empty")
    try:
        root = Part(json.loads(data, object_pairs_hook=_object, parse_int=_integer), "", error)
    except json.JSONDecodeError as problem:
        place = f"line {problem.lineno}, column {problem.colno}"
        raise error(f"this is not valid JSON: {problem.msg.removesuffix(' at')}", location=place) from None
    except UnicodeDecodeError as problem:
        raise error("the text is not UTF-8; save it as that", location=f"byte {problem.start}") from None
    except RecursionError:
        raise error(_TOO_DEEP) from None
    _check(root, 0)
    return root


def _check(part: Part, depth: int) -> None:
    value = part.value
    if isinstance(value, _Repeated):
        raise part.refuse(f"duplicate key `{value.key}`")
    if isinstance(value, dict | list):
        if depth == MAX_NESTING:
            raise part.refuse(_TOO_DEEP)
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if type(inner) in (dict, list, _Repeated):
                _check(part[key], depth + 1)
