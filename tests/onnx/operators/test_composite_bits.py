"""The bits of the composites that these operators define. Users store them, so they never change."""

import numpy as np
import pytest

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
    "RandomUniform": ([], {"shape": ROWS, "low": -1.0}),
    "RandomUniformLike": ([ROWS], {"seed": 3.0}),
    "RandomNormal": ([], {"shape": ROWS, "scale": 0.3}),
    "RandomNormalLike": ([ROWS], {"mean": 0.3}),
    "Multinomial": ([(2, 16)], {"sample_size": 9}),
    "com.microsoft.BiasGelu": ([ROWS, (16,)], {}),
    "com.microsoft.FastGelu": ([ROWS, (16,)], {}),
    "com.microsoft.QuickGelu": ([ROWS], {}),
    "com.microsoft.SkipLayerNormalization": ([ROWS, ROWS, (16,), (16,), (16,)], {}),
    "com.microsoft.SkipSimplifiedLayerNormalization": ([ROWS, ROWS, (16,), (16,)], {}),
    "com.microsoft.EmbedLayerNormalization": ([IDS, IDS, (2, 8), (5, 8), (2, 8), (8,), (8,)], {}),
    "com.microsoft.FusedMatMul": ([ROWS, (16, 3)], {"alpha": 0.3}),
}


@pytest.mark.parametrize("op", COMPOSITES)
def test_a_composite_keeps_its_bits(node, draw, op):
    inputs, settings = COMPOSITES[op]
    inputs = [draw(*x) if isinstance(x, tuple) else x for x in inputs]
    (y,) = node(op, inputs, opset=27, **settings).check_pinned()
    assert np.isfinite(y).all()
