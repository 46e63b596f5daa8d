"""Primitives that move elements or make them from sizes."""

import itertools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT8
from oxfuse.numerics.reductions import CHUNK
from oxfuse.ops.array import Array
from oxfuse.ops.nn import relu
from oxfuse.testing.case import Case, by_hand, case, each_case
from oxfuse.testing.data import DTYPES, Sampler, float32
from oxfuse.testing.target import Target


def check_complex_numbers_are_pairs_of_reals(target: Target) -> None:
    def function(z: Array, x: Array) -> list[Array]:
        return [z.T, z * ops.make_complex(x, 1), ops.imag(z), z @ z]

    z, x = np.array([[1 + 2j, 3], [-1j, 2 - 1j]], np.complex64), float32([2, 0])
    product = np.array([[5j, 3j], [1 - 2j, 1 + 2j]], np.complex64)
    square = np.array([[-3 + 1j, 9 + 3j], [1 - 3j, 3 - 7j]], np.complex64)
    by_hand(function, [z, x], z.T, product, z.imag, square).check(target)


@each_case
def check_every_transpose() -> Iterator[Case]:
    def function(x: Array) -> list[Array]:
        moved = [ops.permute_dims(x, order) for order in itertools.permutations(range(x.ndim))]
        return [*moved, *(ops.reshape(y, y.size) for y in moved)]

    sample = Sampler()
    yield case(function, [sample(2, 3, 9, 17)])
    for dtype in DTYPES:
        shapes = [(2, 33, 18), (1, 16, 64), (8, 1, 8), (3, 0, 2)]
        yield case(
            function, *([sample(*x, dtype=dtype, edges=0.1)] for x in shapes), shapes=[["a", "b", "c"]]
        )


@each_case
def check_chains_of_transposes_and_reshapes() -> Iterator[Case]:
    def pairs(x: Array) -> list[Array]:
        orders = list(itertools.permutations(range(3)))
        return [ops.permute_dims(ops.permute_dims(x, first), second) for first in orders for second in orders]

    def chains(x: Array) -> list[Array]:
        turned = reshaped = mixed = x
        for order, shape in [
            ((2, 0, 1), (10, 6)),
            ((1, 0, 2), (60,)),
            ((2, 1, 0), x.shape),
            ((0, 2, 1), (2, 30)),
        ]:
            turned, reshaped = ops.permute_dims(turned, order), ops.reshape(reshaped, shape)
            mixed = ops.reshape(ops.permute_dims(mixed, order), (5, 2, 6))
        once = x.mT
        return [turned, reshaped, mixed, once, once.mT @ np.ones((5, 2), FLOAT32)]

    for function in (pairs, chains):
        yield case(function, [Sampler()(3, 4, 5)])


@each_case
def check_slices_in_both_directions() -> Iterator[Case]:
    bounds = [
        (None, None, -1),
        (1, None, 2),
        (-2, 0, -3),
        (2, -1, 1),
        (5, 2, 1),
        (-4, None, 1),
        (None, 3, 40),
    ]

    def function(x: Array) -> list[Array]:
        rows, columns = ([ops.slice_axis(x, axis, *each) for each in bounds] for axis in (0, 1))
        nested = [ops.slice_axis(y, 1, *each) for y, each in zip((*rows, *columns), bounds[::-1] * 2)]
        return [*rows, *columns, *(ops.maximum(y, ops.flip(y)) for y in nested)]

    sample = Sampler()
    for dtype in DTYPES:
        yield case(function, [sample(7, 37, dtype=dtype)])
    shapes = [(7, 37), (1, 2), (20, 1), (0, 5), (4, 0)]
    yield case(function, *([sample(*shape)] for shape in shapes), shapes=[["a", "b"]])
    yield case(lambda x: [ops.window(x, axis, 1, 5, step=0) for axis in (0, 1)], [sample(3, 4)])


@each_case
def check_concatenation_and_repetition() -> Iterator[Case]:
    def function(x: Array, y: Array) -> list[Array]:
        computed = ops.maximum(x, ops.flip(x))
        rows = ops.concat([computed, y, computed, x], axis=0)
        columns = ops.concat([y.mT, ops.flip(x.mT), ops.minimum(y, y).mT], axis=1)
        nested = ops.concat([rows, columns.mT], axis=0)
        return [rows, columns, nested, ops.concat([x]), ops.stack([x, computed], axis=2), ops.tile(y, (2, 3))]

    sample = Sampler()
    for dtype in DTYPES:
        sizes = [(3, 2, 17), (1, 9, 1), (0, 2, 5), (2, 0, 5), (2, 3, 0)]
        runs = [[sample(a, c, dtype=dtype), sample(b, c, dtype=dtype)] for a, b, c in sizes]
        yield case(function, *runs, shapes=[["a", "c"], ["b", "c"]])


@each_case
def check_gathers_along_every_axis() -> Iterator[Case]:
    def function(x: Array, indices: Array, one: Array) -> list[Array]:
        choices = (indices, indices.mT, one, [2, -3, 2])
        return [ops.take(y, chosen, axis=axis) for y in (x, x.mT) for chosen in choices for axis in range(3)]

    sample = Sampler()
    for dtype, index in zip(DTYPES, itertools.cycle((INT64, INT32))):
        x = sample(3, 4, 19, dtype=dtype)
        runs = [[x, sample.indices(3, n, 2, dtype=index), sample.indices(3, dtype=index)] for n in (9, 1, 0)]
        yield case(function, *runs, shapes=[x.shape, ["n", 2], []])


@each_case
def check_weighted_gathers_keep_their_order_and_skip_unused_taps() -> Iterator[Case]:
    def function(x: Array, indices: Array, weights: Array) -> list[Array]:
        few = indices[:5], weights[:5]
        return [
            ops.weighted_take(x, *(few if from_left else (indices, weights)), axis=1, from_left=from_left)
            for from_left in (False, True)
        ]

    sample = Sampler()
    for dtype in (FLOAT32, FLOAT64, UINT8):
        wide = FLOAT64 if dtype == FLOAT64 else FLOAT32
        for taps, lines in [
            (6, [(19, 1), (9, 3), (1, 3), (2, 85), (0, 2)]),
            (70, [(9, 2), (1, 21)]),
            (CHUNK + 9, [(1, 5)]),
        ]:
            runs = []
            for outer, inner in lines:
                # Where all terms meet one element, they cancel.
                indices = sample.random.integers(-1, 8, (taps, 4)) * [1, 1, 1, 0]
                weights = np.c_[sample(taps, 3, dtype=wide), sample.cancelling((taps, 1), [0], wide)]
                edges = 0 if dtype == UINT8 else 0.1
                runs.append([sample(outer, 7, inner, dtype=dtype, edges=edges), indices, weights])
            yield case(function, *runs, shapes=[["a", 7, "b"], [taps, 4], [taps, 4]])
    x, indices = float32([math.inf, -0.0]), np.array([[-1, 1], [2, -2]])
    yield by_hand(
        partial(ops.weighted_take, axis=0, from_left=True),
        [x, indices, float32([[1, 1]] * 2)],
        float32([-0.0, -0.0]),
    )


@each_case
def check_sizes_as_values() -> Iterator[Case]:
    def function(x: Array) -> list[Array]:
        rows, columns = x.shape
        positions = ops.iota(rows)
        causal = ops.where(ops.expand_dims(positions, 1) < ops.iota(columns), x, 0)
        return [
            positions,
            causal,
            ops.asarray([rows, rows * columns + 1], INT64),
            ops.full((columns, 2), 1.5),
        ]

    sample = Sampler()
    yield case(function, *([sample(*x)] for x in [(5, 19), (1, 1), (300, 2), (0, 3)]), shapes=[["a", "b"]])


@each_case
def check_a_size_may_come_from_data() -> Iterator[Case]:
    def function(x: Array) -> list[Array]:
        clamped = relu(x)
        count = ops.measure(ops.sum(x > 0))
        front = ops.window(clamped, 0, 0, count)
        return [ops.iota(count), front * ops.sum(clamped), ops.expand_dims(front, 1) @ ops.expand_dims(x, 0)]

    x = Sampler()(21)
    yield case(function, [x], [-abs(x)], [abs(x)], [x[:4]], shapes=[["n"]])
