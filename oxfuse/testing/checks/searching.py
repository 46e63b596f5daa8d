"""Primitives that find positions, and those of strings."""

from collections.abc import Iterator

import numpy as np

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT32, OBJECT
from oxfuse.ops.array import Array
from oxfuse.testing.case import Case, by_hand, each_case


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
def check_strings_are_joined_matched_and_split() -> Iterator[Case]:
    def function(x: Array) -> list[Array]:
        doubled = ops.emit("string_concat", x, ops.emit("string_case", x, upper=True))
        pieces, counts = ops.emit_all(
            "string_split", doubled, by="delimiter", text=",", limit=-1, symbols=(ops.fresh_symbol(),)
        )
        return [ops.emit("string_match", pieces, pattern="[a-z][A-Z]"), counts]

    matches = np.array([[False, True, False], [True, False, False]])
    yield by_hand(function, [np.array(["a,b", "c"], OBJECT)], matches, np.array([3, 1]))
