"""Attention over a range of keys for each query, which builds no mask."""

import math

from oxfuse.graph.dtypes import FLOAT32, INT64
from oxfuse.ops import reductions
from oxfuse.ops.array import Array
from oxfuse.ops.creation import iota
from oxfuse.ops.elementwise import equal, where
from oxfuse.ops.functions import exp
from oxfuse.ops.promotion import Operand, asarray
from oxfuse.ops.recording import emit, known_numbers, recorder, with_custom_vjp
from oxfuse.ops.shapes import broadcast_to, expand_dims


def masked_softmax(scores: Array) -> Array:
    """Softmax over the last axis, in which a row of only -inf gives +0."""
    top = reductions.max(scores, -1, keepdims=True)
    e = exp(scores - top)
    weights = where(equal(top, -math.inf), 0, e / reductions.sum(e, -1, keepdims=True))
    return with_custom_vjp("softmax", weights, scores, axis=-1)


def attend(
    q: Array,
    k: Array,
    v: Array,
    starts: Operand,
    ends: Operand,
    key_scale: Operand = 1,
    additive: bool = False,
) -> Array:
    """`softmax(q @ (k * key_scale)ᵀ) @ v`, in which each query sees the keys from `starts` up to `ends`.

    Those two broadcast against the rows of `q`. Other keys have no effect, unless the mask is `additive`.
    """
    ranges = [expand_dims(asarray(x, INT64), -1) for x in (starts, ends)]
    operands = q, k, v, *ranges, asarray(key_scale, q.dtype)
    if additive and (q.dtype != FLOAT32 or recorder().differentiates):
        return with_a_mask(*operands)
    return emit("attend", *operands, additive=additive)


def with_a_mask(q: Array, k: Array, v: Array, starts: Array, ends: Array, key_scale: Array) -> Array:
    """What the primitive computes if its mask is additive."""
    return masked_softmax(add_range_mask(q @ _scaled(k, key_scale).mT, starts, ends)) @ v


def add_range_mask(scores: Array, starts: Array, ends: Array, bias: Array | None = None) -> Array:
    """`scores + (bias + mask)`, where the mask is 0 from `starts` up to `ends`, and -inf elsewhere."""
    keys = iota(scores.shape[-1])
    if not recorder().differentiates:
        # With the shape of the scores, the mask fuses with them and is never stored.
        keys = broadcast_to(keys, scores.shape)
    known = known_numbers(starts)
    inside = keys < ends if known is not None and not known.any() else (starts <= keys) & (keys < ends)
    mask = where(inside, asarray(0, scores.dtype), -math.inf)
    return scores + (mask if bias is None else bias + mask)


def _scaled(k: Array, scale: Array) -> Array:
    return k if known_numbers(scale) == 1 else k * scale
