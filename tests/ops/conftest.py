"""Runs one function of an array namespace with NumPy and with oxfuse."""

import numpy as np
import pytest

import oxfuse as ox


@pytest.fixture
def like_numpy(target):
    """`function(xp, *arrays)` returns a list of results, whose types, shapes and values must agree.

    With `symbolic` every size is a symbol of its own. `ulps` allows for a different order of rounding.
    """

    def check(function, *arrays, symbolic=False, ulps=0):
        specs = [
            ox.Spec([f"n{i}_{axis}" for axis in range(x.ndim)] if symbolic else x.shape, x.dtype)
            for i, x in enumerate(arrays)
        ]
        found = target.compile(ox.trace(lambda *values: function(ox, *values), *specs)).run(arrays)
        with np.errstate(all="ignore"):
            expected = [np.asarray(result) for result in function(np, *arrays)]
        assert len(found) == len(expected)
        for i, (ours, theirs) in enumerate(zip(found, expected)):
            where = f"result {i} of {[(x.dtype.name, x.shape) for x in arrays]}"
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
            if ulps and ours.dtype.kind == "f":
                limits = np.finfo(ours.dtype)
                np.testing.assert_allclose(
                    ours, theirs, ulps * float(limits.eps), float(limits.smallest_subnormal), err_msg=where
                )
            else:
                np.testing.assert_array_equal(ours, theirs, where)

    return check
