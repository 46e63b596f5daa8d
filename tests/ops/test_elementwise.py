import numpy as np
import pytest

import oxfuse as ox

EXACT = "abs ceil floor isfinite isinf isnan negative positive round sign square trunc logical_not"
EXACT_PAIRS = """add subtract multiply floor_divide remainder fmod maximum minimum equal not_equal less
    less_equal greater greater_equal logical_and logical_or logical_xor"""
BITWISE = "bitwise_and bitwise_or bitwise_xor"
FUNCTIONS = "exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
FLOATS = ["float16", "float32", "float64"]


def floats(rng, dtype):
    limits = np.finfo(dtype)
    special = np.array([0, 1, 0.5, 2.5, 1000, np.inf, limits.max, limits.smallest_subnormal], dtype)
    return np.concatenate([special, -special, [np.nan], rng.normal(0, 3, 12)], dtype=dtype)


def calling(names):
    return lambda xp, *operands: [getattr(xp, name)(*operands) for name in names.split()]


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_functions_of_floats_match_numpy(like_numpy, rng, dtype):
    x = floats(rng, dtype)
    like_numpy(calling(f"{EXACT} sqrt reciprocal signbit"), x)
    like_numpy(calling(f"{EXACT_PAIRS} divide copysign nextafter"), x[:, None], x)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_functions_of_integers_match_numpy(like_numpy, rng, dtype):
    limits = np.iinfo(dtype)
    x = np.concatenate(
        [np.array([0, 1, limits.min, limits.max], dtype), rng.integers(-9, 9, 8).astype(dtype)]
    )
    like_numpy(calling(f"{EXACT} bitwise_invert"), x)
    like_numpy(lambda xp, x: [xp.clip(x, -(2**65), 5), xp.clip(x, 2, 2**65)], x)
    like_numpy(calling(f"{EXACT_PAIRS} {BITWISE}"), x[:, None], x)
    like_numpy(calling("pow bitwise_left_shift bitwise_right_shift"), x[:, None], np.arange(7, dtype=dtype))


def test_functions_of_booleans_match_numpy(like_numpy):
    x = np.array([False, True])
    like_numpy(calling(f"add multiply maximum minimum less equal logical_or {BITWISE}"), x[:, None], x)
    like_numpy(calling("abs bitwise_invert isnan isinf isfinite floor ceil trunc"), x)


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_rounded_functions_are_close_to_numpys(like_numpy, rng, dtype):
    like_numpy(calling(FUNCTIONS), floats(rng, dtype), ulps=4)


@pytest.mark.parametrize("dtype", FLOATS)
def test_derived_functions_are_close_to_numpys(like_numpy, rng, dtype):
    x = floats(rng, dtype)
    like_numpy(lambda xp, a, b: [xp.atan2(a, b), xp.hypot(a, b), xp.log10(a)], x[:, None], x, ulps=3)
    like_numpy(calling("logaddexp"), x[:, None], x, ulps=64)


def test_log10_of_a_power_of_ten_is_whole(like_numpy):
    like_numpy(calling("log10"), np.array([float(10**n) for n in range(23)]))


def test_atan2_and_nextafter_keep_the_signs_of_zeros():
    y, x = np.float32([[0.0], [-0.0], [-1e-45]]), np.float32([0.0, -0.0, 1.0])
    for ours, theirs in zip(
        ox.jit(calling("atan2 nextafter"))(ox, y, x), calling("atan2 nextafter")(np, y, x)
    ):
        assert np.signbit(ours).tolist() == np.signbit(theirs).tolist()


def test_operators_work_from_either_side(like_numpy):
    def operate(xp, x, n):
        w = np.float32([4, 5, 6])
        arithmetic = [w + x, w - x, w * x, w / x, w // x, w % x, w @ x, 2 - x, 2 / x, +x, -x, abs(x), x**2]
        return [*arithmetic, w < x, w == x, x != 2, 1 << n, 9 >> n, 3 & n, 3 | n, 3 ^ n, ~n, 2**n]

    like_numpy(operate, np.float32([-1, 2, 8]), np.int32([0, 1, 5]))


def test_where_and_clip_broadcast(like_numpy, rng):
    like_numpy(
        lambda xp, x, y: [
            xp.where(x > y, x, 0),
            xp.where(x, 1, y),
            xp.clip(x, y, 1),
            x.clip(max=0),
            x.clip(0),
        ],
        floats(rng, "float32")[:, None],
        np.float32([-1, 0, 2]),
    )
