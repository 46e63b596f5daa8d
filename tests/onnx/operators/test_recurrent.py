"""Recurrent layers, and the other layers that carry a state."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.errors import IndexOutOfRange, InvalidAttribute, ShapeRule

# Each operator's numbers of gates, of states and of activations.
LAYERS = {"RNN": (1, 1, 1), "GRU": (3, 1, 2), "LSTM": (4, 2, 3)}


def operands(draw, op, directions=1, steps=4):
    gates, states, _ = LAYERS[op]
    weights = [draw(directions, gates * 5, size) / 2 for size in (6, 5)]
    return [draw(steps, 3, 6), *weights, draw(directions, gates * 10), None, *draw(states, directions, 3, 5)]


@pytest.mark.parametrize("op", LAYERS)
def test_a_layer_agrees_with_onnxruntime(node, varied, op):
    direction, steps = varied.one_of("forward", "reverse", "bidirectional"), varied.one_of(1, 4, 4)
    count = 1 + (direction == "bidirectional")
    inputs = operands(varied, op, count, steps)
    inputs[4] = np.int32([steps, 0, steps // 2])
    inputs[3:] = map(varied.maybe, inputs[3:])
    settings = {"direction": direction, "hidden_size": 5, "clip": varied.maybe(0.7)}
    if op == "LSTM":
        inputs.append(varied.maybe(varied(count, 15)))
        settings["input_forget"] = varied.maybe(1)
    if op == "GRU":
        settings["linear_before_reset"] = varied.maybe(1)
    node(op, inputs, 1 + LAYERS[op][1], **settings).check_against_onnxruntime()


@pytest.mark.parametrize(
    "settings",
    [
        {"activations": ["HardSigmoid", "Elu", "Softsign"]},
        {
            "activations": ["sigmoid", "LeakyRelu", "Affine"],
            "activation_alpha": [0.3, 2.0],
            "activation_beta": [0.1],
        },
        {
            "activations": ["ScaledTanh", "Softplus", "Relu"],
            "activation_alpha": [0.5],
            "activation_beta": [2.0],
        },
    ],
)
def test_activations_take_their_settings_in_turn(node, draw, settings):
    node("LSTM", operands(draw, "LSTM"), 3, hidden_size=5, **settings).check_against_onnxruntime()


@pytest.mark.parametrize("shape", [(2,), (2, 20)])
def test_a_quantized_lstm_agrees_with_onnxruntime(node, draw, shape):
    x, w, r, *rest = operands(draw, "LSTM", directions=2)
    codes = [np.int8(each.swapaxes(1, 2) * 90) for each in (w, r)]
    settings = [abs(draw(*shape)) / 90, np.zeros(shape, np.int8)] * 2
    inputs = [x, *codes, *rest, None, *settings]
    node(
        "com.microsoft.DynamicQuantizeLSTM", inputs, 3, hidden_size=5, direction="bidirectional"
    ).check_against_onnxruntime()


@pytest.mark.parametrize("op", LAYERS)
def test_the_batch_may_come_first(node, draw, op):
    inputs = operands(draw, op, directions=2)
    swapped = [x.swapaxes(0, 1) if i in (0, 5, 6) else x for i, x in enumerate(inputs)]
    y, h = node(op, inputs, 2, direction="bidirectional").run()
    found = node(op, swapped, 2, direction="bidirectional", layout=1).run()
    assert list(map(ox.digest, found)) == [ox.digest(y.transpose(2, 0, 1, 3)), ox.digest(h.swapaxes(0, 1))]


@pytest.mark.parametrize("op", LAYERS)
def test_a_step_from_the_last_state_continues_the_sequence(node, draw, op):
    x, *weights = operands(draw, op)[:5]
    _, *whole = node(op, [x, *weights], 1 + LAYERS[op][1]).run()
    _, *states = node(op, [x[:3], *weights], 1 + len(whole)).run()
    _, *states = node(op, [x[3:], *weights, *states], 1 + len(whole)).run()
    assert list(map(ox.digest, states)) == list(map(ox.digest, whole))


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"direction": "up"}, InvalidAttribute, "direction"),
        ({"layout": 2}, InvalidAttribute, "layout"),
        ({"activations": ["Tanh"]}, InvalidAttribute, "needs 2 activations"),
        ({"activations": ["Tanh", "Cos"]}, InvalidAttribute, "not 'Cos'"),
        ({"hidden_size": 4}, ShapeRule, "R must have the shape"),
    ],
)
def test_bad_settings_are_named(node, draw, settings, error, words):
    with pytest.raises(error, match=words):
        node("GRU", operands(draw, "GRU"), **settings).run()


@pytest.mark.parametrize("length", [-1, 5])
def test_a_length_outside_the_sequence_is_an_error(node, draw, length):
    with pytest.raises(IndexOutOfRange):
        node("RNN", [*operands(draw, "RNN")[:4], np.int32([1, length, 2])]).run()


def test_linear_attention_agrees_with_onnxruntime(node, varied):
    decay, beta = varied.maybe(-abs(varied(2, 3, varied.one_of(2, 8)))), varied.maybe(varied(2, 3, 2))
    rule = "_".join(name for name, x in [("gated", decay), ("delta", beta)] if x is not None) or "linear"
    inputs = [
        varied(2, 3, 16),
        varied(2, 3, 8),
        varied(2, 3, 10),
        varied.maybe(varied(2, 2, 4, 5)),
        decay,
        beta,
    ]
    settings = {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": rule, "scale": varied.maybe(0.3)}
    node("com.microsoft.LinearAttention", inputs, 2, **settings).check_against_onnxruntime()


def test_a_causal_convolution_has_the_bits_of_conv(node, draw):
    x, weight, bias = draw(2, 3, 7), draw(3, 1, 4), draw(3)
    y, state = node("com.microsoft.CausalConvWithState", [x, weight, bias], 2).run()
    weight = weight[:1]
    (plain,) = node("Conv", [x[:, :1], weight, bias[:1]], pads=[3, 0]).run()
    assert ox.digest(y[:, :1]) == ox.digest(plain)
    np.testing.assert_array_equal(state, x[..., 4:])
