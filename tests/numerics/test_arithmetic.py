import itertools
import math

import numpy as np
import pytest

from oxfuse.numerics import arithmetic

FLOATS = [np.float32, np.float64]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]


def check_fma(exact, a, b, c):
    expected = [exact.fma(*lane, a.dtype) for lane in zip(a.tolist(), b.tolist(), c.tolist())]
    exact.check(arithmetic.fma(a, b, c), expected, a.dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_fma_on_every_triple_of_special_values(exact, dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1 + info.eps, 2, info.max, np.inf]
    values = [*sizes, *(-float(size) for size in sizes), np.nan]
    check_fma(exact, *np.array(list(itertools.product(values, repeat=3)), dtype).T)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("scale", ["small", "middle", "large", "any"])
def test_fma_rounds_once_at_every_scale(exact, rng, dtype, scale):
    info, count = np.finfo(dtype), 1500
    low, high = {
        "small": (info.minexp - info.nmant - 4, info.minexp + 2 * info.nmant),
        "middle": (-4, 4),
        "large": (info.maxexp - 3, info.maxexp + 3),
        "any": (2 * info.minexp, 2 * info.maxexp),
    }[scale]

    def numbers(exponents):
        # Significands with few bits set make ties and near ties common.
        bits = rng.integers(1, info.nmant + 1, (2, count))
        sparse = 1 + (rng.integers(-1, 2, (2, count)) * 2.0**-bits).sum(axis=0)
        significands = np.where(rng.random(count) < 0.7, sparse, 1 + rng.random(count))
        return np.ldexp(significands * rng.choice([-1, 1], count), exponents).astype(dtype)

    product = rng.integers(low, high, count)
    first = product // 2 + rng.integers(-info.maxexp // 2, info.maxexp // 2, count)
    distance = rng.choice([-2, -1, 0, 1, 2], count) * (info.nmant + 1) + rng.integers(-1, 2, count)
    with np.errstate(all="ignore"):
        a, b, c = numbers(first), numbers(product - first), numbers(product + distance)
        c[::5] = -(a * b)[::5]
    check_fma(exact, a, b, c)


@pytest.mark.parametrize("dtype", FLOATS)
def test_fma_sees_a_product_just_short_of_a_tie(exact, dtype):
    eps = np.finfo(dtype).eps
    a, b = np.array(1 + eps, dtype), np.array((1 - eps) * eps / 2, dtype)
    exact.check(arithmetic.fma(a, b, a), a, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_fma_broadcasts(exact, dtype):
    a, b, c = np.array([[0], [2]], dtype), np.array([3, np.inf], dtype), np.ones((1, 1, 1), dtype)
    exact.check(arithmetic.fma(a, b, c), [[[1, np.nan], [7, np.inf]]], dtype)


def test_fma_refuses_other_types():
    with pytest.raises(TypeError, match="float16"):
        arithmetic.fma(*np.ones((3, 1), np.float16))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operations_match_unbounded_integers(exact, dtype):
    info = np.iinfo(dtype)
    edges = [info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 7, info.bits - 1, info.bits, info.max]
    values = [value for value in edges if value >= info.min]

    def quotient(a, b):
        return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1) if b else 0

    oracles = {
        arithmetic.divide: quotient,
        arithmetic.remainder: lambda a, b: a - b * quotient(a, b) if b else 0,
        arithmetic.shift_left: lambda a, b: a << b if 0 <= b < info.bits else 0,
        arithmetic.shift_right: lambda a, b: a >> (b if 0 <= b < info.bits else info.bits),
        arithmetic.maximum: max,
        arithmetic.minimum: min,
    }
    x = np.array(values, dtype)
    for function, oracle in oracles.items():
        expected = [[(oracle(a, b) - info.min) % 2**info.bits + info.min for b in values] for a in values]
        exact.check(function(x[:, np.newaxis], x), expected, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_division_and_remainder(exact, dtype):
    a = np.array([-7, 7, -4, 1, 0, np.inf, 3, 2.0**100], dtype)
    b = np.array([2, -2, 2, -0.0, 0, 2, np.inf, 0.5], dtype)
    exact.check(arithmetic.divide(a, b), [-3.5, -3.5, -2, -np.inf, np.nan, np.inf, 0, 2.0**101], dtype)
    exact.check(arithmetic.remainder(a, b), [-1, 1, -0.0, np.nan, np.nan, np.nan, 3, 0], dtype)


@pytest.mark.parametrize("dtype", [np.float16, *FLOATS])
def test_extremes_order_zeros_and_propagate_nan(exact, dtype):
    ascending = [-math.inf, -1.0, -0.0, 0.0, 1.0, math.inf]
    x = np.array([*ascending, np.nan], dtype)
    for function, choose in [(arithmetic.maximum, max), (arithmetic.minimum, min)]:
        expected = np.full((7, 7), np.nan)
        expected[:6, :6] = [[ascending[choose(i, j)] for j in range(6)] for i in range(6)]
        exact.check(function(x[:, np.newaxis], x), expected, dtype)


def test_extremes_of_bools(exact):
    a, b = np.array([False, False, True]), np.array([False, True, True])
    exact.check(arithmetic.maximum(a, b), b, bool)
    exact.check(arithmetic.minimum(a, b), a, bool)
