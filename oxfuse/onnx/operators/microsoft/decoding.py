"""GroupQueryAttention: ONNX Runtime's attention for decoders, which also keeps each row's cache."""

from dataclasses import dataclass

import numpy as np

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, TypeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import INT64, UINT8, DType
from oxfuse.graph.primitives import with_size
from oxfuse.onnx.operators import attention_parts
from oxfuse.onnx.operators.lookup import rows
from oxfuse.onnx.operators.operands import check_shape, chosen, sizes, wide
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops import nn
from oxfuse.ops.array import Array
from oxfuse.ops.packing import regroup
from oxfuse.ops.quantization import dequantize, encode
from oxfuse.ops.recording import recorder, specialize

# The types that a quantized cache may have, by its `kv_cache_bit_width`.
_CACHE_TYPES = {4: ["uint8"], 8: ["int8", "float8_e4m3fn"]}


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
    if seqlens_k is None or total_sequence_length is None:
        raise InvalidAttribute("seqlens_k and total_sequence_length must be given")
    if local_window_size == 0 or local_window_size < -1:
        raise InvalidAttribute(f"local_window_size is -1 or positive, not {local_window_size}")
    q, k, v = _query_groups(query, key, value, num_heads, kv_num_heads)
    batch, _, queries, _ = q.shape
    (total,) = sizes(ops.reshape(total_sequence_length, ()), "total_sequence_length")
    # A row has `lengths` tokens after this step, and had `earlier` before. Looking up checks the range.
    lengths = rows(ops.iota(total), ops.reshape(seqlens_k, batch)) + 1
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
        cos, sin = rows(cos_cache, positions), rows(sin_cache, positions)
        q = attention_parts.rotate(q, cos, sin, rotary_interleaved)
        k = attention_parts.rotate(k, cos[:, : k.shape[2]], sin[:, : k.shape[2]], rotary_interleaved)

    if sliding_window_cache:
        if past_key is None or local_window_size < 0:
            raise InvalidAttribute("sliding_window_cache needs a past and a local_window_size")
        # From here on, positions count from the oldest one that the cache still holds.
        capacity = past_key.shape[2]
        gone, going = (_evicted(count, capacity, local_window_size) for count in (earlier, lengths))
        earlier, lengths, total = earlier - gone, lengths - gone, capacity + queries
        if attention_bias is not None:
            attention_bias = _columns_from(attention_bias, gone, total)
    # A layer that shares another's cache brings no keys of its own.
    stored = lengths - ops.minimum(valid, k.shape[2])
    key_cache = _cache_format("k", k, past_key, k_quant_type, k_scale, kv_cache_bit_width)
    value_cache = _cache_format("v", v, past_value, v_quant_type, v_scale, kv_cache_bit_width)
    plain = (
        query_seqlens is None
        and not sliding_window_cache
        and all(_fits(k.shape[2], room) for room in (queries, total))
    )
    recorder().caches.update(x.value for x in (past_key, past_value) if plain and x is not None)
    in_place = (
        plain
        and recorder().in_place
        and all(x is not None and _fits(total, x.shape[2]) for x in (past_key, past_value))
    )
    write = _scattered if in_place else _copied if plain else _written
    keys = write(past_key, key_cache.encode(k), stored, total)
    values = write(past_value, value_cache.encode(v), stored, total)

    offset, window = attention_parts.per_row(earlier), (max(local_window_size - 1, -1), 0 if causal else -1)
    ranges = attention_parts.key_ranges(queries, total, offset, *window, attention_parts.per_row(lengths))
    masks = [] if attention_bias is None else [attention_bias[..., :total]]
    sink = ops.zeros(1) if head_sink is None and smooth_softmax == 1 else head_sink
    k, v = (
        key_cache.decode(ops.window(keys, 2, 0, total)),
        value_cache.decode(ops.window(values, 2, 0, total)),
    )
    if in_place and (masks or not attention_parts.has_ranged_form(q, softcap, sink)):
        # A mask would not hide a NaN that the caller has left in a free slot.
        k, v = (_up_to(x, lengths) for x in (k, v))
    result = attention_parts.attend(
        q, k, v, masks, scale=scale or None, softcap=softcap, sink=sink, ranges=ranges, additive=not in_place
    )
    if sliding_window_cache:
        keys, values = (_gathered(x, (going - gone)[:, None] + ops.iota(capacity)) for x in (keys, values))
    scores = result.weights if qk_output == 2 else ops.where(ops.isinf(result.masked), 0, result.masked)
    return [attention_parts.merge_heads(result.output), keys, values, scores]


@dataclass(frozen=True)
class _CacheFormat:
    """How a cache holds numbers of the type `real`. Without a scale, it holds them as they are."""

    real: DType
    codes: DType
    scale: Array | None = None

    def encode(self, x: Array) -> Array:
        if self.scale is None:
            return x
        # A channel whose scale is 0 holds only zeros.
        steps = ops.where(self.scale == 0, 0, wide(x) / self.scale)
        if self.codes != UINT8:
            return encode(steps, None, self.codes)
        nibbles = ops.astype(ops.clip(ops.round(steps), -8, 7) + 8, UINT8)
        return regroup(nibbles, 4, 8, (x.shape[-1] + 1) // 2)

    def decode(self, codes: Array) -> Array:
        if self.scale is None:
            return codes
        if self.codes == UINT8:
            codes = ops.astype(regroup(codes, 8, 4, 2 * codes.shape[-1]), "int8") - 8
        return ops.astype(dequantize(codes, self.scale), self.real)


def _cache_format(
    letter: str, new: Array, past: Array | None, quant_type: str, scale: Array | None, bits: int
) -> _CacheFormat:
    """Codes of 8 bits are int8 or float8. Those of 4 bits come two to a uint8, each plus 8."""
    shapes = {"NONE": None, "PER_TENSOR": (), "PER_CHANNEL": (new.shape[1], 1, new.shape[3])}
    shape = chosen(shapes, quant_type.upper(), f"{letter}_quant_type")
    if shape is None:
        return _CacheFormat(new.dtype, new.dtype)
    if scale is None or bits not in _CACHE_TYPES:
        raise InvalidAttribute(
            f"{letter}_quant_type needs {letter}_scale, and a kv_cache_bit_width of 4 or 8"
        )
    codes = np.dtype(_CACHE_TYPES[bits][0]) if past is None else past.dtype
    if codes.name not in _CACHE_TYPES[bits]:
        raise TypeRule(f"a cache of {codes} cannot have a kv_cache_bit_width of {bits}")
    return _CacheFormat(new.dtype, codes, ops.reshape(scale, shape))


def _query_groups(q: Array, k: Array | None, v: Array | None, count: int, shared: int) -> list[Array]:
    if k is None and v is None:
        packed = attention_parts.split_heads(q, count + 2 * shared, "the packed query")
        return ops.split_sizes(packed, [count, shared, shared], 1)
    if k is None or v is None:
        raise InvalidAttribute("key and value must be given together")
    return [
        attention_parts.split_heads(*each)
        for each in ((q, count, "query"), (k, shared, "key"), (v, shared, "value"))
    ]


def _fits(size: Dim, room: Dim) -> bool:
    if not recorder().has_variants:
        return dims.at_most(size, room)
    return specialize([(size, room)], lambda: f"{size} positions do not fit in {room}")


def _up_to(cache: Array, lengths: Array) -> Array:
    """With zeros after each row's length."""
    kept = ops.iota(cache.shape[2])[:, None] < attention_parts.per_row(lengths)
    return ops.where(kept, cache, ops.zeros((), cache.dtype))


def _scattered(past: Array | None, new: Array, earlier: Array, total: Dim) -> Array:
    """The new positions after each row's earlier ones, where there is room. The other slots stay."""
    assert past is not None
    attention_parts.appended(past, new, "the past")  # For its checks.
    batch, count, length, features = past.shape
    starts = ops.reshape(ops.iota(batch * count), (batch, count, 1)) * length + earlier[:, None, None]
    slots = ops.reshape(past, (batch * count * length, features))
    return ops.reshape(ops.scatter(slots, starts + ops.iota(new.shape[2]), new), past.shape)


def _copied(past: Array | None, new: Array, earlier: Array, total: Dim) -> Array:
    """As `_written`, in one pass over the past. The new positions must fit in `total`."""
    if past is None:
        return _written(past, new, earlier, total)
    attention_parts.appended(past, new, "the past")
    held = past.shape[2]
    # Looking up checks that the past holds the earlier positions.
    first = rows(ops.iota(held + 1), earlier)
    more = ops.zeros(with_size(past.shape, 2, dims.maximum(held, total) - held), past.dtype)
    return _scattered(ops.concat([_up_to(past, first), more], axis=2), new, first, total)


def _written(past: Array | None, new: Array, earlier: Array, total: Dim) -> Array:
    """A cache with the new positions after each row's earlier ones, and then zeros.

    It keeps the length of a past that was allocated in advance, and otherwise grows to `total`.
    """
    batch, count, _, features = new.shape
    held = 0 if past is None else past.shape[2]
    zero = ops.zeros((batch, count, 1, features), new.dtype)
    source = attention_parts.appended(past, ops.concat([new, zero], axis=2), "the past")
    # Looking up checks that the past holds the earlier positions.
    first = rows(ops.iota(held + 1), earlier)[:, None]
    position = ops.iota(dims.maximum(held, total))
    return _gathered(source, ops.where(position < first, position, held + position - first))


def _gathered(x: Array, positions: Array) -> Array:
    """Each row's own positions, in all its heads. One beyond the end stands for the last."""
    batch, count, length, features = x.shape
    starts = ops.reshape(ops.iota(batch * count), (batch, count, 1)) * length
    indices = starts + ops.minimum(positions, length - 1)[:, None]
    return ops.take(ops.reshape(x, (batch * count * length, features)), indices, axis=0)


def _evicted(tokens: Array, capacity: Dim, window: int) -> Array:
    """How many of its tokens a cache has dropped. When it overflows, it drops all that no query can need."""
    ops.require(
        window, "is at most", capacity, lambda: f"a cache of {capacity} cannot hold a window of {window}"
    )
    at_once = capacity - window + 1
    return ops.maximum(tokens - window, 0) // at_once * at_once


def _columns_from(bias: Array, first: Array, count: Dim) -> Array:
    """`count` columns of a bias, which start at another place in each row of the batch."""
    check_shape(bias, "attention_bias", [None] * 4)
    columns = ops.broadcast_to(bias, (first.size, *bias.shape[1:])).mT
    return _gathered(columns, first[:, None] + ops.iota(count)).mT
