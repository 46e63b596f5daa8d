"""Primitives that read or make strings."""

from typing import Any

from oxfuse.errors import InvalidAttribute
from oxfuse.graph import dims
from oxfuse.graph.dtypes import BOOL, INT64, OBJECT
from oxfuse.graph.model import Value
from oxfuse.graph.primitives.registry import Kind, Require, Type, broadcast_shapes, primitive, shared_dtype


def compiled(pattern: str, longest: bool = False) -> Any:
    """An RE2 expression that matches UTF-8. Of the leftmost matches it takes the first, or the `longest`."""
    import re2  # Few models need it.

    options = re2.Options()
    options.longest_match, options.never_capture, options.log_errors = longest, True, False
    try:
        return re2.compile(pattern.encode(errors="surrogatepass"), options)
    except re2.error as problem:
        reason = problem.args[0].decode(errors="replace")
        raise InvalidAttribute(f"RE2 cannot use the pattern `{pattern}`: {reason}") from None


@primitive(Kind.HOST, "string_concat")
def _concat(require: Require, a: Value, b: Value) -> list[Type]:
    return [(shared_dtype([a, b], {OBJECT}), broadcast_shapes(require, a.shape, b.shape))]


@primitive(Kind.HOST, "string_case")
def _case(require: Require, x: Value, *, upper: bool) -> list[Type]:
    return [(shared_dtype([x], {OBJECT}), x.shape)]


@primitive(Kind.HOST, "string_match")
def _match(require: Require, x: Value, *, pattern: str) -> list[Type]:
    shared_dtype([x], {OBJECT})
    compiled(pattern)
    return [(BOOL, x.shape)]


@primitive(Kind.HOST, "string_split")
def _split(
    require: Require, x: Value, *, by: str, text: str | tuple[str, ...], limit: int, symbols: tuple[str]
) -> list[Type]:
    shared_dtype([x], {OBJECT})
    if by in ("separators", "tokens"):
        for pattern in [text] if isinstance(text, str) else text:
            compiled(pattern, longest=True)
    elif by != "delimiter":
        raise InvalidAttribute(f"strings split by a delimiter, separators or tokens, not by {by!r}")
    return [(OBJECT, (*x.shape, dims.symbol(symbols[0]))), (INT64, x.shape)]
