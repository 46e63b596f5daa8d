"""ONNX Runtime's attention operators, with the meaning that its CPU provider gives them."""

from collections.abc import Sequence
from typing import Any

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT32
from oxfuse.onnx.operators import attention_parts
from oxfuse.onnx.operators.attention import rotary_embedding
from oxfuse.onnx.operators.lookup import rows
from oxfuse.onnx.operators.microsoft.features import refuse
from oxfuse.onnx.operators.operands import check_shape, same_type, sizes, wide
from oxfuse.onnx.operators.quantized_matmul import matmul_integer
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array


def _padding(mask: Array | None, q: Array, keys: Dim, filler: float) -> Array | None:
    """A padding mask in any of its forms, as the term that it adds to the scores."""
    if mask is None:
        return None
    batch = q.shape[0]
    check_shape(mask, "the padding mask", [None], [None, None], (batch, q.shape[2], keys))
    if mask.ndim == 1:
        # Each row's end. Then may come each row's start, or 2 * batch + 2 offsets that only a GPU needs.
        misfit = (mask.size - batch) * (mask.size - 2 * batch) * (mask.size - 3 * batch - 2)
        ops.require(misfit, "equals", 0, lambda: f"a mask of {mask.size} positions does not fit {batch} rows")
        both = ops.concat([mask, ops.zeros(batch, mask.dtype)])
        end, start = (attention_parts.per_row(ops.window(both, 0, first, batch)) for first in (0, batch))
        start = ops.where(ops.equal(mask.size, 2 * batch), start, 0)
        allowed = (ops.iota(keys) >= start) & (ops.iota(keys) < end)
    else:
        allowed = ops.expand_dims(mask, (1, 2) if mask.ndim == 2 else 1) > 0
    return ops.where(allowed, 0.0, filler)


@operator("com.microsoft.Attention")
def attention(
    input: Array,
    weights: Array,
    bias: Array | None = None,
    mask_index: Array | None = None,
    past: Array | None = None,
    attention_bias: Array | None = None,
    past_sequence_length: Array | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> list[Array]:
    refuse("Attention", do_rotary=do_rotary)
    if past_present_share_buffer and past is not None and past_sequence_length is None:
        raise InvalidAttribute("past_present_share_buffer needs past_sequence_length")
    same_type(input, weights, bias, past)
    check_shape(weights, "weights", [None, None])
    projected = wide(input) @ wide(weights)
    projected = projected if bias is None else projected + bias
    widths: Sequence[Dim] = qkv_hidden_sizes or [weights.shape[1] // 3] * 3
    results = _self_attention(
        *(projected, widths, mask_index, attention_bias, past, outputs),
        past_sequence_length=past_sequence_length if past_present_share_buffer else None,
        mask_filter_value=mask_filter_value,
        num_heads=num_heads,
        scale=scale,
        unidirectional=unidirectional,
    )
    return [ops.astype(x, input.dtype) for x in results]


@operator("com.microsoft.QAttention")
def quantized_attention(
    input: Array,
    weight: Array,
    bias: Array,
    input_scale: Array,
    weight_scale: Array,
    mask_index: Array | None = None,
    input_zero_point: Array | None = None,
    weight_zero_point: Array | None = None,
    past: Array | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> list[Array]:
    refuse("QAttention", do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer and past)
    sums = ops.astype(matmul_integer(input, weight, input_zero_point, weight_zero_point), FLOAT32)
    projected = sums * (wide(input_scale) * wide(weight_scale)) + bias
    settings = {"mask_filter_value": mask_filter_value, "scale": scale, "unidirectional": unidirectional}
    results = _self_attention(
        projected, [sums.shape[-1] // 3] * 3, mask_index, None, past, outputs, num_heads=num_heads, **settings
    )
    return [ops.astype(x, bias.dtype) for x in results]


def _self_attention(
    projected: Array,
    widths: Sequence[Dim],
    mask: Array | None,
    bias: Array | None,
    past: Array | None,
    outputs: int,
    **settings: Any,
) -> list[Array]:
    """Queries, keys and values lie side by side, and the cache stacks the keys on the values."""
    if len(widths) != 3:
        raise InvalidAttribute(f"qkv_hidden_sizes must be three sizes, not {list(widths)}")
    q, k, v = ops.split_sizes(projected, widths, -1)
    if past is not None:
        check_shape(past, "past", (2, None, None, None, None))
    past_key, past_value = (None, None) if past is None else (wide(past[i]) for i in range(2))
    y, keys, values, _ = multi_head_attention(q, k, v, None, mask, bias, past_key, past_value, **settings)
    return [y] if outputs == 1 else [y, ops.stack([keys, values])]


@operator("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    bias: Array | None = None,
    key_padding_mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_sequence_length: Array | None = None,
    cache_indirection: Array | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Array]:
    same_type(query, key, value, bias)
    if key is None:
        query, key, value = _unpacked(query, 3, "a query without a key")
    elif value is None:
        key, value = _unpacked(key, 2, "a key without a value")
    parts = [query, key, value]
    if bias is not None:
        widths = [x.shape[-1] * (num_heads if x.ndim == 4 else 1) for x in parts]
        # Keys and values that have their heads come from a cache, and so have their bias too.
        parts = [x if x.ndim == 4 else x + b for x, b in zip(parts, ops.split_sizes(bias, widths, 0))]
    q, k, v = (
        attention_parts.split_heads(x, num_heads, what) for x, what in zip(parts, ("query", "key", "value"))
    )
    if past_sequence_length is None or past_key is None or past_value is None:
        keys, values = (
            attention_parts.appended(past_key, k, "past_key"),
            attention_parts.appended(past_value, v, "past_value"),
        )
        present = [keys, values]
    else:
        (filled,) = sizes(ops.reshape(past_sequence_length, ()), "past_sequence_length")
        keys, present_key = _buffered(past_key, k, filled, cache_indirection, "past_key")
        values, present_value = _buffered(past_value, v, filled, cache_indirection, "past_value")
        present = [present_key, present_value]

    queries, total = q.shape[2], keys.shape[2]
    ranges = None
    if unidirectional:
        starts, ends = attention_parts.key_ranges(queries, total, total - k.shape[2], -1, 0)
        if queries != k.shape[2]:
            # The last query sees every key, even where the new keys outnumber the queries.
            ends = ops.where(ops.iota(queries) == queries - 1, ops.asarray(total), ends)
        ranges = starts, ends
    masks = [attention_bias, _padding(key_padding_mask, q, total, mask_filter_value)]
    result = attention_parts.attend(q, keys, values, masks, scale=scale or None, ranges=ranges)
    return [attention_parts.merge_heads(result.output), *present, result.masked]


def _buffered(buffer: Array, new: Array, filled: Dim, beams: Array | None, what: str) -> tuple[Array, Array]:
    """The positions to attend to, and the buffer with the new ones written after the first `filled`."""
    check_shape(buffer, what, [None] * 4)
    capacity, total = buffer.shape[2], filled + new.shape[2]
    ops.require(total, "is at most", capacity, lambda: f"{what} has no room after past_sequence_length")
    past = ops.window(buffer, 2, 0, filled)
    seen = attention_parts.appended(past, new, what)
    written = ops.concat([seen, ops.window(buffer, 2, total, capacity - total)], axis=2)
    if beams is None:
        return seen, written
    # A beam search's step of one token reads each past position from the row of the beam that wrote it.
    check_shape(beams, "cache_indirection", (None, None, capacity))
    batch, width, _ = beams.shape
    chosen = rows(ops.iota(width), ops.window(beams, 2, 0, filled))  # Looking up checks the range.
    chosen = ops.where(ops.equal(new.shape[2], 1), chosen, ops.iota(width)[:, None])
    sources = ops.reshape(ops.iota(batch)[:, None, None] * width + chosen, (past.shape[0], 1, filled, 1))
    return attention_parts.appended(
        ops.take_along_axis(past, ops.broadcast_to(sources, past.shape), 0), new, what
    ), written


def _unpacked(x: Array, count: int, what: str) -> list[Array]:
    check_shape(x, what, (None, None, None, count, None))
    return [ops.reshape(x[:, :, :, i], (*x.shape[:2], x.shape[2] * x.shape[4])) for i in range(count)]


@operator("com.microsoft.RotaryEmbedding")
def rotary(
    input: Array,
    position_ids: Array,
    cos_cache: Array,
    sin_cache: Array,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Array:
    """`scale` has no effect, since the caches hold the angles."""
    check_shape(input, "input", [None] * 3, [None] * 4)
    check_shape(cos_cache, "cos_cache", [None, None])
    if position_ids.ndim < 2:
        position_ids = ops.reshape(position_ids, (1, 1)) + ops.iota(input.shape[-2])
    turned = rotary_embedding_dim or 2 * cos_cache.shape[1]
    return rotary_embedding(
        *(input, cos_cache[:, : turned // 2], sin_cache[:, : turned // 2], position_ids),
        interleaved=interleaved,
        num_heads=num_heads or input.shape[-1] // turned,
        rotary_embedding_dim=turned,
    )


@operator("com.microsoft.MRotaryEmbedding")
def multimodal_rotary(
    input: Array,
    position_ids: Array,
    cos_cache: Array,
    sin_cache: Array,
    *,
    mrope_section: Sequence[int],
    interleaved: int = 0,
    is_packed_batching: int = 0,
    mrope_layout: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Array:
    """A token has a time, a row and a column, and each pair of features turns by one of the three."""
    check_shape(position_ids, "position_ids", (3, None, None))
    pairs = sum(mrope_section)
    if mrope_layout:
        streams = [i % 3 if i // 3 < mrope_section[i % 3] else 0 for i in range(pairs)]
    else:
        streams = [stream for stream, count in enumerate(mrope_section) for _ in range(count)]
    cos, sin = (
        ops.take_along_axis(rows(cache, position_ids)[..., :pairs], [[[streams]]], 0)[0]
        for cache in (cos_cache, sin_cache)
    )
    if scale != 1:
        cos, sin = cos * scale, sin * scale
    return rotary_embedding(
        *(input, cos, sin),
        interleaved=interleaved,
        num_heads=num_heads or input.shape[-1] // (2 * pairs),
        rotary_embedding_dim=rotary_embedding_dim,
    )
