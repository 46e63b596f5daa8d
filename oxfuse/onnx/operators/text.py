"""Operators on strings and on sequences of tokens."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT32, INT64, OBJECT, Data
from oxfuse.graph.limits import check_nodes
from oxfuse.onnx.operators.lookup import find
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array


def _split(x: Array, by: str, text: str | tuple[str, ...], limit: int) -> list[Array]:
    return ops.emit_all("string_split", x, by=by, text=text, limit=limit, symbols=(ops.fresh_symbol(),))


@operator("StringConcat", since=20)
def string_concat(x: Array, y: Array) -> Array:
    return ops.emit("string_concat", x, y)


@operator("RegexFullMatch", since=20)
def regex_full_match(x: Array, *, pattern: str = "") -> Array:
    return ops.emit("string_match", x, pattern=pattern)


@operator("StringSplit", since=20)
def string_split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> list[Array]:
    return _split(x, "delimiter", delimiter, maxsplit)


@operator("com.microsoft.Tokenizer")
def tokenizer(
    x: Array,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Array:
    if bool(separators) == bool(tokenexp):
        raise InvalidAttribute("needs either separators or tokenexp")
    shortest = max(mincharnum, 1)
    if tokenexp == "." or list(separators) == [""]:
        tokens, counts = _split(x, "tokens", "(?s).", shortest)
    elif tokenexp:
        tokens, counts = _split(x, "tokens", tokenexp, shortest)
    else:
        tokens, counts = _split(x, "separators", tuple(separators), shortest)
    counts = ops.expand_dims(counts, -1)
    if mark:
        longest = tokens.shape[-1]
        start_of_text, end_of_text = ops.full(counts.shape, ops.asarray("\x02")), ops.asarray("\x03")
        tokens = ops.concat([start_of_text, tokens, start_of_text], axis=-1)
        tokens = ops.where(ops.iota(tokens.shape[-1]) == counts + 1, end_of_text, tokens)
        # If no string has a token, there are no marks either.
        tokens, counts = ops.window(tokens, -1, 0, dims.minimum(longest + 2, 3 * longest)), counts + 2
    return ops.where(ops.iota(tokens.shape[-1]) < counts, tokens, ops.asarray(pad_value))


@operator("StringNormalizer", since=10)
def string_normalizer(
    x: Array,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Array:
    if case_change_action not in ("NONE", "LOWER", "UPPER"):
        raise InvalidAttribute(f"case_change_action is NONE, LOWER or UPPER, not {case_change_action!r}")
    if x.ndim not in (1, 2):
        raise ShapeRule(f"needs the shape [C] or [1, C], not {dims.show(x.shape)}")
    if stopwords:
        words = ops.reshape(x, x.shape[-1])
        seen, stops = words, ops.asarray(stopwords, OBJECT)
        if not is_case_sensitive:
            seen, stops = (ops.emit("string_case", each, upper=False) for each in (seen, stops))
        stops = ops.sort(stops)
        kept = ops.searchsorted(stops, seen) == ops.searchsorted(stops, seen, side="right")
        # Where no word is left, one empty string stands in.
        none_left = ops.reshape(~ops.any(kept), 1)
        words = ops.concat([words, ops.asarray([""])])[ops.concat([kept, none_left])]
        x = ops.reshape(words, (*x.shape[:-1], words.size))
    if case_change_action == "NONE":
        return x
    return ops.emit("string_case", x, upper=case_change_action == "UPPER")


def _ngram_numbers(tokens: Array, grams: Data, stride: int, vocabulary: int) -> Array:
    """Which of the n-grams starts at each token, or -1. Tokens are numbers, and -1 if unknown."""
    length = dims.maximum(tokens.shape[1] - (grams.shape[1] - 1) * stride, 0)
    found, prefixes = ops.asarray(0), np.zeros(len(grams), INT64)
    # One token at a time, numbering each prefix by the last n-gram that has it.
    for i, column in enumerate(grams.T):
        keys = prefixes * (vocabulary + 1) + column
        found = find(found * (vocabulary + 1) + ops.window(tokens, 1, i * stride, length), keys)
        last = {key: number for number, key in enumerate(keys.tolist())}
        prefixes = np.array([last[key] for key in keys.tolist()], INT64)
    return found


def _ngram_tables(pool: Data, starts: Sequence[int], columns: Sequence[int]) -> Iterator[tuple[Data, Data]]:
    """The n-grams of each length from 1, as rows, and the columns that count them."""
    used = 0
    for length, part in enumerate(np.split(pool, starts)[1:], 1):
        grams = part.reshape(-1, length)
        if used + len(grams) > len(columns):
            raise InvalidAttribute("the pool has more n-grams than ngram_indexes")
        yield grams, np.array(columns[used : used + len(grams)], INT64)
        used += len(grams)


@operator("TfIdfVectorizer", since=9)
def tf_idf_vectorizer(
    x: Array,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Array:
    if mode not in ("TF", "IDF", "TFIDF"):
        raise InvalidAttribute(f"mode is TF, IDF or TFIDF, not {mode!r}")
    if x.ndim not in (1, 2):
        raise ShapeRule(f"needs the shape [C] or [N, C], not {dims.show(x.shape)}")
    listed: Any = pool_strings or pool_int64s
    vocabulary, pool = np.unique(ops.host_data(listed), return_inverse=True)
    tokens = find(x if x.ndim == 2 else x[None], vocabulary)
    rows, width = tokens.shape[0], max(ngram_indexes) + 1
    # An extra column counts whatever is not in the pool.
    counts = ops.zeros((rows, width + 1), INT64)
    # A skip beyond the last token finds nothing, and each other one takes nodes of its own.
    skips = min(max_skip_count, dims.bounds(tokens.shape[1])[1])
    check_nodes(ops.recorder().builder.limits, skips)
    places = []
    for grams, columns in _ngram_tables(pool, ngram_counts, ngram_indexes):
        if len(grams) and min_gram_length <= grams.shape[1] <= max_gram_length:
            for stride in range(1, 2 if grams.shape[1] == 1 else skips + 2):
                places.append(
                    ops.take(
                        np.append(columns, width), _ngram_numbers(tokens, grams, stride, len(vocabulary))
                    )
                )
    if places:
        counts = ops.scatter_along_axis(counts, ops.concat(places, axis=1), 1, combine="add")
    result = ops.astype(counts[:, :width] > 0 if mode == "IDF" else counts[:, :width], FLOAT32)
    if mode != "TF" and weights:
        result = result * ops.scatter(ops.ones(width), ngram_indexes, ops.asarray(weights, FLOAT32))
    return result if x.ndim == 2 else result[0]
