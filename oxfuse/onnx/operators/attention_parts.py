"""What the attention operators share. Tensors with heads are [batch, heads, positions, features]."""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph.dims import MAX_SIZE, Dim, show
from oxfuse.graph.dtypes import BOOL, FLOAT32, DType
from oxfuse.onnx.operators.operands import check_shape, same_type, wide
from oxfuse.ops import attention as ranged
from oxfuse.ops import nn
from oxfuse.ops.array import Array


def per_head(size: Dim, heads: Dim | None, what: str) -> Dim:
    if heads is None or (isinstance(heads, int) and heads < 1):
        raise InvalidAttribute(f"{what} needs a positive number of heads, not {heads}")
    ops.require(size % heads, "equals", 0, lambda: f"{what} cannot be shared among {heads} heads: {size}")
    return size // heads


def split_heads(x: Array, heads: Dim | None, what: str) -> Array:
    """Gives [batch, positions, heads * features] its heads. What has them already stays as it is."""
    check_shape(x, what, [None] * 3, [None] * 4)
    if x.ndim == 4:
        return x
    features = per_head(x.shape[2], heads, f"the width of {what}")
    return ops.swapaxes(ops.reshape(x, (*x.shape[:2], heads or 0, features)), 1, 2)


def merge_heads(x: Array) -> Array:
    batch, heads, positions, features = x.shape
    return ops.reshape(ops.swapaxes(x, 1, 2), (batch, positions, heads * features))


def appended(past: Array | None, new: Array, what: str) -> Array:
    if past is None:
        return new
    same_type(past, new)
    check_shape(past, what, (*new.shape[:2], None, new.shape[3]))
    return ops.concat([past, new], axis=2)


def per_row(x: Array) -> Array:
    """One number for each row of the batch, or one for all, shaped to broadcast against scores."""
    return ops.reshape(x, (x.size, 1, 1, 1))


def key_ranges(
    queries: Dim, keys: Dim, offset: Array | Dim, before: int, after: int, lengths: Array | None = None
) -> tuple[Array, Array]:
    """Where each query's keys start and end, within a row's length: [batch, 1, 1, queries].

    A query stands at `offset` plus its index, and sees so many keys `before` and `after` it. -1 is no limit.
    """
    own = ops.iota(queries) + offset
    starts = own - min(before, MAX_SIZE) if before >= 0 else ops.asarray(0)
    ends = own + (min(after, MAX_SIZE) + 1) if after >= 0 else ops.asarray(keys)
    return starts, ends if lengths is None else ops.minimum(ends, lengths)


class Attended(NamedTuple):
    """The result of attention, and the stages of its scores. Those that nobody reads cost nothing."""

    output: Array
    product: Array
    capped: Array
    masked: Array
    weights: Array


def attend(
    q: Array,
    k: Array,
    v: Array,
    masks: Sequence[Array | None],
    *,
    scale: float | None = None,
    softcap: float = 0.0,
    sink: Array | None = None,
    precision: DType = FLOAT32,
    ranges: tuple[Array, Array] | None = None,
    additive: bool = True,
) -> Attended:
    """The contract's attention, in which neighbouring query heads may share a head of keys and values.

    A boolean mask is true where attention is allowed. A head's `sink` is the score of one more
    key, which has no value. The softmax has at least the given `precision`.
    `ranges` are the last mask. Where they are the only one, the form is ranged and they are not `additive`,
    other keys have no effect.
    """
    same_type(q, k)
    check_heads(q, k, v)
    groups = k.shape[1]
    product = nn.attention_scores(by_group(wide(q), groups), by_group(wide(k), groups), scale)
    masked = capped = ops.tanh(product / softcap) * softcap if softcap > 0 else product
    shape = (*q.shape[:3], k.shape[2])
    terms = [by_group(_additive(mask, product, shape), groups) for mask in masks if mask is not None]
    bias = functools.reduce(operator.add, terms) if terms else None
    if ranges:
        starts, ends = (ops.expand_dims(x, -1) for x in ranges)
        masked = ops.broadcast_to(ranged.add_range_mask(capped, starts, ends, bias), product.shape)
    elif bias is not None:
        masked = capped + bias
    scores = ops.astype(masked, ops.result_type(masked, precision))
    if sink is None:
        weights = nn.masked_softmax(scores)
    else:
        weights = _softmax_beside(scores, by_group(ops.reshape(sink, (1, sink.size, 1, 1)), groups))
    weights = ops.astype(weights, product.dtype)
    values = by_group(ops.astype(v, product.dtype), groups)
    if ranges and bias is None and has_ranged_form(q, softcap, sink, precision):
        for_q, for_k = nn.attention_factors(wide(q), scale)
        query, key = by_group(wide(q), groups) * for_q, by_group(wide(k), groups)
        output = ranged.attend(query, key, values, *ranges, key_scale=for_k, additive=additive)
    else:
        output = weights @ values
    return Attended(*(ops.astype(ungrouped(x), q.dtype) for x in (output, product, capped, masked, weights)))


def has_ranged_form(q: Array, softcap: float, sink: Array | None, precision: DType = FLOAT32) -> bool:
    return not softcap > 0 and sink is None and ops.result_type(wide(q), precision) == FLOAT32


def check_heads(q: Array, k: Array, v: Array) -> None:
    check_shape(q, "the query", [None] * 4)
    check_shape(k, "the key", (q.shape[0], None, None, q.shape[3]))
    check_shape(v, "the value", (*k.shape[:3], None))
    per_head(q.shape[1], k.shape[1], "the number of query heads")


def by_group(x: Array, groups: Dim) -> Array:
    """Splits the heads into [groups, heads of a group], so that a shared head broadcasts."""
    batch, heads, *rest = x.shape
    return ops.reshape(x, (batch, *((1, 1) if heads == 1 else (groups, heads // groups)), *rest))


def ungrouped(x: Array) -> Array:
    batch, groups, heads, *rest = x.shape
    return ops.reshape(x, (batch, groups * heads, *rest))


def _additive(mask: Array, like: Array, shape: Sequence[Dim]) -> Array:
    """A mask as a term of the scores, with their rank, and either one head or all."""
    mask = nn.additive_mask(mask, like) if mask.dtype == BOOL else ops.astype(mask, like.dtype)
    if mask.ndim > len(shape):
        raise ShapeRule(f"a mask of shape {show(mask.shape)} does not fit scores of shape {show(shape)}")
    mask = ops.expand_dims(mask, range(len(shape) - mask.ndim))
    return ops.broadcast_to(mask, [1 if have == 1 else want for have, want in zip(mask.shape, shape)])


def _softmax_beside(scores: Array, sink: Array) -> Array:
    sink = ops.astype(sink, scores.dtype)
    top = ops.maximum(ops.max(scores, -1, keepdims=True), sink)
    e = ops.exp(scores - top)
    return e / (ops.sum(e, -1, keepdims=True) + ops.exp(sink - top))


@ops.widened
def rotate(x: Array, cos: Array, sin: Array, interleaved: int) -> Array:
    """Turns the first pairs of each head's features, by angles of the shape [batch, positions, pairs]."""
    pairs, features = cos.shape[-1], x.shape[-1]
    for table in (cos, sin):
        check_shape(table, "the angles", (None, x.shape[2], pairs))
    ops.require(2 * pairs, "is at most", features, lambda: f"{features} features do not hold {pairs} pairs")
    cos, sin = (ops.broadcast_to(t, (x.shape[0], *t.shape[1:]))[:, None] for t in (cos, sin))
    starts, step = ((0, 1), 2) if interleaved else ((0, pairs), 1)
    a, b = (ops.window(x, -1, start, pairs, step) for start in starts)
    parts = [a * cos - b * sin, a * sin + b * cos]
    if interleaved:
        parts = [ops.reshape(ops.stack(parts, axis=-1), (*x.shape[:-1], 2 * pairs))]
    if features != 2 * pairs:
        parts.append(ops.window(x, -1, 2 * pairs, features - 2 * pairs))
    return ops.concat(parts, axis=-1)
