import numpy as np
import pytest

from oxfuse.numerics.arithmetic import fma
from oxfuse.numerics.matmul import matmul
from oxfuse.numerics.reductions import CHUNK


def chain(exact, row, column):
    total = 0.0
    for a, b in zip(row.tolist(), column.tolist()):
        total = exact.fma(a, b, total, row.dtype)
    return total + 0.0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", ["normal", "subnormal", "overflowing"])
def test_each_output_is_one_chain(exact, rng, dtype, scale):
    info = np.finfo(dtype)
    size = {"normal": 1, "subnormal": info.tiny / 64, "overflowing": info.max / 8}[scale] ** 0.5
    a, b = ((rng.standard_normal(shape) * size).astype(dtype) for shape in [(3, 70), (70, 4)])
    exact.check(matmul(a, b), [[chain(exact, row, column) for column in b.T] for row in a], dtype)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("start", "half_spacing"),
    [(1 + 2.0**-23, -24), (2.0**-127 + 2.0**-149, -150), (float(np.finfo(np.float32).max), 103)],
)
def test_a_sum_just_short_of_a_tie_is_not_rounded_twice(exact, sign, start, half_spacing):
    first = half_spacing // 2
    a = np.array([[start, (1 + 2.0**-23) * 2.0**first]], np.float32) * sign
    b = np.array([[1], [(1 - 2.0**-23) * 2.0 ** (half_spacing - first)]], np.float32)
    exact.check(matmul(a, b), [[sign * start]], np.float32)


def test_true_ties_go_to_even(exact):
    a = np.array([[1, 2.0**-24], [1 + 2.0**-23, 2.0**-24]], np.float32)
    exact.check(matmul(a, np.ones((2, 1), np.float32)), [[1], [1 + 2.0**-22]], np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_zeros_are_positive_and_zero_times_infinity_is_nan(exact, dtype):
    tiny = np.finfo(dtype).tiny
    a, b = np.array([[-tiny], [0]], dtype), np.array([[tiny, np.inf, np.nan]], dtype)
    exact.check(matmul(a, b), [[0, -np.inf, np.nan], [0, np.nan, np.nan]], dtype)


def test_runs_are_separate_chains_added_in_order(exact):
    a = np.zeros((3, 2 * CHUNK + 2), np.float32)
    a[:, 0] = 2**24
    a[0, [CHUNK - 1, CHUNK]] = 1  # In different runs, each is lost.
    a[1, [CHUNK, 2 * CHUNK - 1]] = 1  # In one run they make 2, which is kept.
    a[2, [CHUNK, 2 * CHUNK, 2 * CHUNK + 1]] = [1, -(2**24), 0]
    exact.check(matmul(a, np.ones((a.shape[1], 1), np.float32)), [[2**24], [2**24 + 2], [0]], np.float32)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((150, 5), (5, 170)),
        ((170, 5), (5, 150)),
        ((1, 3), (3, 20000)),
        ((9, 3), (3, 2500)),
        ((300, 9, 4), (300, 4, 8)),
        ((2, 1, 5, 130), (3, 130, 4)),
        ((2, 3, 5), (1, 1, 5, 4)),
        ((3, 5), (2, 5, 4)),
        ((2, 0), (0, 3)),
        ((0, 2, 3), (3, 4)),
    ],
)
def test_blocking_and_broadcasting_keep_the_bits(rng, left, right):
    a, b = (rng.standard_normal(shape, np.float32) for shape in (left, right))
    expected = np.zeros_like(a @ b)
    for k in range(a.shape[-1]):
        expected = fma(a[..., k : k + 1], b[..., k : k + 1, :], expected)
    np.testing.assert_array_equal(matmul(a, b), expected, strict=True)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64, np.uint64])
def test_integers_wrap(exact, rng, dtype):
    info = np.iinfo(dtype)
    a, b = rng.integers(info.min, info.max, (2, 5, 5), dtype)
    exact.check(
        matmul(a, b), (a.astype(object) @ b.astype(object) - info.min) % 2**info.bits + info.min, dtype
    )


def test_bad_operands_are_refused():
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(2, 3\)"):
        matmul(*np.ones((2, 2, 3), np.float32))
    with pytest.raises(TypeError, match="float16"):
        matmul(*np.ones((2, 3, 3), np.float16))
