"""Sorts, searches, masks and scatters, against NumPy."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.errors import IndexOutOfRange, ShapeRule

pytestmark = pytest.mark.parametrize("symbolic", [False, True])


@pytest.mark.parametrize("dtype", ["float16", "float32", "int64", "uint8", "bool"])
def test_sorts_and_sets_follow_numpy(like_numpy, rng, dtype, symbolic):
    def function(xp, x):
        order = xp.argsort(x, axis=0, stable=True)
        found = xp.searchsorted(xp.sort(x[0]), x, side="right")
        return [order, xp.take_along_axis(x, order[:, :1], axis=0), found, *xp.nonzero(x), *xp.unique_all(x)]

    like_numpy(function, rng.integers(0, 4, (5, 7)).astype(dtype), symbolic=symbolic)


def test_masks_and_traced_counts_decide_sizes(like_numpy, rng, symbolic):
    def function(xp, x, counts):
        masked = x[x > 0], x[x > 9], x[:, counts > 0], x[..., x[0] > 0], x[1, None, counts > 1]
        return [*masked, xp.repeat(x, counts, axis=1), xp.repeat(x, counts[0])]

    like_numpy(function, rng.standard_normal((2, 4, 3)), np.array([2, 0, 3, 1]), symbolic=symbolic)


@pytest.mark.parametrize("combine", ["add", "multiply", "maximum", "minimum"])
def test_updates_to_one_place_combine_in_order(like_numpy, rng, combine, symbolic):
    def function(xp, x, indices, updates):
        if xp is ox:
            along = ox.scatter_along_axis(x, indices[None], updates, combine=combine)
            return [ox.scatter(x, indices, updates, 1, combine=combine), along]
        result = x.copy()
        getattr(np, combine).at(result, (slice(None), indices), updates)
        return [result, result]

    x, updates = (rng.standard_normal((2, size), np.float32) for size in (3, 20))
    like_numpy(function, x, rng.integers(-3, 3, 20), updates, symbolic=symbolic)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: ox.take_along_axis(x, [[3], [0]]), IndexOutOfRange),
        (lambda x: ox.scatter(x, [2], 1.0), IndexOutOfRange),
        (lambda x: x[x[0] > 0], ShapeRule),
        (lambda x: ox.repeat(x[0], x[0].astype(int) * [2, -1, 2]), ShapeRule),
    ],
)
def test_positions_that_do_not_fit_are_refused(function, error, symbolic):
    spec = ox.Spec(["a", "b"] if symbolic else [2, 3])
    with pytest.raises(error):
        ox.compile(ox.trace(function, spec)).run([np.ones((2, 3), np.float32)])


def test_the_searches_are_methods_too(like_numpy, symbolic):
    like_numpy(
        lambda xp, x: [x.argsort(), *x.nonzero(), x[1:].searchsorted(x)],
        np.array([4, 0, 2, 7]),
        symbolic=symbolic,
    )
