import numpy as np
import pytest

import oxfuse as ox


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("depth", "cols"), [(0, 64), (1, 64), (7, 192), (600, 64)])
@pytest.mark.parametrize("view", [lambda b: b[:, 1:], lambda b: b.T[1:].T[::-1], lambda b: b[:, :0:-1]])
def test_a_fed_matrix_that_is_packed_once_gives_the_bits_of_few_rows(dtype, depth, cols, view, rng):
    def product(a, b):
        return a @ view(b.T) + 1

    a, b = (rng.standard_normal(shape).astype(dtype) for shape in [(2, 130, depth), (cols + 1, depth)])
    many, few = (
        ox.compile(ox.trace(product, ox.Spec(x.shape, dtype), ox.Spec(b.shape, dtype))) for x in (a, a[:1])
    )
    assert "copy" not in str(few.plan) and ("copy" in str(many.plan) or depth == 0)
    assert ox.digest(many.run([a, b])[0]) == ox.digest(np.concatenate([few.run([x[None], b])[0] for x in a]))
