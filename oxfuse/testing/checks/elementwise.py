"""Elementwise primitives: special values, single roundings and broadcasting (rules 1, 6, 9 and 11)."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from math import inf, nan

import numpy as np

from oxfuse import ops
from oxfuse.graph.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64
from oxfuse.numerics.functions import FUNCTIONS
from oxfuse.ops.array import Array
from oxfuse.ops.nn import relu
from oxfuse.testing import signatures
from oxfuse.testing.case import Case, by_hand, case, each_case
from oxfuse.testing.data import DTYPES, Sampler, edge_values, float32
from oxfuse.testing.signatures import Signature


@each_case
def check_relu_clamps_negatives() -> Iterator[Case]:
    yield by_hand(relu, [float32([[-7, 0.25], [8, -0.125]])], float32([[0, 0.25], [8, 0]]))


@each_case
def check_relu_of_zeros_infinities_and_nan() -> Iterator[Case]:
    x, y = float32([-0.0, 0.0, nan, -inf, inf]), float32([0.0, 0.0, nan, 0.0, inf])
    yield by_hand(relu, [x], y)
    yield by_hand(relu, [np.tile(x, 29)], np.tile(y, 29))  # Whole vectors, as well as a tail.


@each_case
def check_subnormals_are_kept() -> Iterator[Case]:
    for dtype in (FLOAT32, FLOAT64):
        least, normal = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).smallest_normal
        x = np.array([least, 3 * least, -least, normal], dtype)
        halves = np.array([0, 2 * least, -0.0, normal / 2], dtype)
        yield by_hand(lambda x: [relu(x), x * 0.5, x + x], [x], np.where(x > 0, x, 0), halves, 2 * x)
    tiny = float32([[2.0**-70, 2.0**-74]])
    yield by_hand(lambda x: x @ x.mT, [tiny], float32([[2.0**-140 + 2.0**-148]]))


@each_case
def check_nothing_is_contracted_or_reassociated() -> Iterator[Case]:
    # The square is 1 + 2**-11 + 2**-24, and rounding it loses the last term.
    x, c = float32([1 + 2**-12] * 19), float32([-(1 + 2**-11)] * 19)
    yield by_hand(lambda x, c: [x * x + c, ops.fma(x, x, c)], [x, c], 0 * x, float32([2**-24] * 19))
    # Rounding this to float64 lands on a float32 tie, which the true value is just below.
    a, b, c = float32(2**-24 + 2**-47), float32(1 - 2**-23), float32(1 + 2**-23)
    yield by_hand(ops.fma, [a, b, c], c)

    def tempting(x: Array) -> list[Array]:
        identities = [x + 0, x - 0, 0 - x, x * 0, x * 1, x - x, x / x, ops.equal(x, x), ops.sqrt(x * x)]
        return [*identities, x / 3, x / 2, x * 3 * 7, x + 0.1 + 0.7, 1 / ops.sqrt(x), x / ops.sqrt(x)]

    for dtype in (FLOAT32, FLOAT64):
        yield case(tempting, [Sampler()(500, dtype=dtype, edges=0.5)])


@each_case
def check_integers_wrap_truncate_and_saturate() -> Iterator[Case]:
    for dtype in (INT32, INT64):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        a, b, sums, quotients, remainders, converted = np.array(
            [
                [high, low, -7, 7],
                [1, -1, 2, 0],
                [low, high, -5, 7],
                [high, low, -3, 0],
                [0, 0, -1, 0],
                [high, low, -2, 0],
            ],
            dtype,
        )
        yield by_hand(
            lambda a, b, x: [a + b, ops.truncating_divide(a, b), ops.fmod(a, b), ops.astype(x, a.dtype)],
            [a, b, float32([1e30, -inf, -2.9, nan])],
            *(sums, quotients, remainders, converted),
        )


def _apply_all(calls: Sequence[Signature], *operands: Array) -> list[Array]:
    return [call(*operands) for call in calls]


@each_case
def check_every_elementwise_primitive_on_edge_values() -> Iterator[Case]:
    sample = Sampler()
    for dtype in DTYPES:
        for types, calls in itertools.groupby(signatures.elementwise(dtype), lambda call: call.operands):
            # Every combination of edge values, then ordinary values, then any bits at all.
            feeds = [
                np.concatenate([grid.ravel(), sample(301, dtype=grid.dtype), sample.bits(200, grid.dtype)])
                for grid in np.meshgrid(*map(edge_values, types))
            ]
            yield case(partial(_apply_all, list(calls)), feeds)


@each_case
def check_every_length_around_vectors_and_blocks() -> Iterator[Case]:
    sample = Sampler()
    lengths = [*range(35), *(size + more for size in (64, 128, 256, 1024, 4096) for more in (-1, 0, 1))]

    def chain(x: Array, y: Array) -> list[Array]:
        larger = x > y
        return [ops.where(larger, ops.exp(x), relu(y) * 3) - x, larger, ops.astype(x * 9, INT64) + 1]

    yield case(chain, *([sample(n), sample(n)] for n in lengths), shapes=[["n"], ["n"]])


@each_case
def check_a_power_of_float32_is_rounded_from_float64() -> Iterator[Case]:
    def function(x: Array, y: Array) -> list[Array]:
        return [x**y, x**1.5, (x[:, ::2] + 1) ** -2.4, ops.sum(x ** y[:, :1], 1)]

    sample = Sampler()
    for shape, edges in (((3, 301), 0), ((40, 7), 0.05)):
        x = abs(sample(*shape, edges=edges))
        # The cube of an odd number of nine bits is a tie, which no estimate can settle.
        x[0, :7] = np.arange(257, 271, 2) ** 2
        yield case(function, [x, sample(*shape, edges=edges) * 9])


def _long_program(seed: int, *operands: Array) -> list[Array]:
    """Operations on recent values, as in a polynomial, with masks and with scalars and older values."""
    random = np.random.default_rng(seed)
    dtype = operands[0].dtype
    whole = INT32 if dtype == FLOAT32 else INT64
    values = {each: [x for x in operands if x.dtype == each] for each in (dtype, whole, BOOL)}
    calls = [
        call
        for each in values
        for call in signatures.elementwise(each)
        if call.op not in FUNCTIONS and call.op != "remainder"
    ]
    results = []
    for _ in range(60):
        call = calls[random.integers(len(calls))]
        ages = np.minimum(random.geometric(0.4, len(call.operands)), 4)
        y = call(*(values[each][-age] for each, age in zip(call.operands, ages)))
        values.get(y.dtype, []).append(y)
        results.append(y)
    # Every value counts, since some result chooses it.
    total = operands[0]
    for i, y in enumerate(results):
        total = ops.where(ops.equal(operands[-1], i), ops.astype(y, dtype), total)
    return [total, results[-1], results[30]]


@each_case
def check_long_programs_of_masks_integers_and_floats() -> Iterator[Case]:
    sample = Sampler()
    for seed, types in enumerate([(FLOAT32, INT32, BOOL), (FLOAT64, INT64, BOOL)] * 3):
        shapes = [(5, 384), (5, 1), (), (384,) if seed < 4 else (5, 384)]
        feeds = [sample(*shape, dtype=dtype, edges=0.2) for dtype in types for shape in shapes]
        choices = sample.random.integers(60, size=(5, 384)).astype(types[1])
        yield case(partial(_long_program, seed), [*feeds, choices])


def _mixed(x: Array, y: Array) -> list[Array]:
    return [x - y, ops.maximum(y, x), ops.where(x < y, y, x * 2) / y]


@each_case
def check_broadcasting_of_fixed_shapes() -> Iterator[Case]:
    sample = Sampler()
    shapes = [(), (1,), (19,), (5, 1), (5, 19), (3, 1, 1), (3, 1, 19), (1, 5, 1), (2, 3, 5, 19)]
    yield case(
        lambda *xs: [z for x, y in itertools.combinations(xs, 2) for z in _mixed(x, y)],
        [sample(*shape) for shape in shapes],
    )


@each_case
def check_symbols_broadcast_when_they_turn_out_to_be_one() -> Iterator[Case]:
    sample = Sampler()
    # Each axis agrees, broadcasts either way, or broadcasts to nothing.
    axes = [(17, 17), (1, 17), (3, 1), (1, 1), (0, 1), (1, 0), (0, 0)]
    runs = [[sample(a, c), sample(b, d)] for (a, b), (c, d) in itertools.product(axes, axes)]

    def function(x: Array, y: Array) -> list[Array]:
        total = x + y
        broadcast = ops.broadcast_to(x, total.shape)
        reduced = [ops.mean(total, 1), total - ops.sum(y, 1, keepdims=True), ops.sum(broadcast, 0)]
        return [*_mixed(x, y), *reduced, ops.reshape(broadcast, total.size), total @ total.mT]

    yield case(function, *runs, shapes=[["a", "c"], ["b", "d"]])


@each_case
def check_numbers_become_strings_and_back() -> Iterator[Case]:
    def function(x: Array) -> list[Array]:
        return [ops.emit("parse_numbers", ops.emit("format_numbers", x * 2), dtype=x.dtype) + 1]

    yield by_hand(function, [np.array([1 / 3, -np.inf])], np.array([0.66666667 + 1, -np.inf]))
    yield by_hand(function, [np.array([2**60 + 1, -4], np.int64)], np.array([2**61 + 3, -7], np.int64))
