"""Attention and rotary embeddings."""

import math

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import BOOL, FLOAT32, FLOAT64
from oxfuse.onnx.element_types import element_type
from oxfuse.onnx.operators import attention_parts
from oxfuse.onnx.operators.control import Body
from oxfuse.onnx.operators.lookup import rows
from oxfuse.onnx.operators.operands import check_shape, same_type, wide
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops import nn
from oxfuse.ops.array import Array


@operator("Attention", since=23)
def attention(
    q: Array,
    k: Array,
    v: Array,
    attn_mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    nonpad_kv_seqlen: Array | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    opset: int,
) -> list[Array]:
    if qk_matmul_output_mode not in range(4):
        raise InvalidAttribute(f"qk_matmul_output_mode is 0, 1, 2 or 3, not {qk_matmul_output_mode}")
    if min(left_window_size, right_window_size) < -1:
        raise InvalidAttribute("a window's size is -1, for no limit, or more")
    if (past_key is None) != (past_value is None):
        raise InvalidAttribute("past_key and past_value must be given together")
    if past_key is not None and nonpad_kv_seqlen is not None:
        raise InvalidAttribute("nonpad_kv_seqlen cannot be given with past_key")
    query = attention_parts.split_heads(q, q_num_heads, "Q")
    key = attention_parts.appended(past_key, attention_parts.split_heads(k, kv_num_heads, "K"), "past_key")
    value = attention_parts.appended(
        past_value, attention_parts.split_heads(v, kv_num_heads, "V"), "past_value"
    )

    queries, keys = query.shape[2], key.shape[2]
    masks = [attn_mask if attn_mask is None or opset < 24 else _covering(attn_mask, keys)]
    offset: Array | Dim = 0 if past_key is None else past_key.shape[2]
    lengths = None
    if nonpad_kv_seqlen is not None:
        lengths = attention_parts.per_row(nonpad_kv_seqlen)
        offset = lengths - queries
    window = left_window_size, 0 if is_causal else right_window_size
    ranged = max(window) >= 0 or lengths is not None
    ranges = attention_parts.key_ranges(queries, keys, offset, *window, lengths) if ranged else None
    precision = FLOAT64 if element_type(softmax_precision) == FLOAT64 else FLOAT32
    y, *stages = attention_parts.attend(
        query, key, value, masks, scale=scale, softcap=softcap, precision=precision, ranges=ranges
    )
    return [attention_parts.merge_heads(y) if q.ndim == 3 else y, key, value, stages[qk_matmul_output_mode]]


def _covering(mask: Array, keys: Dim) -> Array:
    """From opset 24, a mask that is too short hides the keys beyond its end."""
    if mask.ndim == 0 or mask.shape[-1] == keys:
        return mask
    length = mask.shape[-1]
    ops.require(length, "is at most", keys, lambda: f"attn_mask covers {length} keys, but there are {keys}")
    if mask.dtype != BOOL:
        mask = wide(mask)
    rest = ops.full((*mask.shape[:-1], keys - length), False if mask.dtype == BOOL else -math.inf, mask.dtype)
    return ops.concat([mask, rest], axis=-1)


@operator("ai.onnx.preview.FlexAttention")
def flex_attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    prob_mod: Body | None = None,
    scale: float | None = None,
    score_mod: Body | None = None,
    softmax_precision: int | None = None,
) -> Array:
    def modified(body: Body | None, x: Array) -> Array:
        if body is None:
            return x
        (y,) = body(x)
        same_type(x, y)
        check_shape(y, "a modifier's result", x.shape)
        return y

    same_type(q, k, v)
    attention_parts.check_heads(q, k, v)
    query, key, value = (attention_parts.by_group(wide(x), k.shape[1]) for x in (q, k, v))
    precision = query.dtype if softmax_precision is None else element_type(softmax_precision)
    scores = ops.astype(attention_parts.ungrouped(nn.attention_scores(query, key, scale)), precision)
    weights = ops.astype(nn.masked_softmax(wide(modified(score_mod, scores))), precision)
    weights = ops.astype(modified(prob_mod, weights), value.dtype)
    return ops.astype(
        attention_parts.ungrouped(attention_parts.by_group(weights, k.shape[1]) @ value), q.dtype
    )


@operator("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Array,
    cos_cache: Array,
    sin_cache: Array,
    position_ids: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: Dim | None = None,
    rotary_embedding_dim: Dim = 0,
) -> Array:
    same_type(x, cos_cache, sin_cache)
    split = attention_parts.split_heads(x, num_heads, "the input")
    pairs = (split.shape[3] if rotary_embedding_dim == 0 else rotary_embedding_dim) // 2
    cos, sin = (t if position_ids is None else rows(t, position_ids) for t in (cos_cache, sin_cache))
    check_shape(cos, "the cosines of the positions", (None, None, pairs))
    y = attention_parts.rotate(split, cos, sin, interleaved)
    return attention_parts.merge_heads(y) if x.ndim == 3 else y
