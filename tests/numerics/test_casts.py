import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from oxfuse.numerics.casts import bitcast, cast

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
INTEGERS += [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]
WITH_INFINITY = [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]
WITH_ONLY_NAN = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz]
NARROW = [*WITH_INFINITY, *WITH_ONLY_NAN, ml_dtypes.float4_e2m1fn]
FLOATS = [*NARROW, np.float32, np.float64]


def finite_values(dtype):
    """Every finite value of a narrow float, ascending."""
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{np.dtype(dtype).itemsize}")
    with np.errstate(invalid="ignore"):
        values = codes.view(dtype).astype(np.float64)
        return np.unique(values[np.isfinite(values)]) + 0.0  # Which zero it keeps depends on the processor.


@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("target", NARROW)
def test_floats_on_and_beside_every_tie_round_once(source, target):
    values = finite_values(target)
    ties = ((values[:-1] + values[1:]) / 2).astype(source)
    assert np.array_equal(cast(np.nextafter(ties, -np.inf), target).astype(np.float64), values[:-1])
    assert np.array_equal(cast(np.nextafter(ties, np.inf), target).astype(np.float64), values[1:])
    even = cast(ties, target)
    assert not (even.view(f"u{even.itemsize}") & 1).any()
    assert ((even.astype(np.float64) == values[:-1]) | (even.astype(np.float64) == values[1:])).all()


@pytest.mark.parametrize("source", [np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("target", [*WITH_INFINITY, np.float32, np.float64])
def test_integers_on_and_beside_ties_round_once(exact, source, target):
    info, precision = np.iinfo(source), ml_dtypes.finfo(target).nmant + 1
    ties = [(2**precision + odd) << shift for odd in (1, 3) for shift in range(64)]
    near = [sign * (tie + step) for tie in ties for step in (-1, 0, 1) for sign in (1, -1)]
    values = [0, info.min, info.max, *(value for value in near if info.min <= value <= info.max)]
    expected = [exact.round(Fraction(value), target) for value in values]
    exact.check(cast(np.array(values, source), target), expected, target)


@pytest.mark.parametrize("target", NARROW)
def test_narrow_floats_convert_among_themselves(exact, target):
    for source in [ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e8m0fnu]:
        values = finite_values(source)
        values = values[np.abs(values) <= float(ml_dtypes.finfo(target).max)]
        expected = [exact.round(Fraction(value), target) for value in values.tolist()]
        exact.check(cast(values.astype(source), target), expected, target)


def test_powers_of_two_survive_a_type_that_is_all_exponent():
    powers = 2.0 ** np.arange(-127, 128)
    assert cast(powers, ml_dtypes.float8_e8m0fnu).view(np.uint8).tolist() == list(range(255))


@pytest.mark.parametrize("target", WITH_INFINITY + WITH_ONLY_NAN)
def test_overflow_does_not_saturate(exact, target):
    beyond = np.inf if target in WITH_INFINITY else np.nan
    x = np.array([1e300, -1e39, np.inf, np.nan, 1e-300])
    exact.check(cast(x, target), [beyond, -beyond, beyond, np.nan, 0], target)


def test_the_sign_of_nan_does_not_reach_a_type_without_nan():
    first, second = cast(np.array([np.nan, -np.nan], np.float32), ml_dtypes.float4_e2m1fn).view(np.uint8)
    assert first == second


@pytest.mark.parametrize("source", [*WITH_INFINITY, np.float32, np.float64])
@pytest.mark.parametrize("target", INTEGERS)
def test_floats_become_integers_by_truncating_and_saturating(exact, source, target):
    info = ml_dtypes.iinfo(target)
    edges = np.array([0, 0.9, 1.5, 2.5, info.min, info.max, float(info.max + 1), 1e30, np.inf, np.nan], float)
    edges = np.concatenate([edges, np.nextafter(edges, 0), edges * (1 - 2.0**-24)])
    with np.errstate(over="ignore"):
        x = np.concatenate([edges, -edges]).astype(source)
    values = x.astype(np.float64).tolist()
    expected = [0 if math.isnan(value) else int(min(max(value, info.min), info.max)) for value in values]
    exact.check(cast(x, target), expected, target)


@pytest.mark.parametrize("target", INTEGERS)
def test_integers_wrap(exact, target):
    info = ml_dtypes.iinfo(target)
    for source in INTEGERS:
        limits = ml_dtypes.iinfo(source)
        values = [limits.min, limits.min + 1, 0, 1, limits.max // 3, limits.max]
        expected = [(value - info.min) % 2**info.bits + info.min for value in values]
        exact.check(cast(np.array(values, source), target), expected, target)


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_bools_are_zero_and_one(exact, dtype):
    exact.check(cast(np.array([False, True]), dtype), [0, 1], dtype)
    exact.check(cast(np.array([0, 1], dtype), bool), [False, True], bool)


def test_anything_but_zero_is_true(exact):
    exact.check(cast(np.array([np.nan, 5e-324, -0.0]), bool), [True, True, False], bool)


def test_bitcast_reads_one_nan_and_writes_any_bits(exact):
    bits = np.array([0xFFC00001, 0x7F800001, 0x80000000, 0x3F800000], np.uint32)
    floats = bitcast(bits, np.float32)
    assert floats.tobytes() == bits.tobytes()
    exact.check(bitcast(floats, np.int32), [0x7FC00000, 0x7FC00000, -(2**31), 0x3F800000], np.int32)
    exact.check(bitcast(np.array([-1], ml_dtypes.int4), ml_dtypes.uint4), [15], ml_dtypes.uint4)


def test_impossible_conversions_name_the_types():
    with pytest.raises(TypeError, match="float32 as int64"):
        bitcast(np.zeros(2, np.float32), np.int64)
    with pytest.raises(TypeError, match="complex64 to float32"):
        cast(np.zeros(2, np.complex64), np.float32)
