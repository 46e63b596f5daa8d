import numpy as np
import pytest

import oxfuse as ox


@pytest.mark.parametrize("mask_shape", [None, (5, 1, 70), (1, "n", 70), (5, "n", 70), "causal"])
def test_heads_that_share_keys_have_the_reference_bits_for_any_number_of_queries(mask_shape):
    def attention(q, k, v, *mask):
        return ox.nn.attention(q, k, v, *mask, causal=mask_shape == "causal") * q

    shapes = [(2, 5, "n", 16), (2, 1, 70, 16), (2, 1, 70, 16)]
    shapes += [mask_shape] if isinstance(mask_shape, tuple) else []
    graph = ox.trace(attention, *(ox.Spec(shape, name=f"x{i}") for i, shape in enumerate(shapes)))
    fast, plain, rng = ox.compile(graph), ox.compile(graph, "reference"), np.random.default_rng(0)
    for n in 0, 1, 2, 4, 5, 6, 30:
        feeds = [rng.standard_normal([n if d == "n" else d for d in shape], np.float32) for shape in shapes]
        assert ox.digest(fast.run(feeds)[0]) == ox.digest(plain.run(feeds)[0])
