"""The primitives that read or make strings."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from oxfuse.errors import TypeRule
from oxfuse.graph.dtypes import BOOL, FLOAT32, INT64, OBJECT, Data, DType
from oxfuse.graph.primitives.strings import MARKS, Tokenizer, compiled, ngram_tables


def _each(function: Callable[[Any], Any], x: Data, dtype: DType = OBJECT) -> Data:
    return np.fromiter(map(function, x.flat), dtype, x.size).reshape(x.shape)


def _recased(text: str, change: Callable[[str], str]) -> str:
    """Letter by letter, so that `ß` does not become `SS`."""
    if text.isascii():
        return change(text)
    return "".join(new if len(new := change(letter)) == 1 else letter for letter in text)


def _case(x: Data, *, upper: bool) -> Data:
    return _each(lambda text: _recased(text, str.upper if upper else str.lower), x)


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _text(piece: bytes) -> str:
    try:
        return piece.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        raise TypeRule(f"a pattern cuts a character in two, which leaves {piece!r}") from None


def _match(x: Data, *, pattern: str) -> Data:
    expression = compiled(pattern)
    return _each(lambda text: expression.fullmatch(_utf8(text)) is not None, x, BOOL)


def _next_character(subject: bytes, at: int) -> int:
    at += 1
    while at < len(subject) and subject[at] & 0xC0 == 0x80:
        at += 1
    return at


def _tokens(subject: bytes, expression: Any, shortest: int) -> Iterator[str]:
    """A match that is too short may hide the start of a longer one."""
    at = 0
    while at < len(subject) and (match := expression.search(subject, at)):
        if len(token := _text(match[0])) >= max(shortest, 1):
            yield token
            at = match.end()
        else:
            at = _next_character(subject, match.start())


def _between(subject: bytes, separator: Any) -> Iterator[bytes]:
    """As in ONNX Runtime, an empty match takes the character after it for the separator."""
    at = 0
    while at < len(subject) and (match := separator.search(subject, at)):
        yield subject[at : match.start()]
        at = match.end() if match[0] else _next_character(subject, match.start())
    yield subject[at:]


def _separated(subject: str, separators: list[Any], shortest: int) -> list[str]:
    """Each separator splits the pieces that those before it have left."""
    pieces = [subject]
    for separator in separators:
        parts = (_text(part) for piece in pieces for part in _between(_utf8(piece), separator))
        pieces = [part for part in parts if len(part) >= shortest]
    return pieces


def _splitter(by: str, text: Any, limit: int) -> Callable[[str], list[str]]:
    if by == "tokens":
        expression = compiled(text, longest=True)
        return lambda subject: list(_tokens(_utf8(subject), expression, limit))
    if by == "separators":
        separators = [compiled(pattern, longest=True) for pattern in text]
        return lambda subject: _separated(subject, separators, limit)
    if not text:
        return lambda subject: subject.strip().split(None, limit)
    return lambda subject: subject.split(text, limit) if subject else []


def _padded(pieces: Data, pad: str) -> Data:
    padded = np.full((*pieces.shape, max(map(len, pieces.flat), default=0)), np.array(pad, OBJECT))
    for index, found in np.ndenumerate(pieces):
        padded[index][: len(found)] = found
    return padded


def _split(x: Data, *, by: str, text: Any, limit: int, symbols: tuple[str]) -> tuple[Data, Data]:
    pieces = _each(_splitter(by, text, limit), x)
    return _padded(pieces, ""), _each(len, pieces, INT64)


def _tokenize(x: Data, *, tokenizer: Tokenizer, symbols: tuple[str, ...] = ()) -> Data:
    patterns = ("separators", tokenizer.patterns) if tokenizer.separates else ("tokens", *tokenizer.patterns)
    pieces = _each(_splitter(patterns[0], patterns[1], tokenizer.shortest), x)
    if tokenizer.marks and any(pieces.flat):
        pieces = _each(lambda found: [MARKS[0], *found, MARKS[1]], pieces)
    return _padded(pieces, tokenizer.pad)


def _count_ngrams(
    x: Data,
    pool: Data,
    columns: Data,
    *,
    counts: tuple[int, ...],
    skips: int,
    width: int,
    tokenizer: Tokenizer | None,
) -> Data:
    rows = _tokenize(x, tokenizer=tokenizer) if tokenizer else x
    found = np.zeros((len(rows), width), INT64)
    for grams, places in ngram_tables(pool, columns, counts, width):
        column_of, length = dict(zip(map(tuple, grams.tolist()), places.tolist())), grams.shape[1]
        for row, tally in zip(rows.tolist(), found):
            for stride in range(1, 2 if length == 1 else min(skips + 2, len(row))):
                seen = zip(*(row[i * stride :] for i in range(length)))
                np.add.at(tally, np.array([column_of[gram] for gram in seen if gram in column_of], INT64), 1)
    return found.astype(FLOAT32)


STRINGS: dict[str, Callable[..., Any]] = {
    "string_concat": lambda a, b: np.asarray(a + b, OBJECT),
    "string_case": _case,
    "string_match": _match,
    "string_split": _split,
    "tokenize": _tokenize,
    "count_ngrams": _count_ngrams,
}
