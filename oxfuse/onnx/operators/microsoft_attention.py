"""ONNX Runtime's attention operators, with the meaning that its CPU provider gives them."""

from collections.abc import Sequence

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, UnsupportedOperator
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import INT64
from oxfuse.onnx.operators import heads
from oxfuse.onnx.operators.attention import rotary_embedding
from oxfuse.onnx.operators.operands import same_type, sizes
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops import nn
from oxfuse.ops.array import Array


def _refuse(name: str, **features: object) -> None:
    for feature, used in features.items():
        if isinstance(used, Array) or used:
            raise UnsupportedOperator(f"`{feature}` is not supported", operators=(f"com.microsoft.{name}",))


def _padding(mask: Array | None, q: Array, keys: Dim, filler: float) -> Array | None:
    """A padding mask in any of its forms, as the term that it adds to the scores."""
    if mask is None:
        return None
    batch = q.shape[0]
    heads.check_shape(mask, "the padding mask", [None], [None, None], (batch, q.shape[2], keys))
    if mask.ndim == 1:
        # Each row's end, and then, if the mask is twice as long as the batch, each row's start.
        ops.require(mask.size, "is at most", 2 * batch, lambda: "a mask of offsets is not supported")
        both = ops.concat([mask, ops.zeros(batch, mask.dtype)])
        end, start = (heads.per_row(ops.window(both, 0, first, batch)) for first in (0, batch))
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
    _refuse("Attention", do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    same_type(input, weights, bias, past)
    heads.check_shape(weights, "weights", [None, None])
    widths: Sequence[Dim] = qkv_hidden_sizes or [weights.shape[1] // 3] * 3
    if len(widths) != 3:
        raise InvalidAttribute(f"qkv_hidden_sizes must be three sizes, not {list(widths)}")
    projected = heads.wide(input) @ heads.wide(weights)
    q, k, v = ops.split_sizes(projected if bias is None else projected + bias, widths, -1)
    if past is not None:
        heads.check_shape(past, "past", (2, None, None, None, None))
    past_key, past_value = (None, None) if past is None else (heads.wide(past[i]) for i in range(2))
    y, keys, values, _ = multi_head_attention(
        *(q, k, v, None, mask_index, attention_bias, past_key, past_value),
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return [ops.astype(x, input.dtype) for x in ([y] if outputs == 1 else [y, ops.stack([keys, values])])]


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
    _refuse(
        "MultiHeadAttention", past_sequence_length=past_sequence_length, cache_indirection=cache_indirection
    )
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
    q, k, v = (heads.split_heads(x, num_heads, what) for x, what in zip(parts, ("query", "key", "value")))
    keys, values = heads.appended(past_key, k, "past_key"), heads.appended(past_value, v, "past_value")

    queries, total = q.shape[2], keys.shape[2]
    # A lone query sees every key, even where they are all new.
    offset = total - k.shape[2] * dims.less(1, queries)
    causal = heads.band(queries, total, offset, -1, 0 if unidirectional else -1)
    masks = [attention_bias, _padding(key_padding_mask, q, total, mask_filter_value), causal]
    result = heads.attend(q, keys, values, masks, scale=scale or None)
    return [heads.merge_heads(result.output), keys, values, result.masked]


def _unpacked(x: Array, count: int, what: str) -> list[Array]:
    heads.check_shape(x, what, (None, None, None, count, None))
    return [ops.reshape(x[:, :, :, i], (*x.shape[:2], x.shape[2] * x.shape[4])) for i in range(count)]


@operator("com.microsoft.GroupQueryAttention")
def group_query_attention(
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    seqlens_k: Array | None = None,
    total_sequence_length: Array | None = None,
    cos_cache: Array | None = None,
    sin_cache: Array | None = None,
    position_ids: Array | None = None,
    attention_bias: Array | None = None,
    head_sink: Array | None = None,
    k_scale: Array | None = None,
    v_scale: Array | None = None,
    q_norm_weight: Array | None = None,
    k_norm_weight: Array | None = None,
    query_seqlens: Array | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Array]:
    _refuse(
        "GroupQueryAttention",
        k_quant_type=k_quant_type != "NONE",
        v_quant_type=v_quant_type != "NONE",
        sliding_window_cache=sliding_window_cache,
    )
    if seqlens_k is None or total_sequence_length is None:
        raise InvalidAttribute("seqlens_k and total_sequence_length must be given")
    if local_window_size == 0 or local_window_size < -1:
        raise InvalidAttribute(f"local_window_size is -1 or positive, not {local_window_size}")
    q, k, v = _query_groups(query, key, value, num_heads, kv_num_heads)
    batch, _, queries, _ = q.shape
    (total,) = sizes(ops.reshape(total_sequence_length, ()), "total_sequence_length")
    # A row has `lengths` tokens after this step, and had `earlier` before. Looking up checks the range.
    lengths = heads.rows(ops.iota(total), ops.reshape(seqlens_k, batch)) + 1
    valid = ops.minimum(lengths, queries) if query_seqlens is None else ops.astype(query_seqlens, INT64)
    earlier = lengths - valid

    if q_norm_weight is not None:
        q = nn.rms_norm(q, q_norm_weight, eps=q_norm_epsilon or qk_norm_epsilon)
    if k_norm_weight is not None:
        k = nn.rms_norm(k, k_norm_weight, eps=k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise InvalidAttribute("do_rotary needs cos_cache and sin_cache")
        positions = earlier[:, None] + ops.iota(queries) if position_ids is None else position_ids
        if position_ids is not None and query_seqlens is None:
            # A first prompt counts on from the first of its position_ids, and ignores the others.
            counted = ops.reshape(position_ids, position_ids.size)[0] + ops.iota(queries)
            positions = ops.where(ops.equal(total, queries), counted, position_ids)
        cos, sin = heads.rows(cos_cache, positions), heads.rows(sin_cache, positions)
        q, k = (heads.rotate(x, cos, sin, rotary_interleaved) for x in (q, k))
    keys, values = _written(past_key, k, earlier, total), _written(past_value, v, earlier, total)

    before = max(local_window_size - 1, -1)
    masks = [
        None if attention_bias is None else attention_bias[..., :total],
        heads.band(queries, total, heads.per_row(earlier), before, 0 if causal else -1),
        ops.iota(total) < heads.per_row(lengths),
    ]
    sink = ops.zeros(1) if head_sink is None and smooth_softmax == 1 else head_sink
    k, v = (ops.window(x, 2, 0, total) for x in (keys, values))
    result = heads.attend(q, k, v, masks, scale=scale or None, softcap=softcap, sink=sink)
    scores = result.weights if qk_output == 2 else ops.where(ops.isinf(result.masked), 0, result.masked)
    return [heads.merge_heads(result.output), keys, values, scores]


def _query_groups(q: Array, k: Array | None, v: Array | None, count: int, shared: int) -> list[Array]:
    if k is None and v is None:
        packed = heads.split_heads(q, count + 2 * shared, "the packed query")
        return ops.split_sizes(packed, [count, shared, shared], 1)
    if k is None or v is None:
        raise InvalidAttribute("key and value must be given together")
    return [
        heads.split_heads(*each) for each in ((q, count, "query"), (k, shared, "key"), (v, shared, "value"))
    ]


def _written(past: Array | None, new: Array, earlier: Array, total: Dim) -> Array:
    """A cache with the new positions after each row's earlier ones, and then zeros.

    It keeps the length of a past that was allocated in advance, and otherwise grows to `total`.
    """
    batch, count, added, features = new.shape
    held = 0 if past is None else past.shape[2]
    zero = ops.zeros((batch, count, 1, features), new.dtype)
    source = heads.appended(past, ops.concat([new, zero], axis=2), "the past")
    # Looking up checks that the past holds the earlier positions.
    first = heads.rows(ops.iota(held + 1), earlier)[:, None, None]
    position = ops.iota(dims.maximum(held, total))
    within = ops.where(position < first, position, held + ops.minimum(position - first, added))
    starts = ops.reshape(ops.iota(batch * count), (batch, count, 1)) * source.shape[2]
    return ops.take(ops.reshape(source, (dims.product(source.shape[:3]), features)), starts + within, axis=0)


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
    heads.check_shape(input, "input", [None] * 3, [None] * 4)
    heads.check_shape(cos_cache, "cos_cache", [None, None])
    if position_ids.ndim < 2:
        position_ids = ops.reshape(position_ids, (1, 1)) + ops.iota(input.shape[-2])
    turned = rotary_embedding_dim or 2 * cos_cache.shape[1]
    return rotary_embedding(
        *(input, cos_cache[:, : turned // 2], sin_cache[:, : turned // 2], position_ids),
        interleaved=interleaved,
        num_heads=num_heads or input.shape[-1] // turned,
        rotary_embedding_dim=turned,
    )
