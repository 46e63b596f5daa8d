"""The bits of the composites that these operators define. Users store them, so they never change."""

import numpy as np
import pytest

import oxfuse as ox

ROWS, IDS = (2, 5, 16), np.int32([[0, 1, 1, 0, 1]])
CODES = np.int8([[[1, -2, 3, 2]]])
LAYER = {"direction": "reverse", "clip": 2.0}
# An input is a shape to draw, or is given as it is.
COMPOSITES = {
    "Attention": ([ROWS, ROWS, ROWS, (5, 5)], {"q_num_heads": 2, "kv_num_heads": 2, "softcap": 3.0}),
    "RotaryEmbedding": ([ROWS, (2, 5, 4), (2, 5, 4)], {"num_heads": 2}),
    "RNN": ([ROWS, (1, 3, 16), (1, 3, 3), (1, 6)], LAYER),
    "GRU": ([ROWS, (1, 9, 16), (1, 9, 3), (1, 18)], LAYER),
    "LSTM": ([ROWS, (1, 12, 16), (1, 12, 3), (1, 24), None, None, None, (1, 9)], LAYER),
    "LinearAttention": ([ROWS, ROWS, ROWS, None, ROWS, (2, 5, 2)], {"q_num_heads": 2, "kv_num_heads": 2}),
    "CausalConvWithState": ([ROWS, (5, 1, 4), (5,)], {"activation": "silu"}),
    "com.microsoft.GroupQueryAttention": (
        [
            ROWS,
            *[None] * 4,
            np.int32([4, 4]),
            np.int32(5),
            (5, 2),
            (5, 2),
            None,
            None,
            (2,),
            None,
            None,
            (4,),
            (4,),
        ],
        {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1},
    ),
    "com.microsoft.Attention": (
        [ROWS, (16, 12), (12,), np.int32([5, 3]), None, (1, 2, 5, 5)],
        {"num_heads": 2},
    ),
    "com.microsoft.QAttention": (
        [np.uint8([[[3, 9], [7, 1]]]), np.int8([[1, -2, 3], [4, 5, -6]]), (3,), (), (3,)],
        {"num_heads": 1},
    ),
    "com.microsoft.DynamicQuantizeLSTM": (
        [(3, 2, 1), CODES, CODES, (1, 8), *[None] * 4, (1, 4), np.int8([0]), (1,), np.int8([1])],
        {},
    ),
    "com.microsoft.BiasGelu": ([ROWS, (16,)], {}),
    "com.microsoft.FastGelu": ([ROWS, (16,)], {}),
    "com.microsoft.QuickGelu": ([ROWS], {}),
    "com.microsoft.SkipLayerNormalization": ([ROWS, ROWS, (16,), (16,), (16,)], {}),
    "com.microsoft.SkipSimplifiedLayerNormalization": ([ROWS, ROWS, (16,), (16,)], {}),
    "com.microsoft.EmbedLayerNormalization": ([IDS, IDS, (2, 8), (5, 8), (2, 8), (8,), (8,)], {}),
    "com.microsoft.FusedMatMul": ([ROWS, (16, 3)], {"alpha": 0.3}),
}
DIGESTS = {
    "Attention": "62db05b431e8cdf0",
    "RotaryEmbedding": "6eada0cb82e066f2",
    "RNN": "fa6f2efc1b9e24dd",
    "GRU": "749116f4d51f2a0f",
    "LSTM": "07b025148af108fa",
    "LinearAttention": "191476c5f64dfad8",
    "CausalConvWithState": "b96e821481b10c6f",
    "com.microsoft.GroupQueryAttention": "2a8567a00c7a6d94",
    "com.microsoft.Attention": "40d9a44a4794975f",
    "com.microsoft.QAttention": "d9b28bd6e8a28aaf",
    "com.microsoft.DynamicQuantizeLSTM": "6c63ea109b8810d2",
    "com.microsoft.BiasGelu": "4fb5d52c3c4bc8af",
    "com.microsoft.FastGelu": "e3713ef8bd819af2",
    "com.microsoft.QuickGelu": "fe5ca6e4e9021bc1",
    "com.microsoft.SkipLayerNormalization": "2dfcc7b9188bd454",
    "com.microsoft.SkipSimplifiedLayerNormalization": "6393c827a1909076",
    "com.microsoft.EmbedLayerNormalization": "fe9d911a4bcddb55",
    "com.microsoft.FusedMatMul": "f52950955fa6cce5",
}


@pytest.mark.parametrize("op", COMPOSITES)
def test_a_composite_keeps_its_bits(node, draw, op):
    inputs, settings = COMPOSITES[op]
    (y,) = node(op, [draw(*x) if isinstance(x, tuple) else x for x in inputs], opset=27, **settings).run()
    assert np.isfinite(y).all()
    assert ox.digest(y)[:16] == DIGESTS[op]
