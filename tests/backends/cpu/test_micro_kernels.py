"""The micro-kernels for subnormals on the left, and for one vector of columns."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import nn, ops


def traced(function, *arrays):
    return ox.trace(function, *(ox.Spec(x.shape, x.dtype) for x in arrays)), arrays


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("depth", [5, 49, 600])
def test_subnormal_terms_count(on_each_isa, dtype, depth, rng):
    """The first panel meets them, and the later ones take the other kernel."""
    a, b = (rng.standard_normal(shape).astype(dtype) for shape in [(31, depth), (depth, 200)])
    tiny = (rng.integers(-99, 99, a.shape) * np.finfo(dtype).smallest_subnormal).astype(dtype)
    a = np.where(rng.random(a.shape) < 0.4, tiny, a)
    a[7], a[20, :-1] = tiny[7], tiny[20, :-1]
    special = b.copy()
    special[1, 70], special[2, 140], special[:, 199] = np.inf, np.nan, 0
    special[3, 130] = np.finfo(dtype).max
    on_each_isa(*traced(lambda a, b, c: [nn.relu(a @ b + 1), a @ c], a, b, special))


def test_a_subnormal_term_breaks_a_tie(on_each_isa):
    a, b = np.full((12, 2), 1 + 2.0**-12, np.float32), np.full((2, 192), 1 + 2.0**-12, np.float32)
    a[:, 0], b[0, ::2] = 1e-44, -1
    (y,) = on_each_isa(*traced(ops.matmul, a, b)).run([a, b])
    assert (y[:, ::2] == 1 + 2.0**-11).all() and (y[:, 1::2] == 1 + 2.0**-11 + 2.0**-23).all()


def test_attention_under_a_mask_that_leaves_subnormal_weights(on_each_isa, rng):
    q, k, v = rng.standard_normal((3, 2, 49, 32), np.float32)
    late = np.arange(49) % 7 >= 4
    mask = np.where(late[:, None] == late, 0, -100).astype(np.float32)
    on_each_isa(*traced(lambda q, k, v, mask: nn.softmax(q @ k.mT / 8 + mask) @ v, q, k, v, mask))


@pytest.mark.parametrize(("dtype", "cols"), [("f4", 5), ("f4", 8), ("f4", 16), ("f8", 8)])
@pytest.mark.parametrize(("rows", "depth"), [(12, 3), (23, 8), (29, 27), (43, 1030)])
def test_one_vector_of_columns(on_each_isa, dtype, cols, rows, depth, rng):
    a, b, c = (rng.standard_normal(s).astype(dtype) for s in [(rows, depth), (depth, cols), (rows, cols)])
    on_each_isa(*traced(lambda a, b, c: [nn.relu(a @ b + c), a @ -b], a, b, c))
