import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest

from oxfuse.numerics import functions
from oxfuse.numerics.functions import FUNCTIONS, evaluate

INF, NAN, HALF_PI = math.inf, math.nan, math.pi / 2

# The bits of inputs whose results lie very near a tie. For the first of log, sin, acos, atan and sinh,
# rounding the nearest float64 gives the wrong float32.
NEAR_TIES = {
    "exp": [0x4003E87F, 0x4016BD40],
    "expm1": [0x38F2730F, 0xB967019E],
    "log": [0x3C413D3A, 0x41178FEB, 0x70809864],
    "log1p": [0x38186C1D, 0x3B828834],
    "log2": [0x00974467, 0x19B0BE83],
    "sin": [0x46199998, 0x4F998FED],
    "cos": [0x3E974FE0, 0x4010A4BF],
    "tan": [0x3E9CD1C7, 0x51F2C904],
    "asin": [0x3D3206DE, 0x3EC0BFE5],
    "acos": [0x39826222, 0x3DB4E5B4],
    "atan": [0x3D8D6B23, 0x4521B5F7, 0x46A22A10],
    "sinh": [0x3A1285FF, 0x401DB438],
    "cosh": [0x3E6DB65C, 0x3F27CE82],
    "tanh": [0x408D5D7F],
    "asinh": [0x69D87687, 0x70C5178D],
    "acosh": [0x607DA0AF],
    "atanh": [0xBF26CC8B],
    "erf": [0x3FB5E26B, 0x402CF4AC],
}

# C's Annex F at +0, -0, +inf and -inf, then at poles, exact points and points outside the domain.
SPECIAL = {
    "exp": ([1, 1, INF, 0], {1e30: INF, -1e30: 0}),
    "expm1": ([0, -0.0, INF, -1], {1e30: INF, -1e30: -1}),
    "log": ([-INF, -INF, INF, NAN], {1: 0, -1: NAN}),
    "log1p": ([0, -0.0, INF, NAN], {-1: -INF, -2: NAN}),
    "log2": ([-INF, -INF, INF, NAN], {-1: NAN, **{2.0**n: n for n in range(-149, 128)}}),
    "sin": ([0, -0.0, NAN, NAN], {}),
    "cos": ([1, 1, NAN, NAN], {}),
    "tan": ([0, -0.0, NAN, NAN], {}),
    "asin": ([0, -0.0, NAN, NAN], {-1: -HALF_PI, 2: NAN}),
    "acos": ([HALF_PI, HALF_PI, NAN, NAN], {1: 0, -1: math.pi, 2: NAN}),
    "atan": ([0, -0.0, HALF_PI, -HALF_PI], {}),
    "sinh": ([0, -0.0, INF, -INF], {-1e30: -INF}),
    "cosh": ([1, 1, INF, INF], {-1e30: INF}),
    "tanh": ([0, -0.0, 1, -1], {-1e30: -1}),
    "asinh": ([0, -0.0, INF, -INF], {}),
    "acosh": ([NAN, NAN, INF, NAN], {1: 0, 0.5: NAN}),
    "atanh": ([0, -0.0, NAN, NAN], {1: INF, -1: -INF, 2: NAN}),
    "erf": ([0, -0.0, 1, -1], {-1e30: -1}),
}


def correctly_rounded(exact, name, x):
    if name in ("exp", "expm1", "sinh", "cosh"):
        x = min(max(x, -200), 200)  # The same float32 results, from rationals of a sane size.
    with mpmath.workprec(150):
        value = mpmath.log(x) / mpmath.log(2) if name == "log2" else getattr(mpmath, name)(mpmath.mpf(x))
        if value.imag:
            return NAN
        return exact.round(Fraction(int(mpmath.ldexp(value, 400)), 2**400), np.float32)


def near_ties(name):
    return np.array(NEAR_TIES[name], np.uint32).view(np.float32)


def test_the_functions_are_those_of_rule_6():
    assert tuple(SPECIAL) == FUNCTIONS


@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_are_correctly_rounded(exact, rng, name):
    anywhere = 2.0 ** rng.uniform(-149, 128, 150) * rng.choice([-1, 1], 150)
    # Where exp and sinh overflow, exp turns subnormal and then zero, and erf and tanh reach 1.
    edges = np.array([88.72284, 89.41599, -87.33655, -103.97208, 3.9192059, 9.010913], np.float32)
    beside = (edges.view(np.int32) + np.arange(-3, 4, dtype=np.int32)[:, np.newaxis]).view(np.float32)
    parts = [anywhere, rng.normal(0, 2, 150), beside.ravel(), near_ties(name), [2.0**-149]]
    x = np.concatenate(parts).astype(np.float32)
    exact.check(evaluate(name, x), [correctly_rounded(exact, name, v) for v in x.tolist()], np.float32)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values(exact, name):
    limits, points = SPECIAL[name]
    x = np.array([NAN, 0, -0.0, INF, -INF, *points], np.float32)
    exact.check(evaluate(name, x), [NAN, *limits, *points.values()], np.float32)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("error", [-(2.0**-45), 2.0**-45])
def test_a_worse_math_library_gives_the_same_bits(exact, monkeypatch, name, error):
    x = near_ties(name)
    expected, estimate = evaluate(name, x), functions._ESTIMATES[name]
    monkeypatch.setitem(functions._ESTIMATES, name, lambda x: estimate(x) * (1 + error))
    exact.check(evaluate(name, x), expected, np.float32)


def test_the_estimate_of_erf_is_well_inside_the_error_bound():
    x = np.arange(1, 4096) / 1024 - 2.0**-30  # Includes the far edge of every expansion.
    assert np.abs(functions._estimate_erf(x) / [math.erf(v) for v in x] - 1).max() < 2.0**-48


def test_hard_inputs_keep_their_places_in_a_large_array(exact):
    x = np.append(near_ties("log"), np.float32([2, 3]))
    exact.check(
        evaluate("log", np.tile(x, (4000, 1)).T), np.tile(evaluate("log", x), (4000, 1)).T, np.float32
    )


def test_the_callers_mpmath_precision_is_neither_used_nor_changed(exact):
    x = near_ties("log")
    with mpmath.workprec(10):
        result = evaluate("log", x)
        assert mpmath.mp.prec == 10
    exact.check(result, [correctly_rounded(exact, "log", v) for v in x.tolist()], np.float32)


def test_other_names_and_types_are_refused():
    with pytest.raises(ValueError, match="'gamma'"):
        evaluate("gamma", np.ones(1, np.float32))
    with pytest.raises(TypeError, match="float64"):
        evaluate("exp", np.ones(1))
