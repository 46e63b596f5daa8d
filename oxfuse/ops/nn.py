"""The contract's composites. Each expands into primitives in exactly the order of its definition."""

import math

from oxfuse.errors import InvalidAttribute, TypeRule
from oxfuse.graph import dims
from oxfuse.graph.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, INTEGERS
from oxfuse.numerics.reductions import CHUNK
from oxfuse.ops import mixed, reductions
from oxfuse.ops.array import Array
from oxfuse.ops.attention import add_range_mask, attend
from oxfuse.ops.attention import masked_softmax as masked_softmax
from oxfuse.ops.axes import Axes, normal_axis
from oxfuse.ops.convolution import spatial
from oxfuse.ops.creation import iota
from oxfuse.ops.elementwise import clip, equal, maximum, sqrt, where
from oxfuse.ops.functions import erf, exp, expm1, log1p, tanh
from oxfuse.ops.layers import avg_pool, conv, conv_transpose, max_pool
from oxfuse.ops.promotion import Operand, asarray, astype, promote_to_float, widened
from oxfuse.ops.recording import default_float, require, with_custom_vjp
from oxfuse.ops.shapes import expand_dims, reshape, take
from oxfuse.ops.statistics import distance_below_max, shift_invariant

__all__ = [
    "attention",
    "avg_pool",
    "batch_norm",
    "conv",
    "conv_transpose",
    "elu",
    "embedding",
    "gelu",
    "group_norm",
    "hardswish",
    "instance_norm",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "max_pool",
    "mish",
    "relu",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]


def _floats(x: Operand) -> Array:
    return promote_to_float(x)[0]


def _logits(x: Operand, axis: Axes) -> Array:
    """As floats. Large integers lose their maximum first, which a softmax subtracts anyway."""
    if mixed.may_round(x, FLOAT32):
        return 0 - astype(distance_below_max(asarray(x), axis), default_float())
    return _floats(x)


def relu(x: Operand, /) -> Array:
    """`maximum(x, +0)`"""
    x = asarray(x)
    return with_custom_vjp("relu", maximum(x, 0), x)


@widened
def sigmoid(x: Operand, /) -> Array:
    """`1 / (1 + exp(-x))`"""
    x = _floats(x)
    return with_custom_vjp("sigmoid", 1 / (1 + exp(-x)), x)


@widened
def softplus(x: Operand, /) -> Array:
    """`maximum(x, 0) + log1p(exp(-abs(x)))`"""
    x = _floats(x)
    return with_custom_vjp("softplus", maximum(x, 0) + log1p(exp(-abs(x))), x)


@widened
def silu(x: Operand, /) -> Array:
    """`x * sigmoid(x)`"""
    return _floats(x) * sigmoid(x)


@widened
def mish(x: Operand, /) -> Array:
    """`x * tanh(softplus(x))`"""
    return _floats(x) * tanh(softplus(x))


@widened
def hardswish(x: Operand, /) -> Array:
    """`x * clip(x * (1/6) + 0.5, 0, 1)`"""
    x = _floats(x)
    return x * clip(x * (1 / 6) + 0.5, 0, 1)


@widened
def leaky_relu(x: Operand, /, negative_slope: Operand = 0.01) -> Array:
    """`x * negative_slope` where `x < 0`, and elsewhere `x`."""
    x = asarray(x)
    return where(x < 0, x * negative_slope, x)


@widened
def elu(x: Operand, /, alpha: float = 1.0) -> Array:
    """`expm1(x) * alpha` where `x < 0`, and elsewhere `x`."""
    x = _floats(x)
    return where(x < 0, expm1(x) * alpha, x)


@widened
def gelu(x: Operand, /, approximate: str = "none") -> Array:
    """`x * (erf(x / √2) + 1) * 0.5`, or with `approximate="tanh"` the tanh form."""
    x = _floats(x)
    if approximate == "none":
        return x * (erf(x / math.sqrt(2)) + 1) * 0.5
    if approximate == "tanh":
        return x * (tanh((x + x**3 * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5
    raise InvalidAttribute(f"approximate is 'none' or 'tanh', not {approximate!r}")


@widened
def softmax(x: Operand, /, axis: Axes = -1) -> Array:
    """`e = exp(x - max(x))`; `e / sum(e)`"""
    x = _logits(x, axis)
    e = exp(x - reductions.max(x, axis, keepdims=True))
    return with_custom_vjp("softmax", e / reductions.sum(e, axis, keepdims=True), x, axis=axis)


@widened
def log_softmax(x: Operand, /, axis: int = -1) -> Array:
    """`d = x - max(x)`; `d - log1p(sum(e))`, where `e` is `exp(d)` with 0 at the arg-max."""
    x = _logits(x, axis)
    axis = normal_axis(axis, x.ndim)
    if x.size == 0:
        return x
    d = x - reductions.max(x, axis, keepdims=True)
    positions = reshape(iota(x.shape[axis]), (x.shape[axis],) + (1,) * (x.ndim - axis - 1))
    # Narrow indices compare twice as fast, but their cast would keep threads from sharing one long row.
    index = INT32 if dims.at_most(x.shape[axis], CHUNK) else INT64
    first, e = astype(reductions.argmax(x, axis, keepdims=True), index), exp(d)
    e = where(equal(astype(positions, index), first), 0, e)
    return with_custom_vjp("log_softmax", d - log1p(reductions.sum(e, axis, keepdims=True)), x, axis=axis)


def _affine(x: Array, scale: Operand | None, bias: Operand | None) -> Array:
    x = x if scale is None else x * scale
    return x if bias is None else x + bias


@widened
def layer_norm(
    x: Operand,
    /,
    scale: Operand | None = None,
    bias: Operand | None = None,
    *,
    axis: Axes = -1,
    eps: float = 1e-5,
) -> Array:
    """`d = x - mean(x)`; `d / sqrt(mean(d * d) + eps) * scale + bias`"""

    def normalized(x: Array) -> Array:
        return rms_norm(x - reductions.mean(x, axis, keepdims=True), axis=axis, eps=eps)

    return _affine(shift_invariant(normalized, x, axis, keepdims=True), scale, bias)


@widened
def rms_norm(x: Operand, /, scale: Operand | None = None, *, axis: Axes = -1, eps: float = 1e-5) -> Array:
    """`x / sqrt(mean(x * x) + eps) * scale`"""
    x = _floats(x)
    return _affine(x / sqrt(reductions.mean(x * x, axis, keepdims=True) + eps), scale, None)


@widened
def batch_norm(
    x: Operand,
    /,
    mean: Operand,
    var: Operand,
    scale: Operand | None = None,
    bias: Operand | None = None,
    *,
    eps: float = 1e-5,
) -> Array:
    """`(x - mean) / sqrt(var + eps) * scale + bias`, with ordinary broadcasting."""
    d = _floats(x) - mean
    if mixed.may_round(x, FLOAT32):
        d = where(mixed.split(x).fits(FLOAT32), d, astype(asarray(x) - asarray(mean, FLOAT64), d.dtype))
    return _affine(d / sqrt(_floats(var) + eps), scale, bias)


def per_channel(values: Operand, x: Array) -> Array:
    """One value for each channel of an image, in a shape that broadcasts against the image."""
    values, channels = asarray(values), x.shape[1] if x.ndim > 1 else 1
    require(values.size, "equals", channels, lambda: f"{values.size} values do not fit {channels} channels")
    return reshape(values, (channels, *[1] * (x.ndim - 2)))


def _channel_affine(x: Array, scale: Operand | None, bias: Operand | None) -> Array:
    return _affine(x, *(None if each is None else per_channel(each, x) for each in (scale, bias)))


@widened
def instance_norm(
    x: Operand, /, scale: Operand | None = None, bias: Operand | None = None, *, eps: float = 1e-5
) -> Array:
    """Layer norm over each channel of [batch, channels, *spatial], with a scale and a bias for each."""
    x = asarray(x)
    return _channel_affine(layer_norm(x, axis=range(2, 2 + len(spatial(x))), eps=eps), scale, bias)


@widened
def group_norm(
    x: Operand,
    /,
    groups: int,
    scale: Operand | None = None,
    bias: Operand | None = None,
    *,
    eps: float = 1e-5,
) -> Array:
    """Layer norm over each group of channels, which come second. Each channel has a scale and a bias."""
    x = asarray(x)
    channels = x.shape[normal_axis(1, x.ndim)]
    if groups < 1:
        raise InvalidAttribute(f"there cannot be {groups} groups")
    require(channels % groups, "equals", 0, lambda: f"{channels} channels do not make {groups} equal groups")
    grouped = reshape(x, (x.shape[0], groups, channels // groups, *x.shape[2:]))
    normal = layer_norm(grouped, axis=range(2, grouped.ndim), eps=eps)
    return _channel_affine(reshape(normal, x.shape), scale, bias)


def embedding(indices: Operand, table: Operand, /) -> Array:
    """The rows of `table` that `indices` name."""
    return take(table, indices, axis=0)


def attention_factors(q: Array, scale: Operand | None) -> tuple[Array, Array]:
    """What Q and K are multiplied by: `sqrt(scale)`, which defaults to 1/√features. Q takes its sign."""
    if scale is None:
        s = sqrt(1 / sqrt(asarray(q.shape[-1], q.dtype)))
        return s, s
    scale = asarray(scale, q.dtype)
    sign = where(scale < 0, asarray(-1, q.dtype), 1)
    s = sqrt(scale * sign)
    return s * sign, s


def attention_scores(q: Array, k: Array, scale: Operand | None) -> Array:
    for_q, for_k = attention_factors(q, scale)
    return (q * for_q) @ (k * for_k).mT


def additive_mask(mask: Array, like: Array) -> Array:
    """A boolean mask, true where attention is allowed, as 0 and -inf."""
    return where(mask, asarray(0, like.dtype), -math.inf) if mask.dtype == BOOL else mask


@widened
def attention(
    query: Operand,
    key: Operand,
    value: Operand,
    /,
    mask: Operand | None = None,
    *,
    scale: Operand | None = None,
    causal: bool = False,
) -> Array:
    """`softmax((Q * s) @ (K * s)ᵀ + mask) @ V` with `s = sqrt(scale)`; a fully masked row gives +0.

    The last two axes are positions and features. `scale` defaults to 1/√features. A boolean
    mask is true where attention is allowed. With `causal`, the last query sees every key and
    each earlier one sees one fewer, so a cache of earlier keys needs no mask of its own.
    """
    q, k, v = promote_to_float(query, key, value)
    if causal and mask is None and min(q.ndim, k.ndim, v.ndim) >= 2:
        for_q, for_k = attention_factors(q, scale)
        return attend(q * for_q, k * for_k, v, 0, _causal_ends(q, k), additive=True)
    scores = attention_scores(q, k, scale)
    if mask is not None:
        mask = asarray(mask)
        if mask.dtype in INTEGERS:
            # A tokenizer's ones and zeros, added to the scores, would hide nothing.
            raise TypeRule(f"a mask is bool, or floats to add, not {mask.dtype}; write `mask != 0`")
        scores = scores + additive_mask(mask, scores)
    if causal:
        scores = add_range_mask(scores, asarray(0), expand_dims(_causal_ends(q, k), 1))
    return masked_softmax(scores) @ v


def _causal_ends(q: Array, k: Array) -> Array:
    return iota(q.shape[-2]) + (k.shape[-2] - q.shape[-2] + 1)
