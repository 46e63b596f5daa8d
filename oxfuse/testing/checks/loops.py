"""Loops, which a backend may run in one call or the runtime an iteration at a time."""

import numpy as np

from oxfuse import ops
from oxfuse.errors import IndexOutOfRange, ShapeRule, TensorLimit
from oxfuse.graph.dtypes import Data
from oxfuse.graph.limits import Limits
from oxfuse.ops.array import Array
from oxfuse.ops.control import Arrays, LoopBody, branch, loop
from oxfuse.testing.case import Case, by_hand, record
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


def check_a_carry_grows_and_shrinks(target: Target) -> None:
    def function(x: Array, count: Array) -> Arrays:
        def step(_: Array, carries: Arrays) -> tuple[Array, Arrays, Arrays]:
            done, left = carries
            return (
                ops.asarray(left.shape[0]) > 1,
                [ops.concat([done, left[:1] * 2]), left[1:]],
                [ops.sum(done)],
            )

        last, stacked = loop(step, count, ops.asarray(True), [x[:0], x])
        return [*last, *stacked]

    x = np.arange(1, 41, dtype=np.float32)
    runs = [(x, 99), (x, 3), (x, 0), (x[:1], 2), (x[:17], 99)]
    wanted = [[2 * x[:n], x[n:], np.cumsum(2 * x[:n]) - 2 * x[:n]] for x, n in runs]
    feeds = [[x, np.array(n)] for x, n in runs]
    Case(record(function, feeds[0], [("n",), ()]), feeds, wanted).check(target)


def check_branches_and_loops_nest_and_take_sizes_from_data(target: Target) -> None:
    def function(x: Array) -> Arrays:
        def step(i: Array, carries: Arrays) -> tuple[bool, Arrays, Arrays]:
            (y,) = carries

            def add_up() -> Arrays:
                (total,), (rows,) = loop(lambda j, c: (True, [c[0] + x[j]], [j]), i, ops.asarray(True), [y])
                return [total + ops.astype(ops.sum(rows), x.dtype)]

            following = branch(i % 2 == 0, add_up, lambda: [ops.concat([y, x[: ops.measure(i)]])])
            return True, following or [], [ops.nonzero(y > 4)[0].shape[0] + i]

        return _repeated(step, 5, x[:1])

    x, y, counts = float32([1, 2, 3, 4]), float32([1]), []
    for i in range(5):
        counts.append((y > 4).sum() + i)
        y = np.concatenate([y, x[:i]]) if i % 2 else y + x[:i].sum() + sum(range(i))
    by_hand(function, [x], y, np.array(counts)).check(target)


def check_updating_a_carry_changes_nothing_that_shares_its_value(target: Target) -> None:
    def function(x: Array) -> Arrays:
        def twice(i: Array, a: Array) -> Array:
            once = ops.scatter(a, i, a[i - 1] + 1)
            return ops.scatter(once, 0, once[i], combine="add")

        start = x * 2
        return [
            *_repeated(lambda i, c: (True, [twice(i, c[0])], []), 3, x),
            *_repeated(lambda i, c: (True, [twice(i, c[0]), c[0]], [c[0]]), 3, start, start),
            *_repeated(lambda i, c: (True, [twice(i, start), twice(i, c[0])], []), 3, start, start),
        ]

    def by_numpy(i: int, a: Data) -> Data:
        a = a.copy()
        a[i] = a[i - 1] + 1
        a[0] += a[i]
        return a

    for width in 2, 1500:
        x = np.arange(3 * width, dtype=np.float32).reshape(3, width)
        plain, doubled = [x], [2 * x]
        for i in range(3):
            plain.append(by_numpy(i, plain[-1]))
            doubled.append(by_numpy(i, doubled[-1]))
        restarted = by_numpy(2, 2 * x), by_numpy(2, by_numpy(1, 2 * x))
        by_hand(function, [x], plain[3], doubled[3], doubled[2], np.stack(doubled[:3]), *restarted).check(
            target
        )


def check_guards_and_limits_hold_in_every_iteration(target: Target) -> None:
    def run(body: LoopBody, **limits: int) -> None:
        feeds = [float32([1, 2, 3])]
        graph = record(lambda x: _repeated(body, 2**40, x), feeds, limits=Limits(**limits))
        target.compile(graph).run(feeds)

    with expect_error(ShapeRule):
        run(lambda _, c: (True, [c[0][1:] + ops.window(c[0], 0, 0, 1)], []))
    with expect_error(TensorLimit, limit="max_elements", found=192):
        run(lambda _, c: (True, [ops.concat([c[0], c[0]])], []), max_elements=100)
    with expect_error(TensorLimit, limit="max_bytes", found=108):
        run(lambda _, c: (c[0][0] > 0, c, c), max_bytes=100)
