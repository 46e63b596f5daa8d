"""A tensor as manifests and golden files record it: its name, type, shape and digest."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from oxfuse.formats.documents import Part
from oxfuse.formats.json_tensors import dtype_name
from oxfuse.graph.dtypes import Data
from oxfuse.numerics.digests import digest

Record: TypeAlias = dict[str, Any]


def described(tensors: Mapping[str, Data]) -> list[Record]:
    return [
        {"name": name, "dtype": dtype_name(x.dtype), "shape": list(x.shape), "sha256": digest(x)}
        for name, x in tensors.items()
    ]


def read_described(part: Part, optional: Iterable[str] = ()) -> dict[str, Record]:
    """What `described` wrote, by name."""
    found = {}
    for entry in part.items():
        fields = entry.fields("name", "dtype", "shape", "sha256", optional=tuple(optional))
        if (name := fields["name"].of(str)) in found:
            raise fields["name"].refuse(f"`{name}` is listed twice")
        found[name] = {
            "name": name,
            "dtype": fields["dtype"].of(str),
            "shape": [size.of(int) for size in fields["shape"].items()],
            "sha256": read_digest(fields["sha256"]),
        }
    return found


def read_digest(part: Part) -> str:
    if not re.fullmatch("[0-9a-fA-F]{64}", part.of(str)):
        raise part.refuse(f"expected a SHA-256 of 64 hex digits, found {part}")
    return part.of(str).lower()


def changed_digest(now: list[str], then: list[str]) -> str | None:
    if len(now) != len(then):
        return f"{len(now)} files, and {len(then)} were recorded"
    return next((f"SHA-256 {a[:16]}, and {b[:16]} was recorded" for a, b in zip(now, then) if a != b), None)


def mismatch(now: Record | None, then: Record | None) -> str | None:
    """How a tensor differs from the one that was recorded, if it does."""
    if now is None or then is None:
        return "it is missing" if now is None else "it was not recorded"
    have, want = (f"{entry['dtype']}{entry['shape']}" for entry in (now, then))
    if have != want:
        return f"{have}, and {want} was recorded"
    return changed_digest([now["sha256"]], [then["sha256"]])
