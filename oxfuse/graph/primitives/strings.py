"""Primitives that read or make strings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from oxfuse.errors import InvalidAttribute
from oxfuse.graph import dims
from oxfuse.graph.dtypes import BOOL, FLOAT32, INT64, OBJECT, Data
from oxfuse.graph.model import Value
from oxfuse.graph.primitives.registry import (
    Kind,
    Require,
    Type,
    broadcast_shapes,
    check_sizes,
    primitive,
    shared_dtype,
)
from oxfuse.graph.primitives.searching import check_rank

# For the start and the end of a text.
MARKS = ("\x02", "\x03")


@dataclass(frozen=True)
class Tokenizer:
    """How texts become rows of tokens."""

    patterns: tuple[str, ...]
    separates: bool
    """Whether the tokens lie between the matches of each pattern in turn, or are those of the only one."""
    shortest: int
    marks: bool
    pad: str

    def __post_init__(self) -> None:
        if self.shortest < 1 or not self.patterns or (len(self.patterns) > 1 and not self.separates):
            raise InvalidAttribute("tokens have a character or more, and need one pattern or some separators")
        for pattern in self.patterns:
            compiled(pattern, longest=True)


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


@primitive(Kind.HOST, "tokenize")
def _tokenize(require: Require, x: Value, *, tokenizer: Tokenizer, symbols: tuple[str]) -> list[Type]:
    return [(shared_dtype([x], {OBJECT}), (*x.shape, dims.symbol(symbols[0])))]


@primitive(Kind.HOST, "count_ngrams")
def _count_ngrams(
    require: Require,
    x: Value,
    pool: Value,
    columns: Value,
    *,
    counts: tuple[int, ...],
    skips: int,
    width: int,
    tokenizer: Tokenizer | None,
) -> list[Type]:
    shared_dtype([x, pool], {OBJECT} if tokenizer else {OBJECT, INT64})
    shared_dtype([columns], {INT64})
    check_rank(require, x, 1 if tokenizer else 2, "the texts")
    if min([*counts, skips]) < 0:
        raise InvalidAttribute("neither a count of n-grams nor of skips can be negative")
    tokens = sum(length * count for length, count in enumerate(counts, 1))
    if (pool.shape, columns.shape) != ((tokens,), (sum(counts),)):
        raise InvalidAttribute(f"the pool and the columns do not fit {dims.show(counts)} n-grams")
    return [(FLOAT32, check_sizes(require, (x.shape[0], width)))]


def ngram_tables(pool: Data, columns: Data, counts: Sequence[int], width: int) -> list[tuple[Data, Data]]:
    """The n-grams of each length that has any, as rows, and the columns that count them."""
    if ((columns < 0) | (columns >= width)).any():
        raise InvalidAttribute(f"an n-gram's column is not one of the {width}")
    tables = []
    for length, count in enumerate(counts, 1):
        if count:
            tables.append((pool[: count * length].reshape(count, length), columns[:count].copy()))
            pool, columns = pool[count * length :], columns[count:]
    return tables
