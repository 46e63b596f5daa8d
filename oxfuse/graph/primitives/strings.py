"""Primitives that read or make strings."""

import re

from oxfuse.errors import InvalidAttribute
from oxfuse.graph import dims
from oxfuse.graph.dtypes import BOOL, INT64, OBJECT
from oxfuse.graph.model import Value
from oxfuse.graph.primitives.registry import Kind, Require, Type, broadcast_shapes, primitive, shared_dtype


def _check_pattern(pattern: str) -> None:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as problem:
        raise InvalidAttribute(f"cannot use the pattern `{pattern}`: {problem}") from None


@primitive(Kind.HOST, "string_concat")
def _concat(require: Require, a: Value, b: Value) -> list[Type]:
    return [(shared_dtype([a, b], {OBJECT}), broadcast_shapes(require, a.shape, b.shape))]


@primitive(Kind.HOST, "string_case")
def _case(require: Require, x: Value, *, upper: bool) -> list[Type]:
    return [(shared_dtype([x], {OBJECT}), x.shape)]


@primitive(Kind.HOST, "string_match")
def _match(require: Require, x: Value, *, pattern: str) -> list[Type]:
    shared_dtype([x], {OBJECT})
    _check_pattern(pattern)
    return [(BOOL, x.shape)]


@primitive(Kind.HOST, "string_split")
def _split(require: Require, x: Value, *, by: str, text: str, limit: int, symbols: tuple[str]) -> list[Type]:
    shared_dtype([x], {OBJECT})
    if by in ("separators", "tokens"):
        _check_pattern(text)
    elif by != "delimiter":
        raise InvalidAttribute(f"strings split by a delimiter, separators or tokens, not by {by!r}")
    return [(OBJECT, (*x.shape, dims.symbol(symbols[0]))), (INT64, x.shape)]
