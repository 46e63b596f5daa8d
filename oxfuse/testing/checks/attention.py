"""Attention over ranges of keys: what a hidden key may do, and the order of the sums."""

from collections.abc import Iterator
from math import inf, nan

import numpy as np

from oxfuse import ops
from oxfuse.numerics.reductions import CHUNK
from oxfuse.ops.array import Array
from oxfuse.ops.attention import attend, with_a_mask
from oxfuse.testing.case import Case, by_hand, case, each_case, record
from oxfuse.testing.data import Sampler, float32


@each_case
def check_a_hidden_key_counts_only_under_an_additive_mask() -> Iterator[Case]:
    def function(q: Array, k: Array, v: Array) -> list[Array]:
        return [attend(q, k, v, 0, ops.asarray([0, 1, 2] * 4), additive=each) for each in (False, True)]

    q, zeros = np.ones((12, 1), np.float32), float32([[0], [0], [0]])
    hidden = float32([[0, 0], [2, 1], [3, 1]] * 4)
    yield by_hand(function, [q, zeros, float32([[2, 1], [4, 1], [9, 1]])], hidden, hidden)
    yield by_hand(
        function, [q, zeros, float32([[2, 1], [4, 1], [inf, 1]])], hidden, hidden + float32([nan, 0])
    )
    yield by_hand(
        function, [q, float32([[0], [0], [inf]]), float32([[2, 1], [4, 1], [9, 1]])], hidden, hidden + nan
    )
    seen_once = float32([[0, 0], [2, 1], [inf, 1]] * 4), float32([[nan, 0], [nan, 1], [inf, 1]] * 4)
    yield by_hand(function, [q, zeros, float32([[2, 1], [inf, 1], [9, 1]])], *seen_once)


def _both_masks(q: Array, k: Array, v: Array, starts: Array, ends: Array) -> list[Array]:
    return [attend(q, k, v, starts, ends, 0.7, additive) * 3 for additive in (False, True)]


def _defined(q: Array, k: Array, v: Array, starts: Array, ends: Array) -> list[Array]:
    return [with_a_mask(q, k, v, starts[..., None], ends[..., None], ops.asarray(0.7)) * 3] * 2


@each_case
def check_ranges_of_keys_give_the_bits_of_a_mask() -> Iterator[Case]:
    sample = Sampler()
    for queries, keys, features, window in (
        (1, 70, 64, 99),
        (1, 200, 8, 30),
        (2, 75, 24, 99),
        (45, 150, 20, 40),
        (130, 130, 72, 999),
    ):
        ends = np.arange(queries) + np.array([keys - queries + 1, -3]).reshape(2, 1, 1)
        feeds = [sample(2, 3, queries, features), *sample(2, 2, 1, keys, features), ends - window, ends]
        yield Case(record(_both_masks, feeds), [feeds], case(_defined, feeds).wanted)


@each_case
def check_a_range_of_keys_keeps_the_chunks_of_its_sums() -> Iterator[Case]:
    sample = Sampler()
    k, v = sample(2, 2 * CHUNK + 300, 2)
    runs = [
        [sample(2, 2), k, v, np.array(starts), np.array(starts) + length]
        for starts, length in (
            [([CHUNK - 100] * 2, 230), ([CHUNK + 70, CHUNK + 99], CHUNK + 100), ([CHUNK + 200] * 2, 90)]
        )
    ]
    yield Case(record(_both_masks, runs[0]), runs, case(_defined, *runs).wanted)
