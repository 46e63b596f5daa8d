import re
from functools import partial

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


QKV = "float[1, 2, n, 8] q, float[1, 2, n, 8] k, float[1, 2, n, 8] v"
PACKED = "float[1, n, 16] q, float[1, n, 16] k, float[1, n, 16] v"
GROUPED = f"{PACKED}, int32[1] last, int32 total"
CAUSAL = {
    "padding": (f"{QKV}, bool[1, 1, 1, n] m", "Attention<is_causal=1>(q, k, v, m)"),
    "a bias": (f"{QKV}, float[n, n] m", "Attention<is_causal=1, left_window_size=9>(q, k, v, m)"),
    "a cap": (QKV, "Attention<is_causal=1, softcap=3.0>(q, k, v)"),
    "multi-head": (
        f"{PACKED}, int32[1, n] m",
        'com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, "", m)',
    ),
    "a sink": (
        GROUPED,
        "com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2, smooth_softmax=1>"
        '(q, k, v, "", "", last, total)',
    ),
}


def stores_a_square(model):
    """Whether any step's result has two axes whose sizes are symbols."""
    shapes = re.findall(r"\[(.*?)\]", str(model.plan))
    assert shapes
    return any(sum(not size.isdigit() for size in shape.split(", ") if size) > 1 for shape in shapes)


@pytest.mark.parametrize("name", CAUSAL)
def test_a_causal_operator_stores_no_mask(parse, name):
    inputs, call = CAUSAL[name]
    assert not stores_a_square(ox.compile(parse(f"({inputs}) => (y) {{ y = {call} }}", 25)))


@pytest.mark.parametrize("dtype", ["bool", "float32"])
def test_a_mask_beside_the_causal_one_has_the_bits_of_both_and_stores_neither(dtype):
    def both(q, k, v, mask):
        allowed = ox.arange(k.shape[1]) <= ox.arange(q.shape[1])[:, None] + (k.shape[1] - q.shape[1])
        own = ox.where(mask, 0.0, -np.inf) if dtype == "bool" else mask
        return ox.nn.attention(q, k, v, own + ox.where(allowed, 0.0, -np.inf))

    specs = [ox.Spec((2, size, 8)) for size in "nmm"] + [ox.Spec(("m",), dtype)]
    fused, plain = (ox.compile(ox.trace(f, *specs)) for f in (partial(ox.nn.attention, causal=True), both))
    assert stores_a_square(plain)
    assert not stores_a_square(fused)
    rng = np.random.default_rng(0)
    for n, m in (1, 9), (40, 40), (30, 75), (9, 4):
        feeds = [rng.standard_normal((2, size, 8), np.float32) for size in (n, m, m)]
        mask = rng.standard_normal(m, np.float32)
        feeds.append(mask > -1 if dtype == "bool" else mask)
        assert ox.digest(fused.run(feeds)[0]) == ox.digest(plain.run(feeds)[0])
