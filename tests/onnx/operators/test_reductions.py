"""Means and norms where a plain sum would go wrong."""

import math

import numpy as np
import pytest

import oxfuse as ox

INTEGERS = ["int8", "uint8", "int32", "uint32", "int64", "uint64"]


def hard_rows(dtype, length):
    """Random numbers of every magnitude, the type's ends, and norms at and just below whole numbers."""
    info, rng = np.iinfo(dtype), np.random.default_rng(length)
    rows = [rng.integers(info.min, info.max, (8, length), dtype) >> shift for shift in range(info.bits)]
    ends = [[end, second, *[0] * length][:length] for end in (info.min, info.max) for second in (0, 1, end)]
    ends += [[end] * length for end in (info.min, info.max)]
    k = info.max // 5
    ends += [[3 * k, 4 * k - less, *[0] * length][:length] for less in (0, 1)]
    return np.concatenate([*rows, np.array(ends, dtype)])


@pytest.mark.parametrize("length", [1, 2, 7, 300])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_the_mean_and_the_norm_of_integers_are_exact(run, dtype, length):
    x = hard_rows(dtype, length)
    (mean,), (norm,) = (run(op, x, [1], keepdims=0) for op in ("ReduceMean", "ReduceL2"))
    assert mean.dtype == norm.dtype == dtype
    assert mean.tolist() == [
        abs(total) // length * (-1 if total < 0 else 1) for total in map(sum, x.tolist())
    ]
    roots = [math.isqrt(sum(number**2 for number in row)) for row in x.tolist()]
    assert norm.tolist() == [min(root, np.iinfo(dtype).max) for root in roots]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_mean_of_nothing_is_zero(layer, dtype, dynamic):
    (y,) = layer("ReduceMean", np.zeros((1, 2, 0), dtype), axes=[2], opset=13, dynamic=dynamic).run()
    assert ox.digest(y) == ox.digest(np.zeros((1, 2, 1), dtype))
