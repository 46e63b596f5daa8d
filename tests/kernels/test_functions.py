"""Every instruction set rounds the float32 functions correctly (rule 6)."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from oxfuse._kernels.functions import evaluate
from oxfuse._kernels.processor import instruction_sets
from oxfuse.numerics import functions as reference

# Bit patterns of inputs whose results lie very near the midpoint of two floats.
HARD = json.loads(Path(__file__).with_name("hard_inputs.json").read_text())
EDGES = [0, 2.0**-126, 2.0**-24, 2**0.5 - 1, 0.5**0.5, 1, 2**0.5, np.pi / 2, 2**0.5 + 1, np.pi, 3.9192059, 4]
EDGES += [9.010913, 10, 17.32868, 20, 87.33655, 88.72284, 89.41599, 90, 103.97208, 104, 2.0**25, np.inf]

each_isa = pytest.mark.parametrize("isa", instruction_sets())
each_function = pytest.mark.parametrize("name", reference.FUNCTIONS)


def floats(patterns):
    return np.asarray(patterns).astype(np.uint32).view(np.float32)


def pattern(x):
    return int(np.float32(x).view(np.uint32))


def bits(x):
    return np.where(np.isnan(x), np.float32("nan"), x).view(np.uint32)


@cache
def cases(name):
    random = np.random.default_rng(6)
    edges = np.add.outer([pattern(sign * float(x)) for x in EDGES for sign in (1, -1)], np.arange(-64, 65))
    anywhere = random.integers(0, 2**32, 100_000)
    x = np.concatenate([floats(HARD[name]), floats(edges.ravel()), floats(anywhere)])
    x = np.concatenate([x, random.normal(0, 2, 100_000).astype(np.float32)])
    return x, reference.evaluate(name, x)


def assert_gives(isa, name, x, expected):
    actual = np.empty_like(x)
    evaluate(isa, name, x, actual)
    np.testing.assert_array_equal(bits(actual), bits(expected))


@each_isa
@each_function
def test_results_are_correctly_rounded(isa, name):
    assert_gives(isa, name, *cases(name))


@each_isa
@pytest.mark.parametrize(("name", "first", "last"), [("exp", -87.0, -104.0), ("erf", 0.0, 2.0**-126)])
def test_every_subnormal_result_is_correctly_rounded(isa, name, first, last):
    x = floats(np.arange(pattern(first), pattern(last) + 1, dtype=np.uint32))
    assert_gives(isa, name, x, reference.evaluate(name, x))


@each_isa
@each_function
def test_any_count_works_in_place_and_leaves_its_neighbours(isa, name):
    x, expected = (array[:100] for array in cases(name))
    for count in range(71):
        part = slice(count % 7, count % 7 + count)
        actual, wanted = x.copy(), x.copy()
        wanted[part] = expected[part]
        evaluate(isa, name, actual[part], actual[part])
        assert bits(actual).tolist() == bits(wanted).tolist()


@pytest.mark.parametrize(
    ("isa", "name", "size", "message"),
    [
        ("mmx", "exp", 2, "'mmx' is not"),
        ("portable", "gamma", 2, "'gamma' is not"),
        ("portable", "exp", 3, "has 3"),
    ],
)
def test_bad_arguments_are_named(isa, name, size, message):
    with pytest.raises(ValueError, match=message):
        evaluate(isa, name, np.zeros(2, np.float32), np.zeros(size, np.float32))
