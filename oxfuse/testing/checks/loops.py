"""Loops, which a backend may run in one call or the runtime an iteration at a time."""

import numpy as np

from oxfuse import ops
from oxfuse.errors import IndexOutOfRange
from oxfuse.ops.array import Array
from oxfuse.ops.control import Arrays, LoopBody, loop
from oxfuse.testing.case import by_hand, record
from oxfuse.testing.data import float32
from oxfuse.testing.expect import expect_error
from oxfuse.testing.target import Target


def _repeated(body: LoopBody, count: int, *carries: Array) -> Arrays:
    last, stacked = loop(body, ops.asarray(count), ops.asarray(True), carries)
    return [*last, *stacked]


def check_a_loop_carries_and_stacks(target: Target) -> None:
    def function(x: Array, y: Array) -> Arrays:
        return [
            *_repeated(lambda _, c: (True, [c[0] + c[1], c[1]], [c[0] * 2]), 3, x, y),
            *_repeated(lambda _, c: (True, [c[1], c[0] + c[1]], []), 3, x, y),
        ]

    x, y = float32([1, 2]), float32([10, 20])
    rows = float32([[2, 4], [22, 44], [42, 84]])
    by_hand(function, [x, y], x + 3 * y, y, rows, x + 2 * y, 2 * x + 3 * y).check(target)


def check_a_loop_stops_when_its_body_says_so(target: Target) -> None:
    def function(x: Array) -> Arrays:
        return [
            *_repeated(lambda _, c: (c[0] < 8, [c[0] * 2], []), 2**62, x),
            *_repeated(lambda i, c: (c[0] < 2, [c[0] * 2], [i + 1]), 2**62, x),
            *_repeated(lambda _, c: (c[0] < 8, [c[0] * 2], []), 2, x),
        ]

    by_hand(function, [float32(1)], float32(16), float32(4), np.array([1, 2]), float32(4)).check(target)


def check_a_loop_refuses_an_index_out_of_range_in_a_later_iteration(target: Target) -> None:
    def function(x: Array) -> Arrays:
        return _repeated(lambda i, c: (True, [c[0] + ops.take(x, i, axis=0)], []), 5, x)

    feeds = [float32([1, 2, 3])]
    model = target.compile(record(function, feeds))
    with expect_error(IndexOutOfRange, index=3, size=3):
        model.run(feeds)
