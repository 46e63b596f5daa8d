"""Moves that branch, loop and scan.

A body may be recorded several times, so all of its choices and operands are drawn beforehand.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from oxfuse import ops
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, NUMBERS, UINT8, DType
from oxfuse.ops.array import Array
from oxfuse.ops.control import Arrays, branch, loop, scan
from oxfuse.ops.random import random_key
from oxfuse.testing import signatures
from oxfuse.testing.fuzz.moves.table import move
from oxfuse.testing.fuzz.sketch import RUNS, Sketch, Unfit

_Edit: TypeAlias = Callable[[Array, Array, Array], list[Array]]
# From an iteration's number and two values of one type, a third.
_Update: TypeAlias = Callable[[Array, Array, Array], Array]

_TINY_SHAPES = ((), (), (1,), (2,), (3,), (8,), (17,), (1, 4), (2, 2), (3, 5), (4, 16), (2, 1, 3))
# The reference backend takes a scan one row at a time.
_MAX_ROWS = 8


@move(1)
def control_flow(s: Sketch) -> list[Array]:
    x = s.pick(dtypes=NUMBERS)
    other = s.operand(x.shape, x.dtype)
    if s.chance(0.5):
        return branch(s.leaf((), BOOL, 0), lambda: [x * other + x], lambda: [ops.maximum(x, other)]) or []

    def step(number: Array, carries: list[Array]) -> tuple[bool, list[Array], list[Array]]:
        noise = ops.astype((random_key(None) + number) & 7, x.dtype)
        return True, [carries[0] * other + noise], [carries[0] - x]

    last, stacked = loop(step, ops.asarray(s.choose(range(4))), ops.asarray(True), [x])
    return last + stacked


@move(1)
def changing_carries(s: Sketch) -> list[Array]:
    """Carries that are updated, lengthened and exchanged, in a branch or an inner loop or neither."""
    x = s.pick(dtypes=NUMBERS, rank=1)
    row = ops.sum(s.operand(x.shape, x.dtype), axis=0, keepdims=True, dtype=x.dtype)
    edits: list[_Edit] = [
        lambda i, a, b: [ops.scatter(a, i % a.shape[0], ops.take(b, -1, axis=0) * row[0]), b],
        lambda i, a, b: [ops.scatter(ops.scatter(a, 0, row[0]), -1, a[0], combine="add"), b],
        lambda i, a, b: [ops.concat([a, row + b[:1]]), b],
        lambda i, a, b: [a, ops.concat([b, a])[ops.measure(i % 2) :]],
        lambda i, a, b: [ops.scatter(ops.scatter(a, -1, a[0]), 0, a[::-1][i % a.shape[0]]), b],
        lambda i, a, b: [b, a],
        lambda i, a, b: [a, a],
    ]

    def nested(depth: int) -> _Edit:
        kind = s.choose(("edit", "both", "branch", "loop")) if depth else "edit"
        if kind == "edit":
            return s.choose(edits)
        first, second = nested(depth - 1), nested(depth - 1)
        if kind == "both":
            return lambda i, a, b: second(i, *first(i, a, b))
        if kind == "branch":
            return lambda i, a, b: branch(i % 2 == 0, lambda: first(i, a, b), lambda: second(i, a, b)) or []
        return lambda i, a, b: loop(lambda j, c: (True, first(j, *c), []), i, ops.asarray(True), [a, b])[0]

    edit, start = nested(2), ops.concat([x, row])
    last, stacked = loop(
        lambda i, c: (True, edit(i, *c), [c[0][-1]]),
        ops.asarray(s.choose(range(4))),
        ops.asarray(True),
        [start, start],
    )
    for y in last:
        if y.shape[0] != start.shape[0]:
            # Roughly, which will do as no later value has that axis.
            s.expect(y.shape[0], [4 * size for size in s.extents(start.shape[0])])
    return [ops.sum(y, axis=0, dtype=x.dtype) for y in (*last, *stacked)]


def _update(s: Sketch, shape: Shape, dtype: DType, depth: int = 2) -> _Update:
    """A random expression that keeps the type of its operands."""
    kinds = ["elementwise", "elementwise", "arithmetic", "row", "cast"]
    kinds += ["reduce", "cumulative", "rotate", "product", "scatter"] if shape else []
    kind = s.choose(["chain", "chain", "chain", "branch", "loop"] if depth and s.chance(0.7) else kinds)
    axis = s.choose(range(len(shape))) if shape else 0

    def fitted(y: Array) -> Array:
        return ops.broadcast_to(ops.astype(y, dtype), shape)

    match kind:
        case "elementwise":
            call = s.choose(signatures.elementwise(dtype))
            return lambda i, a, b: fitted(call(*map(ops.astype, (a, b, a), call.operands)))
        case "arithmetic":
            other = s.operand(shape, dtype)
            return lambda i, a, b: a * other - b + ops.astype(i, dtype)
        case "row":
            table = s.leaf((rows := s.choose((1, 3, 300)), *shape), dtype)
            return lambda i, a, b: a + ops.take(table, (i * 7 - 2) % rows, axis=0)
        case "cast":
            between = s.choose((BOOL, UINT8, INT32, INT64, FLOAT32, FLOAT64))
            return lambda i, a, b: fitted(ops.astype(a, between)) + b
        case "reduce":
            call = s.choose(signatures.over_axes(dtype))
            return lambda i, a, b: b - fitted(call(a, axes=(axis,)))
        case "cumulative":
            call = s.choose(signatures.along_an_axis(dtype))
            return lambda i, a, b: fitted(call(a, axis=axis))
        case "rotate":
            return lambda i, a, b: fitted(ops.concat([a[1:], ops.flip(b)[:1]]))
        case "product":
            weights = s.leaf((shape[-1], shape[-1]), dtype)
            return lambda i, a, b: a @ weights + b
        case "scatter":
            if 0 in s.extents(shape[0]):
                raise Unfit
            combine = s.choose(("copy", "add", "maximum"))
            return lambda i, a, b: ops.scatter(a, i % shape[0], b[-1], combine=combine)
    first, second = (_update(s, shape, dtype, depth - 1) for _ in range(2))
    if kind == "chain":
        return lambda i, a, b: second(i, first(i, a, b), a)
    if kind == "branch":
        return lambda i, a, b: (
            branch(i % 2 == 0, lambda: [first(i, a, b)], lambda: [second(i, b, a)]) or []
        )[0]
    yes = ops.asarray(True)
    return lambda i, a, b: loop(lambda j, c: (True, [first(j, c[0], b)], []), i % 3, yes, [a])[0][0]


@move(1)
def small_loop(s: Sketch) -> list[Array]:
    """A loop over tiny arrays, which may stop early, stack its results or write them into a table."""
    shape, dtype = s.choose(_TINY_SHAPES), s.choose((FLOAT32, FLOAT32, FLOAT64, INT64, INT32, UINT8))
    update, swaps = _update(s, shape, dtype), s.chance(0.5)
    kind = s.choose(("carries", "stops", "stacks", "records"))
    counts = [s.choose(range(5)) for _ in range(RUNS)]
    count = ops.asarray(counts[0])
    if kind != "stacks" and s.chance(0.5):
        count = s.input((), INT64, lambda run, _: np.array(counts[run], INT64))

    def step(i: Array, carries: Arrays) -> tuple[Array | bool, Arrays, Arrays]:
        a, b, *tables = carries
        y = update(i, a, b)
        go_on = ops.any(y > b) if kind == "stops" else True
        written = [ops.scatter(table, -i, y + table[1 - i]) for table in tables]
        return go_on, [*((b, y) if swaps else (y, b)), *written], [y] if kind == "stacks" else []

    tables = [s.operand((s.choose((5, 270)), *shape), dtype)] if kind == "records" else []
    last, stacked = loop(
        step, count, ops.asarray(True), [s.operand(shape, dtype), s.operand(shape, dtype), *tables]
    )
    return last + stacked


@move(1)
def scan_over_rows(s: Sketch) -> list[Array]:
    xs = s.pick(rank=1, dtypes=NUMBERS)
    xs = xs[:_MAX_ROWS] if max(s.extents(xs.shape[0])) > _MAX_ROWS else xs
    update = _update(s, xs.shape[1:], xs.dtype, depth=1)

    def step(carries: Arrays, rows: Arrays) -> tuple[Arrays, Arrays]:
        i, state = carries
        return [i + 1, y := update(i, state, rows[0])], [y, state]

    start = [ops.asarray(0), s.operand(xs.shape[1:], xs.dtype)]
    (_, last), stacked = scan(step, start, [xs], reverse=s.chance(0.3))
    return [last, *stacked]
