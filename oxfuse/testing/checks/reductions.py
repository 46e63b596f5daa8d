"""Sums, extremes and scans (rules 4, 5 and 9), and the composites that reuse their results."""

import itertools
from collections.abc import Iterator
from functools import partial
from math import inf, nan

import numpy as np

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, INT64
from oxfuse.numerics.reductions import CHUNK
from oxfuse.ops import nn
from oxfuse.ops.array import Array
from oxfuse.testing import signatures
from oxfuse.testing.case import Case, by_hand, case, each_case
from oxfuse.testing.data import DTYPES, Sampler, float32

_LENGTHS = (1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 100, 257, 1030, 4099)


def _axis_sets(rank: int) -> list[tuple[int, ...]]:
    return [axes for count in range(rank + 1) for axes in itertools.combinations(range(rank), count)]


def _sums(x: Array, axes: tuple[int, ...]) -> list[Array]:
    return [ops.sum(x, axes), ops.mean(x, axes)]


@each_case
def check_reductions_down_long_columns() -> Iterator[Case]:
    def function(x: Array) -> list[Array]:
        return [ops.sum(x, axis=0), ops.cumulative_sum(x, axis=0), x - ops.max(x, axis=0, keepdims=True)]

    runs = [[Sampler().cancelling((3001, columns), [0])] for columns in (1, 9, 16, 37)]
    yield case(function, *runs, shapes=[[3001, "columns"]])


@each_case
def check_a_sum_has_32_lanes_of_float64() -> Iterator[Case]:
    # A 1 survives only if the two large terms meet each other first.
    terms = np.zeros((5, 65), FLOAT32)
    for row, places in zip(terms, [(0, 32, 16), (0, 16, 8), (0, 1, 32), (0, 8, 16), (0, 64, 32)]):
        row[list(places)] = 2.0**60, -(2.0**60), 1
    totals = float32([1, 1, 0, 0, 0])
    yield by_hand(lambda x, y: [ops.sum(x, 1), ops.sum(y, 0)], [terms, terms.T], totals, totals)
    # Neither a lane nor the total is rounded to float32 on the way.
    yield by_hand(ops.sum, [float32([2**24] + [1] * 64)], float32(2**24 + 64))
    yield by_hand(ops.mean, [float32([2**127] * 4)], float32(2**127))
    yield by_hand(partial(_sums, axes=(1,)), [float32([[-0.0]])], float32([0]), float32([0]))


@each_case
def check_sums_of_every_length() -> Iterator[Case]:
    sample = Sampler()
    for dtype, axis in itertools.product((FLOAT32, FLOAT64), (0, 1)):
        shapes = [
            (others, n) if axis else (n, others) for n, others in zip(_LENGTHS, itertools.cycle((19, 5, 1)))
        ]
        runs = [[sample.cancelling(shape, [axis], dtype)] for shape in shapes]
        yield case(partial(_sums, axes=(axis,)), *runs, shapes=[["a", "b"]])


@each_case
def check_sums_longer_than_a_chunk() -> Iterator[Case]:
    sample = Sampler()
    # With more than 32 chunks, their totals share lanes too.
    rows = [(2, CHUNK), (2, CHUNK + 2), (3, 3 * CHUNK + 40), (1, 34 * CHUNK + 6)]
    yield case(partial(_sums, axes=(1,)), *([sample.cancelling(x, [1])] for x in rows), shapes=[["a", "b"]])
    for shape, axes in [((2 * CHUNK + 34, 3), (0,)), ((131, 2, 257), (0, 2))]:
        yield case(partial(_sums, axes=axes), [sample.cancelling(shape, axes, FLOAT64)])
    long = sample(2, CHUNK + 77)
    yield case(
        lambda x: [nn.softmax(x), nn.layer_norm(x), ops.argmax(x, 1), ops.cumulative_sum(x, 1)], [long]
    )


@each_case
def check_sums_follow_row_major_order_over_any_axes() -> Iterator[Case]:
    sample, shape = Sampler(), (3, 7, 2, 19)
    for axes in _axis_sets(len(shape)):
        x = sample.cancelling(shape, axes)

        # The order is that of the array as the graph sees it, wherever its elements lie.
        def function(x: Array, mirrored: Array, axes: tuple[int, ...] = axes) -> list[Array]:
            return [*_sums(x, axes), ops.sum(ops.flip(ops.permute_dims(mirrored, (3, 2, 1, 0))), axes)]

        yield case(function, [x, np.flip(x).T])


@each_case
def check_extremes_by_hand() -> Iterator[Case]:
    x = float32([[-0.0, 0.0, -0.0], [0.0, -0.0, 0.0], [inf, nan, nan], [-inf, -inf, -inf], [2, 5, 5]])
    yield by_hand(
        lambda x: [reduce(x, 1) for reduce in (ops.max, ops.min, ops.argmax, ops.argmin)],
        [x],
        float32([0.0, 0.0, nan, -inf, 5]),
        float32([-0.0, -0.0, nan, -inf, 2]),
        *np.array([[1, 0, 1, 0, 1], [0, 1, 1, 0, 0]], INT64),
    )


def _every_reduction(x: Array) -> list[Array]:
    whole = [call(x, axes=axes) for call in signatures.over_axes(x.dtype) for axes in _axis_sets(x.ndim)]
    return whole + [
        call(x, axis=axis) for call in signatures.along_an_axis(x.dtype) for axis in range(x.ndim)
    ]


@each_case
def check_every_reduction_and_scan() -> Iterator[Case]:
    sample = Sampler()
    for dtype in DTYPES:
        runs = [[sample(3, 5, 37, dtype=dtype, edges=edges)] for edges in (0, 0.02, 0.9)]
        yield case(_every_reduction, *runs)
        yield case(_every_reduction, [sample(dtype=dtype)])


@each_case
def check_an_extreme_is_found_in_any_position() -> Iterator[Case]:
    for dtype in (FLOAT32, FLOAT64):
        pairs = [(nan, 1), (0.0, -0.0), (-0.0, 0.0), (-1, -2), (2, 1)]
        runs = [[np.where(np.eye(n, dtype=bool), *np.array(pair, dtype))] for pair in pairs for n in (5, 67)]
        yield case(_every_reduction, *runs, shapes=[["n", "n"]])


@each_case
def check_reductions_of_nothing() -> Iterator[Case]:
    identities = [float32([value] * 2) for value in (0, nan, 1, -inf, inf)]
    reductions = (ops.sum, ops.mean, ops.prod, ops.max, ops.min)
    yield by_hand(lambda x: [reduce(x, 1) for reduce in reductions], [float32([[], []])], *identities)
    sample = Sampler()
    for dtype in DTYPES:
        runs = [[sample(*shape, dtype=dtype)] for shape in [(2, 3), (2, 0), (0, 3), (0, 0)]]
        yield case(
            lambda x: [
                call(x, axes=axes) for call in signatures.over_axes(x.dtype) for axes in _axis_sets(2)
            ],
            *runs,
            shapes=[["a", "b"]],
        )


@each_case
def check_composites_that_reuse_a_reduction() -> Iterator[Case]:
    def function(x: Array, scale: Array) -> list[Array]:
        mean = ops.mean(x, -1, keepdims=True)
        return [
            *(nn.softmax(x, axis) for axis in (0, 1, 2, (1, 2))),
            *(nn.layer_norm(x, scale, scale, axis=axis) for axis in (1, 2, (1, 2))),
            nn.log_softmax(x),
            nn.rms_norm(x, scale),
            *(mean, ops.sqrt(abs(mean)), x - mean - ops.mean(x, 1, keepdims=True)),
            x - ops.sum(scale),
        ]

    sample = Sampler()
    shapes = [(2, 5, 33), (3, 1, 1), (1, 9, 9), (2, 40, 3), (2, 2, 1100), (0, 3, 4), (2, 0, 4)]
    runs = [[sample(*shape) * 4, sample(shape[-1])] for shape in shapes]
    yield case(function, *runs, shapes=[["a", "b", "c"], ["c"]])
    # In a square, only the axes tell a row's sum from a column's.
    yield case(lambda x: [x - ops.sum(x, 1), x.mT / ops.max(x, 1, keepdims=True)], [sample(18, 18)])
