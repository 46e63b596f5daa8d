"""The primitives that read or make strings."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from oxfuse.errors import TypeRule
from oxfuse.graph.dtypes import BOOL, INT64, OBJECT, Data, DType
from oxfuse.graph.primitives.strings import compiled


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


def _split(x: Data, *, by: str, text: Any, limit: int, symbols: tuple[str]) -> tuple[Data, Data]:
    pieces = _each(_splitter(by, text, limit), x)
    counts = _each(len, pieces, INT64)
    padded = np.full((*x.shape, counts.max(initial=0)), "", OBJECT)
    for index, found in np.ndenumerate(pieces):
        padded[index][: len(found)] = found
    return padded, counts


STRINGS: dict[str, Callable[..., Any]] = {
    "string_concat": lambda a, b: np.asarray(a + b, OBJECT),
    "string_case": _case,
    "string_match": _match,
    "string_split": _split,
}
