import itertools
import operator

import ml_dtypes
import numpy as np
import pytest

import oxfuse as ox

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TYPES = ["bool", *INTEGERS, "float16", "float32", "float64"]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def dtype_of(function, *dtypes):
    return ox.trace(function, *(ox.Spec([2, 2], dtype) for dtype in dtypes)).outputs[0].dtype


@pytest.mark.parametrize("function", [operator.add, operator.mul, operator.matmul, operator.mod, operator.lt])
def test_arrays_promote_as_in_numpy(function):
    for a, b in itertools.product(TYPES, TYPES[1:]):
        assert dtype_of(function, a, b) == function(np.ones((2, 2), a), np.ones((2, 2), b)).dtype, (a, b)


@pytest.mark.parametrize("dtype", [*TYPES[1:], ml_dtypes.bfloat16])
def test_python_scalars_take_the_type_of_the_array(dtype):
    assert dtype_of(lambda x: 2 * x + True, dtype) == dtype
    assert dtype_of(lambda x: x * x.shape[0], dtype) == dtype
    assert dtype_of(lambda x: x * 0.5, dtype) == ("float32" if dtype in INTEGERS else dtype)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x / x, "float32"),
        (ox.exp, "float32"),
        (ox.mean, "float32"),
        (lambda x: ox.zeros(2), "float32"),
        (lambda x: ox.linspace(0, 1, 3), "float32"),
        (lambda x: [0.5] * x, "float64"),
        (lambda x: x * np.float64(2), "float64"),
        (lambda x: x.sum(), "int64"),
    ],
)
def test_the_default_float_is_float32_and_arrays_keep_their_type(function, expected):
    assert dtype_of(function, "int32") == expected


def test_a_python_float_is_rounded_once_to_the_type_beside_it(like_numpy):
    like_numpy(
        lambda xp, *xs: [y for x in xs for y in (x * 0.1, x % 0.3, 7.7 // x)],
        *(np.array([1, 3, 1000], dtype) for dtype in TYPES[-3:]),
    )


def test_integers_compare_by_value_where_no_type_holds_both(like_numpy):
    def compare(xp, signed, unsigned, small):
        pairs = [(signed, unsigned), (unsigned, signed), (small, unsigned)]
        pairs += itertools.product([signed, unsigned, small], [-1, 300, 2**63, 2**70, -(2**70)])
        return [comparison(a, b) for a, b in pairs for comparison in COMPARISONS]

    signed, unsigned = np.array([-1, 2**62 + 1, 2**63 - 1]), np.array([2**64 - 1, 2**62, 2**63], np.uint64)
    like_numpy(compare, signed, unsigned, np.array([-1, 44, 127], np.int8))


def test_a_python_integer_that_does_not_fit_is_refused():
    with pytest.raises(ox.errors.TypeRule, match="300 does not fit in int8"):
        dtype_of(lambda x: x + 300, "int8")


def test_a_list_of_values_is_an_array(like_numpy):
    like_numpy(
        lambda xp, x: [xp.asarray([x, -x]), x + xp.asarray([x[1], x[0]]), xp.sum([[x[0]], [x[1]]])],
        np.array([1, 2], np.float32),
    )
