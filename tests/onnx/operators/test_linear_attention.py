"""The layers of hybrid language models, with the attributes that onnxruntime-genai writes."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.errors import InvalidAttribute, ShapeRule, UnsupportedOperator

CONV, LINEAR = "com.microsoft.CausalConvWithState", "com.microsoft.LinearAttention"


@pytest.fixture(params=["conv", "conv with channels last", "linear attention"])
def mixer(request, node, draw):
    """A past state, and a function that makes a node for the first tokens."""
    x, weight, decay = draw(2, 4, 6), draw(6, 1, 3), -abs(draw(2, 4, 2))

    def conv(count, past, **given):
        return node(CONV, [x[:, :count].swapaxes(1, 2), weight, None, past], 2, activation="silu", **given)

    def conv_with_channels_last(count, past, **given):
        tokens = x[:, :count].reshape(2, count, 2, 3)
        return node(CONV, [tokens, weight, None, past], 2, channels_last=1, dilation=2, **given)

    def linear(count, past, **given):
        inputs = [*[x[:, :count]] * 3, past, decay[:, :count], -decay[:, :count]]
        return node(LINEAR, inputs, 2, q_num_heads=2, kv_num_heads=2, **given)

    return {
        "conv": (draw(2, 6, 2), conv),
        "conv with channels last": (draw(2, 4, 2, 3), conv_with_channels_last),
        "linear attention": (draw(2, 2, 3, 3), linear),
    }[request.param]


def test_a_state_window_of_zero_agrees_with_onnxruntime(mixer):
    past, make = mixer
    make(4, past, state_window=0).check_against_onnxruntime()


@pytest.mark.parametrize(
    ("queries", "keys", "values"), [(2, 2, 4), (2, 4, 4), (4, 2, 4), (8, 2, 4), (2, 3, 6), (1, 2, 4)]
)
def test_value_heads_may_share_queries_and_keys(node, draw, queries, keys, values):
    q, k, v = draw(2, 3, queries * 4), draw(2, 3, keys * 4), draw(2, 3, values * 5)
    inputs = [q, k, v, draw(2, values, 4, 5), -abs(draw(2, 3, values)), draw(2, 3, values)]
    node(LINEAR, inputs, 2, q_num_heads=queries, kv_num_heads=values).check_against_onnxruntime()


@pytest.mark.parametrize(("queries", "key_width"), [(3, 8), (6, 8), (4, 6), (4, 10), (4, 16), (4, 1), (0, 8)])
def test_heads_that_cannot_be_shared_evenly_are_refused(node, draw, queries, key_width):
    inputs = [draw(1, 3, queries * 2), draw(1, 3, key_width), draw(1, 3, 8)]
    with pytest.raises((ShapeRule, InvalidAttribute)):
        node(LINEAR, inputs, 2, q_num_heads=queries, kv_num_heads=4, update_rule="linear").run()


@pytest.mark.parametrize(("window", "count"), [(1, 2), (3, 1), (3, 4)])
def test_a_state_window_holds_the_states_after_the_last_tokens(mixer, draw, window, count):
    past, make = mixer
    y, states = make(count, np.stack([*draw(window - 1, *past.shape), past]), state_window=window).run()
    prefixes = range(count - window + 1, count + 1)
    wanted = [make(n, past).run_on("reference")[1] if n > 0 else np.zeros_like(past) for n in prefixes]
    assert ox.digest(states) == ox.digest(np.stack(wanted))
    assert ox.digest(y) == ox.digest(make(count, past).run_on("reference")[0])


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("state_window", InvalidAttribute),
        ("input_channels", UnsupportedOperator),
        ("input_channel_offset", UnsupportedOperator),
        ("state_channels_last", UnsupportedOperator),
        ("state_length", UnsupportedOperator),
        ("state_update_capacity", UnsupportedOperator),
    ],
)
def test_a_value_that_cannot_be_honoured_is_refused_by_name(node, draw, name, error):
    with pytest.raises(error, match=name):
        node(CONV, [draw(1, 2, 3), draw(2, 1, 2)], **{name: 9}).run()


def test_a_gate_may_be_projected(node, draw):
    x, y, gate, weight = draw(3, 4), draw(3, 4), draw(3, 5), draw(5, 1)
    (found,) = node("com.microsoft.GatedAdd", [x, y, gate, weight]).run()
    np.testing.assert_allclose(found, x + y / (1 + np.exp(-gate @ weight)), atol=1e-6)
