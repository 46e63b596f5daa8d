"""Mixtures of experts."""

import numpy as np
import pytest

import oxfuse as ox

SWIGLU = {"swiglu_fusion": 1, "activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 1.5}


@pytest.mark.parametrize("activation", ["relu", "gelu", "silu", "identity", "swiglu"])
@pytest.mark.parametrize("normalize", [0, 1])
def test_a_mixture_agrees_with_onnxruntime(node, draw, activation, normalize):
    inner, settings = (12, SWIGLU) if activation == "swiglu" else (6, {})
    inputs = [draw(2, 3, 8), draw(6, 5), draw(5, inner, 8), draw(5, inner), draw(5, 8, 6), draw(5, 8)]
    settings = settings | {"k": 2, "activation_type": activation, "normalize_routing_weights": normalize}
    node("com.microsoft.MoE", inputs, stored=range(2, 6), **settings).check_against_onnxruntime()


def test_a_quantized_mixture_agrees_with_onnxruntime(node, varied):
    bits, blocks = varied.one_of((4, []), (8, []), (4, [2]))

    def layer(width):
        codes = varied.integers(0, 256, (4, width, 4 * bits), np.uint8)
        return [codes, abs(varied(4, width, *blocks)) / 2**bits, varied.maybe(varied(4, width))]

    zeros = [varied.integers(0, 256, (4, width, 1), np.uint8) if blocks else None for width in (64, 32)]
    inputs = [varied(1, 5, 32), varied(5, 4), *layer(64), *layer(32), None, None, None, *zeros, None]
    inputs.append(varied.maybe(abs(varied(5, 4))))
    settings = SWIGLU | {
        "k": 2,
        "activation_type": "swiglu",
        "normalize_routing_weights": varied.one_of(0, 1),
    }
    settings |= {"expert_weight_bits": bits, "block_size": 16 if blocks else None}
    node("com.microsoft.QMoE", inputs, stored=range(2, 14), **settings).check_against_onnxruntime()


def test_swiglu_may_limit_its_gate_after_the_activation(node):
    inputs = [np.float32(x) for x in ([[1]], [[0]], [[[3], [1]]])] + [None, np.float32([[[1]]])]
    settings = {"activation_type": "swiglu", "swiglu_fusion": 1, "swiglu_limit": 2.0}
    before, after = (
        node("com.microsoft.MoE", inputs, swiglu_limit_after_activation=flag, **settings).run()[0].item()
        for flag in (0, 1)
    )
    assert (before, after) == (pytest.approx(2 / (1 + np.exp(-2))), 2)


def test_each_layer_may_have_its_own_width_of_codes(node, draw):
    nibbles = draw.integers(0, 16, (3, 8, 4), np.uint8)
    first = [draw(2, 8), draw(2, 3), draw.integers(0, 256, (3, 4, 4), np.uint8), draw(3, 4), None]
    scales = draw(3, 8)
    (mixed,) = node("com.microsoft.QMoE", [*first, nibbles + 120, scales], fc2_expert_weight_bits=8).run()
    (plain,) = node("com.microsoft.QMoE", [*first, nibbles[..., ::2] | nibbles[..., 1::2] << 4, scales]).run()
    assert mixed.any() and ox.digest(mixed) == ox.digest(plain)


def test_a_token_keeps_its_bits_among_others(node, draw):
    x, scores, weights = draw(7, 8), draw(7, 5), [draw(5, 6, 8), None, draw(5, 8, 6)]
    together, alone = (node("com.microsoft.MoE", [x[:n], scores[:n], *weights], k=3).run()[0] for n in (7, 1))
    assert ox.digest(together[:1]) == ox.digest(alone)
