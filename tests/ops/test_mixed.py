"""Integers among floats, against Python's exact arithmetic."""

import bisect
import math
import operator
import statistics
from fractions import Fraction

import mpmath
import numpy as np
import pytest

import oxfuse as ox

TIMES = np.array([1700000001, 1700000010, 1700000060])
EDGES = [0, 1, 3, 255, 2**24 + 1, 1700000001, 2**31 - 1, 2**32 - 1, 2**53 + 1, 2**60 + 2**36 + 1]
EDGES += [1700000000000000001, 2**62 - 1, 2**62, 2**62 + 1, 2**63 - 1, 2**63 + 1, 2**64 - 1]
FLOATS = [0.0, -0.5, 2.9999999999, 1700000001.0, 1700000005.5, 2.0**53, 2.0**62, -(2.0**63), 2.0**63, 2.0**64]
COMPARED = [*FLOATS, math.inf, -math.inf, math.nan]
OPERANDS = [1.0, -0.375, 86400.0, 1700000005.0, 1.7e18, -(2.0**62)]
WIDE = ["int32", "uint32", "int64", "uint64"]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.mod, operator.floordiv]


def edges(dtype):
    limits = np.iinfo(dtype)
    found = {n * sign for n in EDGES for sign in (1, -1)} | {limits.min}
    return np.array(sorted(n for n in found if limits.min <= n <= limits.max), dtype)


def beyond_float32(dtype):
    return np.array([n for n in edges(dtype).tolist() if float(np.float32(n)) != n], dtype)


def nearest(value, dtype):
    value = Fraction(value)
    with mpmath.workprec(np.finfo(dtype).nmant + 1):
        return float(mpmath.fdiv(value.numerator, value.denominator))


@pytest.fixture
def run(target):
    return lambda function, *arrays: ox.jit(function, backend=target.backend, **target.options)(*arrays)


def test_timestamps_keep_their_seconds():
    t = ox.tensor(TIMES)
    assert (t > 1700000005.0).tolist() == [False, True, True]
    assert ox.searchsorted(t, 1700000005.0).item() == 1
    assert ((t - 1.7e9).dtype, (t - 1.7e9).tolist()) == (ox.float32, [1, 10, 60])
    assert (t.std().dtype, t.std().item()) == (ox.float32, np.float32(TIMES.std()))
    assert ox.diff(t, prepend=1699999999.0).tolist() == [2, 9, 50]
    assert ox.fma(t, 2.0, -3.4e9).tolist() == [2, 20, 120]
    # Float32 holds this integer, but not the whole number beside it.
    assert (ox.tensor(1700000000) - 1700000005.0).item() == -5


@pytest.mark.parametrize("dtype", ["uint8", *WIDE])
def test_comparisons_with_a_scalar_are_exact(dtype):
    x = edges(dtype)
    scalar = ox.jit(lambda x, y: [compare(x, y) for compare in COMPARISONS])
    for y in COMPARED:
        expected = [[compare(n, y) for n in x.tolist()] for compare in COMPARISONS]
        assert [found.tolist() for found in scalar(x, y)] == expected
        assert [compare(ox.tensor(x), y).tolist() for compare in COMPARISONS] == expected


@pytest.mark.parametrize("dtype", ["uint8", *WIDE])
def test_comparisons_are_exact(run, dtype):
    x = edges(dtype)
    for y in (np.array(COMPARED), np.array(COMPARED, np.float32)):
        found = run(lambda x, y: [compare(y[:, None], x) for compare in COMPARISONS], x, y)
        for compare, result in zip(COMPARISONS, found):
            assert result.tolist() == [[compare(a, n) for n in x.tolist()] for a in y.tolist()]


@pytest.mark.parametrize(("side", "search"), [("left", bisect.bisect_left), ("right", bisect.bisect_right)])
def test_searches_are_exact(side, search):
    tables = [edges("int32"), edges("int64"), edges("uint64"), np.sort(FLOATS), np.sort(np.float32(FLOATS))]
    for table in tables:
        for x in tables:
            assert ox.searchsorted(table, x, side).tolist() == [search(table.tolist(), n) for n in x.tolist()]
    for y in FLOATS:
        assert ox.searchsorted(tables[1], y, side).item() == search(tables[1].tolist(), y)
    assert ox.searchsorted(tables[1], math.nan, side).item() == tables[1].size


def arithmetic(x, y):
    return [apply(a, b) for apply in ARITHMETIC for a, b in [(x, y), (y, x)]]


def exact_arithmetic(x):
    return np.array([[arithmetic(Fraction(n), Fraction(y)) for n in x.tolist()] for y in OPERANDS])


@pytest.mark.parametrize("dtype", WIDE)
def test_arithmetic_with_a_scalar_rounds_only_its_result(dtype):
    x, literal = beyond_float32(dtype), ox.jit(arithmetic)
    found = np.array([literal(x, y) for y in OPERANDS]).transpose(0, 2, 1)
    assert found.dtype == np.float32
    np.testing.assert_array_equal(found, np.vectorize(nearest)(exact_arithmetic(x), np.float32))


@pytest.mark.parametrize("dtype", WIDE)
def test_arithmetic_rounds_only_its_result(run, dtype):
    x = beyond_float32(dtype)
    found = np.stack(run(arithmetic, x, np.array(OPERANDS)[:, None]), -1)
    assert found.dtype == np.float64
    np.testing.assert_array_equal(found, exact_arithmetic(x).astype(float))


def test_a_quotient_of_integers_is_rounded_once(run, rng):
    a, b = rng.integers(-(2**63), 2**63, (2, 300)) >> rng.integers(0, 50, (2, 300))
    expected = [nearest(Fraction(n, d), np.float32) for n, d in zip(a.tolist(), b.tolist())]
    assert run(operator.truediv, a, b).tolist() == expected
    assert (ox.tensor(np.uint8(3)) / (2**24 + 1)).item() == nearest(Fraction(3, 2**24 + 1), np.float32)


@pytest.mark.parametrize("y", [0.0, -0.0, math.inf, -math.inf, math.nan, 1e308])
def test_special_values_are_those_of_floats(y):
    x = np.array([2**60 + 1, -(2**60) - 1])
    for apply in [*ARITHMETIC, np.fmod]:
        with np.errstate(all="ignore"):
            expected = apply(x, y).astype(np.float32)
        assert ox.digest(apply(ox.tensor(x), y).numpy()) == ox.digest(expected), apply
        if y != 1e308:
            with np.errstate(all="ignore"):
                expected = apply(y, x).astype(np.float32)
            assert ox.digest(apply(y, ox.tensor(x)).numpy()) == ox.digest(expected), apply


def test_functions_take_the_whole_integer():
    x = beyond_float32("uint64")
    names = ["sqrt", "log", "log1p", "log10", "sin", "cos", "tan", "atan", "acosh"]
    functions = {name: getattr(mpmath, name) for name in names}
    found = {name: getattr(ox, name)(x) for name in functions}
    functions |= {"pow": lambda n: mpmath.mpf(n) ** 1.1, "hypot": lambda n: mpmath.hypot(n, 1e9)}
    found |= {"pow": ox.pow(x, 1.1), "hypot": ox.hypot(x, 1e9)}
    with mpmath.workprec(200):
        for name, function in functions.items():
            assert found[name].tolist() == [np.float32(float(function(n))) for n in x.tolist()], name
    assert ox.pow(-1.0, x).tolist() == [(-1) ** n for n in x.tolist()]


@pytest.mark.parametrize("dtype", WIDE)
def test_statistics_round_only_their_result(run, dtype):
    top, bottom = np.iinfo(dtype).max, np.iinfo(dtype).min
    rows = [TIMES.tolist(), [top, top - 1, top - 7], [top, bottom, 3], [2**30, 2**30 + 128, 2**30 + 128]]
    found = run(lambda x: [x.mean(1), x.var(1), x.std(1, ddof=1)], np.array(rows, dtype))
    for result, exact in zip(found, [statistics.mean, statistics.pvariance, statistics.stdev]):
        assert result.tolist() == [nearest(exact(map(Fraction, row)), np.float32) for row in rows], exact
    assert math.isnan(ox.std(np.zeros(0, dtype)).item())


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "layer_norm", "instance_norm"])
def test_layers_see_the_differences(name):
    layer, steps = getattr(ox.nn, name), np.array([[[1, 3, 6]]])
    np.testing.assert_allclose(layer(steps + 2**60), layer(steps), rtol=1e-6, strict=True)
    assert ox.nn.batch_norm(TIMES, 1.7e9, 1.0, eps=0).tolist() == [1, 10, 60]
    assert ox.nn.avg_pool([[[1700000001, -1700000000, 1, 2]]], 2).tolist() == [[[0.5, 1.5]]]


def test_a_byte_is_not_rounded_to_float8():
    x, y = ox.tensor([100], "int8"), ox.tensor([96], "float8_e4m3fn")
    assert ((x - y).dtype, (x - y).item(), (x > y).item()) == (y.dtype, 4, True)


def test_integers_that_float32_holds_give_the_bits_of_float32(run, rng):
    x = rng.integers(-(2**24), 2**24, (6, 50)) >> np.array([[0], [4], [10], [16], [20], [0]])
    x[-1] <<= 12

    def results(x):
        found = [apply(a, b) for apply in ARITHMETIC for y in (0.1, 1.7e9) for a, b in [(x, y), (y, x)]]
        found += [x * 1e20, x / 7, abs(x) ** 0.3, ox.log(x), ox.sin(x), ox.logaddexp(x, 0.1)]
        return [*found, x.mean(1), x.var(1), x.std(0, ddof=1), ox.nn.softmax(x), ox.nn.layer_norm(x[:-1])]

    assert [*map(ox.digest, run(results, x))] == [*map(ox.digest, run(results, x.astype(np.float32)))]


def test_gradients_pass_by_large_integers():
    n = np.array([0, 3, 2**60 + 1])
    found = ox.grad(lambda x: (x * n + (x - n)).sum())(np.array([math.inf, 1, 2]))
    assert found.tolist() == [1, 4, 2.0**60]
