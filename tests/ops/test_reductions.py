import itertools

import numpy as np
import pytest

import oxfuse as ox

AXES = [None, 0, -1, (0, 2), ()]


def whole_numbers(rng, shape, dtype):
    """Small enough that no order of adding them rounds."""
    return rng.integers(-2, 3, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "float16", "float32", "float64"])
def test_reductions_match_numpy(like_numpy, rng, dtype):
    def reduce(xp, x):
        names = ["sum", "prod", "max", "min", "any", "all", "count_nonzero"]
        cases = [*itertools.product(names, AXES), *itertools.product(["argmax", "argmin"], AXES[:3])]
        return [getattr(xp, name)(x, axis, keepdims=axis == -1) for name, axis in cases]

    like_numpy(reduce, whole_numbers(rng, (2, 3, 4), dtype))


def test_running_totals_and_differences_match_numpy(like_numpy, rng):
    def run(xp, x):
        return [
            *(x.cumsum(), x.cumprod(1), xp.cumulative_sum(x, axis=0, include_initial=True)),
            *(xp.diff(x), xp.diff(x, 2, 0), xp.diff(x, 0), xp.diff(x, 9), xp.diff(x > 0)),
            xp.diff(x, prepend=7, append=x[:, :2]),
        ]

    like_numpy(run, whole_numbers(rng, (3, 4), "int32"), symbolic=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_mean_and_spread_are_close_to_numpys(like_numpy, rng, dtype):
    def describe(xp, x):
        spreads = [f(x, axis, correction=c) for f in (xp.var, xp.std) for axis in AXES[:4] for c in (0, 1)]
        return [
            *spreads,
            x.mean(),
            x.mean(dtype="float64"),
            x.mean(1, keepdims=True),
            x.std(ddof=1, keepdims=True),
        ]

    like_numpy(describe, rng.uniform(1, 9, (3, 4, 5)).astype(dtype), symbolic=True, ulps=8)


@pytest.mark.parametrize("dtype", ["bool", "int32", "float16", "float32"])
def test_products_match_numpy(like_numpy, rng, dtype):
    def multiply(xp, a, b):
        return [
            *(a @ b, a[0, 0] @ b, a @ b[:, 0], a[0, 0] @ b[:, 0], xp.outer(a[0], b)),
            *(xp.vecdot(a, a[0]), xp.vecdot(a, a, axis=-2)),
            *(xp.tensordot(a, b, axes) for axes in (0, 1, (2, 0), ([2, 0], [0, 1]))),
            xp.tensordot(a, xp.moveaxis(a, 0, -1)),
        ]

    like_numpy(multiply, whole_numbers(rng, (2, 3, 4), dtype), whole_numbers(rng, (4, 2), dtype))


def test_a_dot_product_has_the_bits_of_the_matrix_product(target, rng):
    graph = ox.trace(lambda a, b: (a @ b, ox.vecdot(a, b), ox.tensordot(a, b, 1)), *[ox.Spec([300])] * 2)
    results = target.compile(graph).run(list(rng.normal(size=(2, 300)).astype(np.float32)))
    assert len({ox.digest(result) for result in results}) == 1
