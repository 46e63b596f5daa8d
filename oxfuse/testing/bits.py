"""Assertions for a user's own tests: that two results have the same bits, and that one has not changed."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from oxfuse.errors import InvalidManifest, NotComparable
from oxfuse.evidence.comparison import compare, difference, tensors_of, type_of
from oxfuse.evidence.records import described, mismatch, read_described
from oxfuse.formats.documents import Part, parse
from oxfuse.formats.files import AnyPath, accessing, read_bytes, write_whole
from oxfuse.formats.json_tensors import plain_values, read_array, read_dtype
from oxfuse.formats.text import printable
from oxfuse.graph.dtypes import Data

_VERSION = 1
_UPDATE = "OXFUSE_UPDATE_GOLDEN"
_ADVICE = f"set {_UPDATE}=1 to record these results"


def assert_same_bits(found: Any, expected: Any) -> None:
    """Each side is a run's outputs, a mapping by name, a list of arrays, one array or a file of tensors.

    Types and shapes must be equal too, and all NaNs are alike. The message is the report of `compare`.
    """
    __tracebackhide__ = True
    try:
        comparison = compare(found, expected)
    except NotComparable as error:
        raise AssertionError(str(error)) from None
    if not comparison.identical:
        raise AssertionError(str(comparison))


def assert_golden(found: Any, path: AnyPath, *, update: bool | None = None, keep: int = 65_536) -> None:
    """Hold results to the digests in a JSON file, or with `update` write that file.

    `update` defaults to whether the variable OXFUSE_UPDATE_GOLDEN is 1. The file also keeps the values of
    each tensor that has at most `keep`, so that a failure can give the report of `compare` for it.
    """
    __tracebackhide__ = True
    tensors = tensors_of(found)
    if not tensors:
        raise AssertionError("the results hold no tensor")
    if os.environ.get(_UPDATE) == "1" if update is None else update:
        _record(tensors, Path(path), keep)
    elif not Path(path).exists():
        raise AssertionError(f"there is no golden file `{path}`; {_ADVICE}")
    else:
        root = parse(read_bytes(path), InvalidManifest)
        root.require_version(_VERSION)
        entries = root.fields("format_version", "outputs")["outputs"]
        recorded = read_described(entries, optional=["values"])
        if recorded != {entry["name"]: entry for entry in described(tensors)}:
            lines = [*_report(tensors, recorded, entries), "verdict: different"]
            raise AssertionError("\n".join([*lines, f"the golden file is `{path}`; {_ADVICE}"]))


def _record(tensors: Mapping[str, Data], path: Path, keep: int) -> None:
    lines = [
        json.dumps(entry | ({"values": plain_values(array)} if array.size <= keep else {}))
        for entry, array in zip(described(tensors), tensors.values())
    ]
    text = f'{{"format_version": {_VERSION}, "outputs": [\n' + ",\n".join(lines) + "\n]}\n"
    with accessing(path, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_whole((path, text.encode()))


def _report(tensors: Mapping[str, Data], recorded: Mapping[str, Any], entries: Part) -> Iterator[str]:
    kept = {
        name: read_array(entry["shape"], entry["values"], read_dtype(entry["dtype"]))
        for name, entry in zip(recorded, entries.items())
        if entry.value.get("values") is not None
    }
    found = {entry["name"]: entry for entry in described(tensors)}
    for name in {**recorded, **found}:
        comparable = name in tensors and name in kept and type_of(tensors[name]) == type_of(kept[name])
        if comparable and (differing := difference(name, tensors[name], kept[name])).count:
            yield str(differing)
        else:
            yield f"{printable(name)}: {mismatch(found.get(name), recorded.get(name)) or 'identical'}"
