"""The operators that ONNX Runtime's optimizers write."""

import numpy as np
import pytest

ROWS = (2, 5, 12)


@pytest.mark.parametrize(
    ("op", "shapes", "settings"),
    [
        ("Gelu", [ROWS], {}),
        ("BiasGelu", [ROWS, [12]], {}),
        ("FastGelu", [ROWS], {}),
        ("FastGelu", [ROWS, [12]], {}),
        ("QuickGelu", [ROWS], {}),
        ("QuickGelu", [ROWS], {"alpha": 1.0}),
        ("SkipLayerNormalization", [ROWS, ROWS, [12]], {"epsilon": 0.1}),
        ("SkipLayerNormalization", [ROWS, (5, 12), [12], [12], [12]], {"outputs": 4}),
        ("SkipSimplifiedLayerNormalization", [ROWS, (1, 5, 12), [12], [12]], {"outputs": 4}),
        ("CausalConvWithState", [ROWS, (5, 1, 4), [5], (2, 5, 3)], {"activation": "silu", "outputs": 2}),
        ("GatedAdd", [ROWS, ROWS, (2, 5, 1)], {}),
        ("GatedRMSNorm", [ROWS, [4], ROWS], {}),
        ("GatedRMSNorm", [ROWS, [12], ROWS], {"activation": "sigmoid", "epsilon": 0.1}),
        ("LinearAttentionGate", [ROWS, [12], [12], ROWS], {"outputs": 2}),
        ("FusedMatMul", [ROWS, (2, 7, 12)], {"transB": 1, "alpha": 0.3}),
        ("FusedMatMul", [(4, 2, 3, 5), (4, 2, 3, 6)], {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
        ("TransposeMatMul", [[5], (5, 3)], {"transA": 1}),
        ("FusedGemm", [(3, 4), (5, 4), [5]], {"transB": 1, "activation": "Relu"}),
        ("FusedGemm", [(3, 4), (4, 5)], {"activation": "LeakyRelu", "activation_alpha": 0.3}),
        ("FusedConv", [(1, 2, 5), (3, 2, 3), [3]], {"activation": "Clip", "activation_params": [0.0, 0.5]}),
        ("FusedConv", [(1, 2, 5), (3, 2, 3), [3], (1, 3, 5)], {"activation": "Relu", "pads": [1, 1]}),
    ],
)
def test_a_fused_operator_agrees_with_onnxruntime(node, draw, op, shapes, settings):
    node(f"com.microsoft.{op}", [draw(*shape) for shape in shapes], **settings).check_against_onnxruntime()


@pytest.mark.parametrize("axis", [1, -1])
def test_simplified_layer_normalization_agrees_with_onnxruntime(node, draw, axis):
    inputs = [draw(*ROWS), draw(*ROWS[axis:])]
    node("SimplifiedLayerNormalization", inputs, 2, axis=axis).check_against_onnxruntime()


def test_embeddings_agree_with_onnxruntime(node, varied):
    words, segments, positions = (varied.integers(0, size, (2, 5), np.int32) for size in (9, 2, 7))
    segments, mask = varied.maybe(segments), np.int32(np.arange(5) < [[3], [5]])
    tables = [varied(9, 12), varied(7, 12), None if segments is None else varied(2, 12)]
    inputs = [words, segments, *tables, varied(12), varied(12), varied.maybe(mask)]
    inputs.append(varied.one_of(None, positions, positions[:1]))
    node("com.microsoft.EmbedLayerNormalization", inputs, outputs=3).check_against_onnxruntime()


def test_narrow_floats_are_rounded_once(node, draw):
    inputs = [draw(*shape).astype(np.float16) for shape in (ROWS, ROWS, [12], [12], [12])]
    (narrow,), (wide,) = (
        node("com.microsoft.SkipLayerNormalization", [x.astype(dtype) for x in inputs]).run()
        for dtype in (np.float16, np.float32)
    )
    np.testing.assert_array_equal(narrow, wide.astype(np.float16), strict=True)


@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize("shape", [(2, 5, 32), (2, 2, 5, 16)])
def test_three_streams_of_positions_turn_features_as_in_onnxruntime(node, draw, layout, shape):
    inputs = [draw(*shape), draw.integers(0, 9, (3, 2, 5)), draw(9, 6), draw(9, 6)]
    settings = {"mrope_section": [3, 2, 1], "num_heads": 2, "rotary_embedding_dim": 12}
    node(
        "com.microsoft.MRotaryEmbedding", inputs, mrope_layout=layout, **settings
    ).check_against_onnxruntime()


def test_the_scale_of_three_streams_agrees_with_onnxruntime(node, draw):
    inputs = [draw(2, 5, 32), draw.integers(0, 9, (3, 2, 5)), draw(9, 6), draw(9, 6)]
    settings = {"mrope_section": [3, 2, 1], "num_heads": 2, "rotary_embedding_dim": 12}
    node("com.microsoft.MRotaryEmbedding", inputs, scale=0.3, **settings).check_against_onnxruntime()


@pytest.mark.parametrize(
    "keys", [np.array(["", "abc", "abcd", "naïve café"], object), [-3, 2**40], np.float32([0.3])]
)
@pytest.mark.parametrize("positive", [0, 1])
def test_hashes_agree_with_onnxruntime(node, keys, positive):
    node("com.microsoft.MurmurHash3", [keys], seed=42, positive=positive).check_against_onnxruntime()
