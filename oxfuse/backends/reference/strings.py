"""The primitives that read or make strings."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from oxfuse.graph.dtypes import BOOL, INT64, OBJECT, Data, DType


def _each(function: Callable[[Any], Any], x: Data, dtype: DType = OBJECT) -> Data:
    return np.fromiter(map(function, x.flat), dtype, x.size).reshape(x.shape)


def _recased(text: str, change: Callable[[str], str]) -> str:
    """Letter by letter, so that `ß` does not become `SS`."""
    if text.isascii():
        return change(text)
    return "".join(new if len(new := change(letter)) == 1 else letter for letter in text)


def _case(x: Data, *, upper: bool) -> Data:
    return _each(lambda text: _recased(text, str.upper if upper else str.lower), x)


def _match(x: Data, *, pattern: str) -> Data:
    expression = re.compile(pattern, re.ASCII)
    return _each(lambda text: expression.fullmatch(text) is not None, x, BOOL)


def _pieces(whole: str, by: str, text: str, limit: int) -> list[str]:
    if by == "delimiter":
        if not text:
            return whole.strip().split(None, limit)
        return whole.split(text, limit) if whole else []
    spans = [match.span() for match in re.finditer(text, whole, re.ASCII)]
    if by == "separators":
        ends = [0, *(end for span in spans for end in span), len(whole)]
        spans = list(zip(ends[::2], ends[1::2]))
    return [whole[start:stop] for start, stop in spans if stop - start >= limit]


def _split(x: Data, *, by: str, text: str, limit: int, symbols: tuple[str]) -> tuple[Data, Data]:
    pieces = _each(lambda whole: _pieces(whole, by, text, limit), x)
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
