"""Primitives that find positions, and those of strings."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from oxfuse import ops
from oxfuse.graph.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, OBJECT, Data
from oxfuse.graph.primitives.strings import Tokenizer
from oxfuse.ops.array import Array
from oxfuse.ops.searching import first_in_order
from oxfuse.testing.case import Case, Function, by_hand, case, each_case


@each_case
def check_sorts_are_stable_with_nan_largest() -> Iterator[Case]:
    def function(x: Array) -> list[Array]:
        return [
            ops.argsort(x),
            ops.argsort(x, descending=True),
            ops.searchsorted(ops.sort(x), x),
            *ops.nonzero(x),
        ]

    x = np.array([np.nan, 0, -0.0, np.inf, -np.nan, -1, 0], FLOAT32)
    wanted = [5, 1, 2, 6, 3, 0, 4], [0, 4, 3, 1, 2, 6, 5], [5, 1, 1, 4, 5, 0, 1], [0, 3, 4, 5]
    yield by_hand(function, [x], *map(np.array, wanted))


@each_case
def check_a_box_is_suppressed_only_above_the_overlap() -> Iterator[Case]:
    def function(boxes: Array, scores: Array) -> Array:
        settings = ops.asarray(0.5), ops.asarray(3)
        return ops.emit("suppress", boxes, scores, scores > 0, *settings, symbols=(ops.fresh_symbol(),))

    boxes = np.array([[[0, 0, 1, 2], [0, 0, 1, 4], [0, 0, 1, 3], [5, 5, 6, 6]]], FLOAT32)
    yield by_hand(function, [boxes, np.array([[[2, 3, 2, 0]]], FLOAT32)], np.array([[0, 0, 1], [0, 0, 0]]))


@each_case
def check_crowded_boxes_are_suppressed_in_the_order_of_their_scores() -> Iterator[Case]:
    def function(boxes: Array, scores: Array, overlap: Array, most: Array) -> Array:
        return ops.emit("suppress", boxes, scores, scores != 0, overlap, most, symbols=(ops.fresh_symbol(),))

    random = np.random.default_rng(0)
    corners = random.choice([*range(6), np.inf, np.nan], (2, 300, 2, 2), p=[0.165] * 6 + [0.005] * 2)
    boxes = np.sort(corners, axis=2).reshape(2, 300, 4).astype(FLOAT32)
    scores = random.choice([*range(-5, 30), np.nan], (2, 3, 300)).astype(FLOAT32)
    boxes[1, :250], scores[1, :, :250], scores[0, 1] = (0, 0, 9, 9), 40, 0
    settings = [(0.5, 1000), (0.5, 10), (0.0, 40), (-1.0, 3), (0.5, 0), (0.5, -1)]
    yield case(function, *([boxes, scores, np.array(a, FLOAT32), np.array(b, INT64)] for a, b in settings))


@each_case
def check_strings_are_joined_matched_and_split() -> Iterator[Case]:
    def function(x: Array) -> list[Array]:
        doubled = ops.emit("string_concat", x, ops.emit("string_case", x, upper=True))
        pieces, counts = ops.emit_all(
            "string_split", doubled, by="delimiter", text=",", limit=-1, symbols=(ops.fresh_symbol(),)
        )
        return [ops.emit("string_match", pieces, pattern="[a-z][A-Z]"), counts]

    matches = np.array([[False, True, False], [True, False, False]])
    yield by_hand(function, [np.array(["a,b", "c"], OBJECT)], matches, np.array([3, 1]))


@each_case
def check_long_lines_are_sorted_whole_or_in_part() -> Iterator[Case]:
    def function(x: Array) -> list[Array]:
        firsts = [
            first_in_order(x, count, -1, down) for count in (1, 5, 25, 90, 700) for down in (False, True)
        ]
        return [*firsts, *ops.unique_slices(ops.reshape(x, (700, 3)), 0)[1:]]

    random = np.random.default_rng(0)
    edges = random.choice([np.nan, -np.nan, 0.0, -0.0, np.inf, -np.inf, 1e-40, 1, -1], 700)
    lines = np.stack(
        [random.standard_normal(700) * 10.0 ** random.integers(-3, 9, 700), edges, np.arange(700)]
    )
    for dtype in (FLOAT32, FLOAT64):
        yield case(function, [lines.astype(dtype)])
    for dtype in (INT32, INT64, BOOL):
        yield case(
            function, [(random.integers(-(2**63), 2**63, (3, 700)) >> [[0], [45], [62]]).astype(dtype)]
        )


@each_case
def check_a_lookup_finds_the_last_equal() -> Iterator[Case]:
    def among(keys: Data) -> Function:
        return lambda x: ops.emit("lookup", x, ops.constant(keys))

    x, wanted = np.array([0, -np.nan, 2, 3], FLOAT32), np.array([3, 1, 4, -1])
    yield by_hand(among(np.array([2, np.nan, 0, -0.0, 2], FLOAT32)), [x], wanted)
    for step in (1, 2**40):  # Keys that lie close together, and far apart.
        yield by_hand(among(np.array([2, -1, 0, 0, 2]) * step), [np.array([0, -1, 2, -2]) * step], wanted)
    yield by_hand(among(np.array([*"cbaac"], OBJECT)), [np.array([*"abcd"], OBJECT)], wanted)


@each_case
def check_ngrams_are_counted_in_tokens_and_in_texts() -> Iterator[Case]:
    def function(texts: Array) -> list[Array]:
        tokenizer = Tokenizer((r"\w+",), separates=False, shortest=1, marks=False, pad="#")
        tokens = ops.emit("tokenize", texts, tokenizer=tokenizer, symbols=(ops.fresh_symbol(),))
        tables = ops.asarray([*"a#", *"ab", *"b#", *"##"]), ops.asarray([0, 1, 4, 3, 2])
        count = partial(ops.emit, "count_ngrams", counts=(2, 3), skips=1, width=5)
        return [count(tokens, *tables, tokenizer=None), count(texts, *tables, tokenizer=tokenizer)]

    wanted = np.array([[2, 0, 0, 0, 3], [0, 4, 5, 2, 0], [0, 5, 7, 0, 0]], FLOAT32)
    yield by_hand(function, [np.array(["a, a b b c", "b", ""], OBJECT)], wanted, wanted)
