import itertools
import math
import operator

import numpy as np
import pytest

from oxfuse.numerics import reductions
from oxfuse.numerics.reductions import CHUNK

FLOATS = [np.float32, np.float64]


def total(terms):
    """Rule 4, word for word."""
    if len(terms) > CHUNK:
        return total([total(terms[start : start + CHUNK]) for start in range(0, len(terms), CHUNK)])
    lanes = [0.0] * 32
    for i, term in enumerate(terms):
        lanes[i % 32] += term
    for half in (16, 8, 4, 2, 1):
        for lane in range(half):
            lanes[lane] += lanes[lane + half]
    return lanes[0]


def cancelling(rng, count, dtype):
    """Large terms that cancel, so that the order of a float64 sum shows even in float32."""
    large = rng.standard_normal(count // 3) * 2.0 ** rng.integers(30, 60, count // 3)
    return rng.permutation([*large, *-large, *rng.standard_normal(count - 2 * len(large))]).astype(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("count", [1, 2, 7, 17, 32, 33, 111, CHUNK, CHUNK + 1, 2 * CHUNK, 3 * CHUNK + 50])
def test_sums_and_means_follow_the_lanes_and_runs(exact, rng, dtype, count):
    x = np.stack([cancelling(rng, count, dtype) for _ in range(2)])
    totals = np.array([[total(row)] for row in x.tolist()])
    exact.check(reductions.reduce_sum(x, (1,)), totals, dtype)
    exact.check(reductions.reduce_mean(x.T.copy(), (0,)), totals.T / count, dtype)


@pytest.mark.parametrize("axes", [(), (0,), (1,), (0, 2), (1, 2), (0, 1, 2)])
def test_several_axes_are_taken_in_row_major_order(exact, rng, axes):
    x = np.asfortranarray(rng.standard_normal((5, 3, 11)))
    expected = np.empty([1 if axis in axes else x.shape[axis] for axis in range(3)] + [2])
    for index in np.ndindex(expected.shape[:3]):
        terms = x[tuple(slice(None) if axis in axes else index[axis] for axis in range(3))].ravel().tolist()
        expected[index] = total(terms), math.prod(terms)
    exact.check(reductions.reduce_sum(x, axes), expected[..., 0], np.float64)
    exact.check(reductions.reduce_prod(x, axes), expected[..., 1], np.float64)


def test_a_sum_starts_from_positive_zero_and_a_running_sum_from_its_first_element(exact):
    x = np.full(3, -0.0, np.float32)
    exact.check(reductions.reduce_sum(x, (0,)), [0.0], np.float32)
    exact.check(reductions.cumulative_sum(x, 0), x, np.float32)


@pytest.mark.parametrize("dtype", FLOATS)
def test_running_results_are_float64_rounded_once(exact, rng, dtype):
    x = rng.standard_normal((2, 70)).astype(dtype)
    for function, step in [
        (reductions.cumulative_sum, operator.add),
        (reductions.cumulative_prod, operator.mul),
    ]:
        expected = np.array([list(itertools.accumulate(row, step)) for row in x.tolist()])
        exact.check(function(x, 1), expected, dtype)
        exact.check(function(x.T.copy(), 0), expected.T, dtype)


def test_a_product_may_leave_the_range_of_float32_on_the_way(exact):
    x = np.array([2.0**100, 2.0**100, 2.0**-120], np.float32)
    exact.check(reductions.reduce_prod(x, (0,)), [2.0**80], np.float32)


def test_integers_wrap_in_their_own_type(exact):
    x = np.array([100, 100, 3], np.int8)
    exact.check(reductions.reduce_sum(x, (0,)), [-53], np.int8)
    exact.check(reductions.reduce_prod(x, (0,)), [48], np.int8)
    exact.check(reductions.cumulative_sum(x, 0), [100, -56, -53], np.int8)
    exact.check(reductions.cumulative_prod(x, 0), [100, 16, 48], np.int8)
    exact.check(reductions.reduce_sum(np.array([2**62, 1]), (0,)), [2**62 + 1], np.int64)


@pytest.mark.parametrize(
    ("function", "dtype", "identity"),
    [
        (reductions.reduce_sum, np.float32, 0),
        (reductions.reduce_mean, np.float32, np.nan),
        (reductions.reduce_prod, np.int32, 1),
        (reductions.reduce_max, np.float32, -np.inf),
        (reductions.reduce_min, np.float64, np.inf),
        (reductions.reduce_max, np.int64, -(2**63)),
        (reductions.reduce_min, np.uint64, 2**64 - 1),
        (reductions.reduce_max, bool, False),
        (reductions.reduce_min, bool, True),
    ],
)
def test_reducing_nothing(exact, function, dtype, identity):
    exact.check(function(np.zeros((2, 0), dtype), (1,)), [[identity]] * 2, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_extremes_take_the_first_nan_or_the_first_extreme_with_zeros_ordered(exact, dtype):
    rows = list(itertools.product([-np.inf, -1.0, -0.0, 0.0, 1.0, np.nan], repeat=3))
    x = np.array(rows, dtype)
    for extreme, index, sign in [
        (reductions.reduce_max, reductions.argmax, 1),
        (reductions.reduce_min, reductions.argmin, -1),
    ]:
        keys = [
            [(2, 0) if math.isnan(v) else (math.copysign(1, sign * v), sign * v) for v in r] for r in rows
        ]
        places = np.array([[row.index(max(row))] for row in keys])
        exact.check(index(x, 1), places, np.int64)
        exact.check(extreme(x, (1,)), np.take_along_axis(x, places, 1), dtype)


def test_an_empty_axis_has_no_arg_max():
    with pytest.raises(ValueError, match="axis 1 is empty"):
        reductions.argmax(np.zeros((2, 0), np.float32), 1)
