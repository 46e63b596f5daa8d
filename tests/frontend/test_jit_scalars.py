"""Python's numbers mean in a jitted function what they mean in the plain one."""

import dataclasses
import math
import numbers
from fractions import Fraction

import numpy as np
import pytest

import oxfuse as ox

X = np.float32([1, 2, 3])
X64, BYTES = X.astype(np.float64), np.uint8([0, 100, 255])


@pytest.mark.parametrize(
    ("function", "x", "values"),
    [
        (lambda x, n: x * 10**-n, X, [2, -2, 0, 3]),
        (lambda x, n: x * 2**n, X, [3, 62, 63, 64, 100, -1]),
        (lambda x, n: x * (n * n), X64, [3, 2**40]),
        (lambda x, n: x * (1 << n), X64, [3, 63, 64]),
        (lambda x, n: x * (-5 >> n), X64, [1, 64, 200]),
        (lambda x, n: x * -n, X64, [1, -(2**63)]),
        (lambda x, n: x * (n // -1) + n % 7, X64, [-3, -(2**63)]),
        (lambda x, n: x * (n / 3), X64, [1, 2**53 + 1]),
        (lambda x, n: x * (n > 2.0**53), X64, [1, 2**53 + 1]),
        (lambda x, n: x * (n + 1), X64, [1, 2**63 - 1]),
        (lambda x, n: ox.clip(x, 0, n), BYTES, [200, 300]),
        (lambda x, n: ox.clip(x, n - 1, 200), BYTES, [5, 0, -300]),
        (lambda x, n: x < n, BYTES, [5, 300, -1]),
        (lambda x, n: x * (2 if isinstance(n, int) else 3), X, [1, 1.0, True]),
        (lambda x, n: x * (2 if isinstance(n, numbers.Real) and np.isscalar(n) else 3), X, [1, 1.0]),
        (lambda x, n: ox.grad(lambda x: (x * 10**-n).sum())(x), X, [2, -1]),
    ],
)
def test_it_gives_what_the_plain_function_gives(function, x, values):
    fast = ox.jit(function, backend="reference")
    for value in values:
        np.testing.assert_array_equal(fast(x, value), np.asarray(function(x, value)), strict=True)


@pytest.mark.parametrize(
    ("function", "good", "bad", "error"),
    [
        (lambda x, n: x + n, 1, 300, ox.errors.TypeRule),
        (lambda x, n: x + n * 100, 1, -1, ox.errors.TypeRule),
        (lambda x, n: ox.full_like(x, n), 1, 256, ox.errors.TypeRule),
        (lambda x, n: x * (1 / n), 1, 0, ZeroDivisionError),
        (lambda x, n: x * (5 % n), 1, 0, ZeroDivisionError),
        (lambda x, n: x * (1 << n), 1, -1, ValueError),
        (lambda x, h: x * 10.0**h, 1.0, 400.0, OverflowError),
    ],
)
def test_what_the_plain_function_refuses_is_refused(function, good, bad, error):
    fast = ox.jit(function, backend="reference")
    np.testing.assert_array_equal(fast(BYTES, good), function(ox.tensor(BYTES), good))
    with pytest.raises(error):
        fast(BYTES, bad)


def test_the_root_of_a_negative_argument_is_complex_as_in_python():
    def function(x, h):
        return x * h**0.5

    fast = ox.jit(function, backend="reference")
    for h in (1.0, -1.0):
        assert ox.digest(fast(BYTES, h)) == ox.digest(function(ox.tensor(BYTES), h))


@pytest.mark.parametrize("function", [lambda n: n in {1, 2}, lambda n: {1: 5}.get(n, 0), round, math.sqrt])
def test_reading_a_number_in_python_is_refused(function):
    with pytest.raises(ox.errors.TypeRule, match="static="):
        ox.jit(lambda x, n: x * function(n))(X, 1)


def test_only_a_value_that_needs_it_is_compiled_in():
    fast = ox.jit(lambda x, n: x * 2**n)
    assert [fast(X, n)[0] for n in (1, 64, 2, 64, 3)] == [2, 2.0**64, 4, 2.0**64, 8]
    assert fast.cache_info().misses == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x, h: x * np.exp(-h),
        lambda x, h: x * (1 - np.exp(-1 / h)) / np.sqrt(h),
        lambda x, h: x * (h * np.exp(-h) + np.exp(-h) * h) * np.sqrt(np.maximum(h, 1)),
        lambda x, h: x + np.sin(np.log(h) * 2),
        lambda x, h: x * np.maximum(h, 0.1) * np.clip(h, 0.1, 0.7),
        lambda x, h: x * np.where(np.exp(-h) > 0, h, 0.1),
        lambda x, h: x * np.exp(-h * np.arange(3))[::-1],
        lambda x, h: x * np.exp(-np.arange(1, 4) * h).sum().reshape(1),
        lambda x, h: ox.grad(lambda x: (x * np.exp(-h)).sum())(x),
    ],
)
def test_numpys_work_on_numbers_has_float64_precision_beside_float64(function):
    fast = ox.jit(function, backend="reference")
    for h in (120.0, 0.3, 7):
        np.testing.assert_allclose(fast(X64, h), function(X64, h), rtol=1e-13, strict=True)
    assert fast.cache_info().misses == 2


def test_work_on_numbers_may_have_a_size_that_depends_on_them():
    def total(h):
        ramp = h * np.arange(4)
        return ramp[ramp > 1].sum()

    assert [ox.jit(total)(h) for h in (0.5, 2.0)] == [1.5, 12]


def test_beside_float32_it_is_float32_arithmetic_unless_that_loses_the_value():
    fast = ox.jit(lambda x, h: x * np.log(h))
    for h in (0.3, 1.7, 123.456):
        np.testing.assert_array_equal(fast(X, h), X * ox.log(h).numpy(), strict=True)
    for h in (1e-50, 1e50, 1 + 1e-9):
        np.testing.assert_array_equal(fast(X, h), X * np.float32(math.log(h)), strict=True)


@dataclasses.dataclass(frozen=True)
class Config:
    value: object


@dataclasses.dataclass(frozen=True, slots=True)
class Uncompared:
    value: object = dataclasses.field(compare=False)


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (Config, lambda c: c.value),
        (Uncompared, lambda c: c.value),
        (lambda v: Config((1, Config(v))), lambda c: c.value[1].value),
        (lambda v: frozenset([v]), min),
        (lambda v: {v: None}, min),
    ],
)
def test_equal_objects_that_act_differently_compile_apart(wrap, unwrap):
    fill = ox.jit(lambda c: ox.full((), unwrap(c)), backend="reference")
    values = [1, 1.0, True, 0.0, -0.0, np.float64(1), np.int8(1)]
    for value in values * 2:
        expected = ox.full((), value).numpy()
        assert repr(fill(wrap(value))) == repr(expected)
    assert fill.cache_info().misses == len(values)


def test_an_equal_object_made_anew_compiles_nothing():
    scale = ox.jit(lambda x, c: x * float(c.value))
    assert [scale(X, Config(Fraction(1, 2)))[1] for _ in range(2)] == [1, 1]
    assert scale.cache_info().misses == 1
