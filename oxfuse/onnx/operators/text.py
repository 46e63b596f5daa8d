"""Operators on strings and on sequences of tokens."""

from collections.abc import Sequence

import numpy as np

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT32, INT64, INTEGERS, OBJECT
from oxfuse.graph.primitives.strings import Tokenizer
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array


@operator("StringConcat", since=20)
def string_concat(x: Array, y: Array) -> Array:
    return ops.emit("string_concat", x, y)


@operator("RegexFullMatch", since=20)
def regex_full_match(x: Array, *, pattern: str = "") -> Array:
    return ops.emit("string_match", x, pattern=pattern)


@operator("StringSplit", since=20)
def string_split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> list[Array]:
    symbols = (ops.fresh_symbol(),)
    return ops.emit_all("string_split", x, by="delimiter", text=delimiter, limit=maxsplit, symbols=symbols)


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
    if tokenexp == "." or list(separators) == [""]:
        tokenexp, separators = "(?s).", ()
    how = Tokenizer(
        tuple(separators or [tokenexp]), bool(separators), max(mincharnum, 1), bool(mark), pad_value
    )
    return ops.emit("tokenize", x, tokenizer=how, symbols=(ops.fresh_symbol(),))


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
        kept = ops.emit("lookup", seen, stops) < 0
        # Where no word is left, one empty string stands in.
        none_left = ops.reshape(~ops.any(kept), 1)
        words = ops.concat([words, ops.asarray([""])])[ops.concat([kept, none_left])]
        x = ops.reshape(words, (*x.shape[:-1], words.size))
    if case_change_action == "NONE":
        return x
    return ops.emit("string_case", x, upper=case_change_action == "UPPER")


def _source_of(tokens: Array) -> tuple[Array, Tokenizer | None]:
    """The texts and their tokenizer, where each row has the tokens of one. Then nothing need be padded."""
    producers = ops.recorder().builder.producers
    node = producers[tokens.value]
    while node and node.op == "reshape":
        node = producers[node.inputs[0]]
    if node and node.op == "tokenize":
        texts = Array(node.inputs[0])
        if tokens.shape == (texts.size, node.output.shape[-1]):
            return ops.reshape(texts, texts.size), node.attributes["tokenizer"]
    return tokens, None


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
    pool = np.array(pool_strings, OBJECT) if pool_strings else np.array(pool_int64s, INT64)
    columns, width = np.array(ngram_indexes, INT64), max(ngram_indexes) + 1
    grams = [part.reshape(-1, length) for length, part in enumerate(np.split(pool, ngram_counts)[1:], 1)]
    if sum(map(len, grams)) > len(columns) or columns.min() < 0:
        raise InvalidAttribute("each n-gram of the pool needs one of ngram_indexes, which cannot be negative")
    lengths = np.repeat(np.arange(len(grams)) + 1, [len(each) for each in grams])
    wanted = columns[: len(lengths)][(min_gram_length <= lengths) & (lengths <= max_gram_length)]
    grams = [each if min_gram_length <= each.shape[1] <= max_gram_length else each[:0] for each in grams]
    rows, how = _source_of(x if x.ndim == 2 else x[None])
    result = ops.emit(
        "count_ngrams",
        ops.astype(rows, INT64) if rows.dtype in INTEGERS else rows,
        ops.constant(np.concatenate([pool[:0], *(each.ravel() for each in grams)])),
        ops.constant(wanted),
        counts=tuple(map(len, grams)),
        skips=max_skip_count,
        width=width,
        tokenizer=how,
    )
    if mode == "IDF":
        result = ops.minimum(result, 1)
    if mode != "TF" and weights:
        result = result * ops.scatter(ops.ones(width), columns, ops.asarray(weights, FLOAT32))
    return result if x.ndim == 2 else result[0]
