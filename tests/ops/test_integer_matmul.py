import numpy as np
import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse.ops.integer_matmul import integer_matmul


@pytest.mark.parametrize("seed", range(32))
def test_bytes_multiply_exactly_whatever_their_signs_and_zero_points(target, seed):
    rng = np.random.default_rng(seed)
    m, k, n = (rng.choice(sizes) for sizes in ([1, 2, 5, 13], [0, 3, 8, 2101], [1, 16, 41, 130]))

    def extremes(dtype, *shape):
        info = np.iinfo(dtype)
        return rng.choice([info.min, info.max, info.max, 1, 77], shape).astype(dtype)

    a, b = extremes(["uint8", "int8"][seed % 2], 2, m, k), extremes(["uint8", "int8"][seed // 2 % 2], k, n)
    b = b // 2 + 1 if seed & 4 else b
    a_zero, b_zero = extremes(a.dtype, *[(), (m, 1)][seed % 3 == 0]), extremes(b.dtype, n) * (seed % 5 > 0)

    def product(a, fed, a_zero):
        return integer_matmul(a, ops.asarray(b) if seed < 20 else fed, a_zero, ops.asarray(b_zero))

    graph = ox.trace(product, *(ox.Spec(x.shape, x.dtype) for x in (a, b, a_zero)))
    expected = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
    np.testing.assert_array_equal(target.compile(graph).run([a, b, a_zero])[0], expected, strict=True)
