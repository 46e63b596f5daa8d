"""Moves that the runtime has a part in, and that therefore cut a graph into segments."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.boxes import Form, box
from oxfuse.graph.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    Data,
)
from oxfuse.graph.model import Graph
from oxfuse.graph.primitives.strings import Tokenizer
from oxfuse.ops.array import Array
from oxfuse.ops.boxes import BOX, boxed, unboxed
from oxfuse.ops.searching import first_in_order
from oxfuse.testing.case import record
from oxfuse.testing.checks.trees import random_forest, random_votes
from oxfuse.testing.fuzz.moves.table import move
from oxfuse.testing.fuzz.sketch import RUNS, Sketch


@move(1)
def size_from_data(s: Sketch) -> Array:
    x = s.pick(rank=1)
    axis = s.axis(x)
    counts = [s.choose(range(size // 2, size + 1)) for size in s.extents(x.shape[axis])]
    count = ops.measure(s.input((), INT64, lambda run, _: np.array(counts[run], INT64)))
    s.expect(count, counts)
    return ops.window(x, axis, 0, count)


@move(1)
def masked_rows(s: Sketch) -> Array:
    x = s.pick(rank=1)
    axis = s.axis(x)
    mask = s.leaf((x.shape[axis],), BOOL, constant=0)
    (places,) = ops.nonzero(mask)
    s.expect(places.shape[0], [int(feed.sum()) for feed in s.feeds[mask.value]])
    return ops.take(x, places, axis=axis)


@move(1)
def order(s: Sketch) -> Array:
    x = s.pick(rank=1)
    if s.chance(0.6):
        size = x.shape[axis := s.axis(x)]
        return first_in_order(x, dims.minimum(size, s.choose((size, size, 2, 30))), axis, s.chance(0.5))
    return ops.searchsorted(ops.sort(s.operand((s.dim(),), x.dtype)), x, s.choose(("left", "right")))


@move(1)
def best_boxes(s: Sketch) -> Array:
    boxes, scores = s.operand((2, 9, 4), FLOAT32), s.operand((2, 3, 9), FLOAT32)
    settings = ops.asarray(0.25), ops.asarray(4)
    chosen = ops.emit("suppress", boxes, scores, scores > 0, *settings, symbols=(ops.fresh_symbol(),))
    s.expect(chosen.shape[0], [2 * 3 * 4] * RUNS)  # At most, which will do as no later value has that axis.
    return ops.sum(chosen, axis=0)


@move(1)
def numerals(s: Sketch) -> list[Array]:
    x = s.operand((s.choose((1, 3, 8)),), s.choose((FLOAT64, INT64)))
    text = ops.emit("format_numbers", x)
    joined = ops.emit("string_concat", text, ops.emit("string_case", text, upper=False))
    pieces, counts = ops.emit_all(
        "string_split", joined, by="delimiter", text="1", limit=3, symbols=(ops.fresh_symbol(),)
    )
    s.expect(pieces.shape[1], [4] * RUNS)  # At most, as above.
    negative = ops.any(ops.emit("string_match", pieces, pattern="-.*"), axis=1)
    return [counts, ops.where(negative, x, ops.emit("parse_numbers", text, dtype=x.dtype))]


@move(1)
def ngrams(s: Sketch) -> list[Array]:
    texts = ops.emit("format_numbers", s.operand((s.choose((1, 3, 8)),), INT64))
    pattern, separates = s.choose(((r"\d", False), ("[1-5]+", False), ("[0-7]", True)))
    tokenizer = Tokenizer((pattern,), separates, s.choose((1, 2)), s.chance(0.3), s.choose("1#"))
    pool = ops.asarray([s.choose("1289#") for _ in range(14)])
    tables = pool, ops.asarray([s.choose(range(5)) for _ in range(8)])
    settings = {"counts": (3, 4, 1), "skips": s.choose((0, 2)), "width": 5}
    if s.chance(0.5):
        return [ops.emit("count_ngrams", texts, *tables, tokenizer=tokenizer, **settings)]
    tokens = ops.emit("tokenize", texts, tokenizer=tokenizer, symbols=(ops.fresh_symbol(),))
    s.expect(tokens.shape[1], [22] * RUNS)  # At most, as above.
    counted = ops.emit("count_ngrams", tokens, *tables, tokenizer=None, **settings)
    return [counted, ops.sum(ops.emit("lookup", tokens, pool), axis=1)]


@move(1)
def trees(s: Sketch) -> Array:
    x = s.pick(rank=1, dtypes=(FLOAT32, FLOAT64))
    rows = ops.reshape(x, (dims.product(x.shape[:-1]), x.shape[-1]))
    splits = s.sample(9, dtype=x.dtype)
    forest = random_forest(s.sample.random, s.choose((1, 5, 40)), min(s.extents(x.shape[-1])) or 1, splits)
    votes = random_votes(s.sample.random, forest, targets := s.choose((1, 3)))
    combine = s.choose(("add", "add", "minimum", "maximum"))
    return ops.emit("tree_votes", rows, forest=forest, votes=votes, targets=targets, combine=combine)


@dataclass(frozen=True)
class _Flip:
    """The region that reverses an axis which comes as data."""

    def __call__(self, axis: Data | None, forms: Sequence[Form]) -> Graph:
        assert axis is not None and forms[0] is not None
        dtype, rank = forms[0]
        return record(lambda x: ops.flip(unboxed(x, dtype, rank), axis=int(axis)), [box(None)])


@move(1)
def axis_from_data(s: Sketch) -> Array:
    x = s.pick(rank=1)
    axis = s.input((), INT64, lambda *_: np.array(s.axis(x), INT64))
    flipped = ops.emit("deferred", axis, boxed(x), region=_Flip(), asks=True, sizes=(), types=(BOX,))
    y = unboxed(flipped, x.dtype, x.ndim)
    for new, old in zip(y.shape, x.shape):
        s.expect(new, s.extents(old))
    return y
