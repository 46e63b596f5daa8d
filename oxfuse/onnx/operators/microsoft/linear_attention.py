"""The layers of hybrid language models: linear attention, the short convolution before it, and its gates."""

import math
from collections.abc import Sequence

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph import dims
from oxfuse.onnx.operators.attention_parts import per_head
from oxfuse.onnx.operators.microsoft.features import refuse
from oxfuse.onnx.operators.operands import check_shape, chosen, fixed_size, same_type, wide
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops import nn
from oxfuse.ops.array import Array

# Whether each rule takes decay, and whether it takes beta.
_UPDATE_RULES = {
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}


MAX_STATE_WINDOW = 8


def _last_state(past: Array, window: int, shape: Sequence[dims.Dim]) -> Array:
    """With a `state_window`, the states after that many last positions are stacked, the newest last."""
    check_shape(past, "past_state", (window, *shape) if window else shape)
    return past[-1] if window else past


def _check_window(window: int) -> None:
    if not 0 <= window <= MAX_STATE_WINDOW:
        raise InvalidAttribute(f"state_window is between 0 and {MAX_STATE_WINDOW}, not {window}")


def _stacked(states: Sequence[Array], length: dims.Dim) -> Array:
    """A window of states. Those from before this call's `length` positions become zeros."""
    *earlier, last = states
    ages = range(len(earlier), 0, -1)
    return ops.stack([*(ops.where(ops.asarray(length) > age, x, 0) for age, x in zip(ages, earlier)), last])


def _key_heads(key: Array, depth: dims.Dim, declared: int) -> int:
    """ONNX Runtime counts them by the key's width, and Qwen3.5 has fewer than its exports declare."""
    check_shape(key, "key", [None] * 3)
    width, depth = fixed_size(key.shape[2], "the width of key"), fixed_size(depth, "the width of query")
    return width // depth if 0 < depth <= width else declared


@operator("LinearAttention", since=27)
@operator("com.microsoft.LinearAttention")
def linear_attention(
    query: Array,
    key: Array,
    value: Array,
    past_state: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    state_window: int = 0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
    outputs: int,
) -> list[Array]:
    takes = chosen(_UPDATE_RULES, update_rule, "update_rule")
    for name, given, wanted in zip(("decay", "beta"), (decay, beta), takes):
        if wanted != (given is not None):
            raise InvalidAttribute(f"the rule {update_rule!r} {'needs' if wanted else 'takes no'} {name}")
    if v_num_heads < 0 or (v_num_heads and q_num_heads != kv_num_heads):
        raise InvalidAttribute("v_num_heads is 0, or positive with as many query heads as key heads")
    _check_window(state_window)
    same_type(query, key, value, decay, beta)
    check_shape(query, "query", [None] * 3)
    batch, length, _ = query.shape
    heads = v_num_heads or kv_num_heads
    depth = per_head(query.shape[2], q_num_heads, "the width of query")
    width = per_head(value.shape[-1], heads, "the width of value")
    key_heads = _key_heads(key, depth, kv_num_heads)
    # Each value head has a state. Several query heads may read one state, or one may read several.
    query_heads = min(q_num_heads, heads)
    readers = per_head(q_num_heads, query_heads, "the number of query heads")
    # The states that share a query and a key form a group, over which those two broadcast.
    groups = math.gcd(query_heads, key_heads)
    states = per_head(heads, groups, "the number of value heads")

    def by_token(x: Array, what: str, *shape: dims.Dim) -> Array:
        check_shape(x, what, (batch, length, dims.product(shape)))
        return ops.swapaxes(ops.reshape(wide(x), (batch, length, *shape)), 0, 1)

    def by_state(x: Array, what: str, count: int, rows: dims.Dim) -> Array:
        sharers = per_head(heads, count, "the number of value heads")
        x = by_token(x, what, groups, count // groups, rows, depth)
        return x if count in (groups, heads) else ops.repeat(x, sharers, axis=3)

    tokens = {
        "q": by_state(query, "query", query_heads, readers),
        "k": by_state(key, "key", key_heads, 1),
        "v": by_token(value, "value", groups, states, 1, width),
    }
    if decay is not None:
        each = 1 if fixed_size(decay.shape[-1], "the width of decay") == heads else depth
        tokens["decay"] = ops.exp(by_token(decay, "decay", groups, states, each, 1))
    if beta is not None:
        shared = fixed_size(beta.shape[-1], "the width of beta") == 1
        tokens["beta"] = by_token(beta, "beta", *((1, 1) if shared else (groups, states)), 1, 1)

    def step(carries: Sequence[Array], xs: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        state, token = carries[-1], dict(zip(tokens, xs))
        if decay is not None:
            state = token["decay"] * state
        update = token["v"] if beta is None else token["beta"] * (token["v"] - token["k"] @ state)
        state = state + token["k"].mT * update
        return [*carries[1:], state], [token["q"] @ state, *([state] if outputs > 2 else [])]

    shape = (batch, heads, depth, width)
    past = (
        ops.zeros(shape, query.dtype) if past_state is None else _last_state(past_state, state_window, shape)
    )
    first = ops.reshape(ops.astype(past, tokens["q"].dtype), (batch, groups, states, depth, width))
    last, (read, *history) = ops.scan(step, [first] * (state_window or 1), list(tokens.values()))
    last = [ops.reshape(x, shape) for x in last]
    present = _stacked(last, length) if state_window else last[0]
    y = ops.reshape(ops.swapaxes(read, 0, 1), (batch, length, heads * readers * width))
    y = y * (scale or 1 / ops.sqrt(ops.asarray(depth, y.dtype)))
    kept = [ops.reshape(ops.swapaxes(x, 0, 1), (batch, length, *shape[1:])) for x in history]
    return [
        ops.astype(y, query.dtype),
        *(ops.astype(x, past.dtype) for x in (present, *kept)),
    ]


@operator("CausalConvWithState", since=27)
@operator("com.microsoft.CausalConvWithState")
def causal_conv_with_state(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    past_state: Array | None = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    input_channel_offset: int = 0,
    input_channels: int = 0,
    ndim: int = 1,
    state_channels_last: int = -1,
    state_length: int = 0,
    state_update_capacity: int = 0,
    state_window: int = 0,
) -> list[Array]:
    # Only ONNX Runtime's CUDA provider has these.
    refuse(
        "CausalConvWithState",
        input_channel_offset=input_channel_offset,
        input_channels=input_channels,
        state_channels_last=state_channels_last not in (-1, channels_last),
        state_length=state_length,
        state_update_capacity=state_update_capacity,
    )
    _check_window(state_window)
    if activation not in ("none", "silu", "swish"):
        raise InvalidAttribute(f"activation is 'none', 'silu' or 'swish', not {activation!r}")
    if dilation < 1 or ndim != 1:
        raise InvalidAttribute(f"dilation must be positive and ndim 1, not {dilation} and {ndim}")
    same_type(input, weight, bias, past_state)
    check_shape(input, "input", [None] * (max(input.ndim, 3) if channels_last else 3))

    def laid_out(positions: dims.Dim) -> dims.Shape:
        return (batch, positions, *input.shape[2:]) if channels_last else (batch, channels, positions)

    def channels_first(x: Array) -> Array:
        return ops.reshape(x, (batch, x.shape[1], channels)).mT if channels_last else x

    def restored(x: Array) -> Array:
        return ops.reshape(x.mT, laid_out(x.shape[2])) if channels_last else x

    batch, length = input.shape[0], input.shape[1 if channels_last else 2]
    channels = dims.product(input.shape[2:]) if channels_last else input.shape[1]
    check_shape(weight, "weight", (channels, 1, None))
    taps = fixed_size(weight.shape[2], "the length of the weights")
    held = (taps - 1) * dilation
    if past_state is None:
        past = ops.zeros((batch, channels, held), input.dtype)
    else:
        past = channels_first(_last_state(past_state, state_window, laid_out(held)))
    samples = ops.concat([past, channels_first(input)], axis=2)
    # Rule 3's chain, written out: so short a one fuses with what follows, and the channels stay first.
    y = ops.zeros((), wide(input).dtype)
    for tap in range(taps):
        y = ops.fma(wide(ops.window(samples, 2, tap * dilation, length)), wide(weight)[:, :, tap], y)
    y = y + 0.0  # A chain never ends in -0.
    if bias is not None:
        check_shape(bias, "bias", [channels])
        y = y + bias[:, None]
    y = y if activation == "none" else nn.silu(y)
    starts = [dims.maximum(length - age, 0) for age in reversed(range(state_window or 1))]
    states = [restored(ops.window(samples, 2, start, held)) for start in starts]
    return [restored(ops.astype(y, input.dtype)), _stacked(states, length) if state_window else states[0]]


@operator("com.microsoft.LinearAttentionGate")
def linear_attention_gate(
    a: Array, dt_bias: Array, decay_scale: Array, b: Array | None = None
) -> list[Array]:
    decay = ops.astype(decay_scale * nn.softplus(wide(a) + dt_bias), a.dtype)
    return [decay] if b is None else [decay, nn.sigmoid(b)]


@operator("com.microsoft.GatedRMSNorm")
@ops.widened
def gated_rms_norm(
    x: Array, scale: Array, gate: Array, *, activation: str = "silu", epsilon: float = 1e-5
) -> Array:
    times_gate = chosen({"silu": True, "swish": True, "sigmoid": False}, activation, "activation")
    groups = ops.reshape(x, (*x.shape[:-1], x.shape[-1] // scale.size, scale.size))
    y = ops.reshape(nn.rms_norm(groups, scale, eps=epsilon), x.shape)
    return y * (nn.silu(gate) if times_gate else nn.sigmoid(gate))


@operator("com.microsoft.GatedAdd")
def gated_add(x: Array, y: Array, gate: Array, gate_weight: Array | None = None) -> Array:
    same_type(x, y, gate, gate_weight)
    return x + y * (gate if gate_weight is None else nn.sigmoid(gate @ gate_weight))
