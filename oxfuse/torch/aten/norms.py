"""Layer, group, batch and RMS norms, with their gradients."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.ops import nn
from oxfuse.ops.array import Array
from oxfuse.torch.aten.checks import require
from oxfuse.torch.aten.table import Operator, Result, decomposition, only_wanted, rule
from oxfuse.torch.overrides import override

aten = torch.ops.aten


def _moments(x: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    mean = ops.mean(x, axes, keepdims=True)
    d = x - mean
    return mean, ops.mean(d * d, axes, keepdims=True)


def _last(x: Array, count: int) -> range:
    return range(x.ndim - count, x.ndim)


def _through_norm(g: Array, normal: Array, inverse: Array, axes: Sequence[int]) -> Array:
    """The gradient for what was normalized, given that for the normal values."""
    means = [ops.mean(each, axes, keepdims=True) for each in (g, g * normal)]
    return (g - means[0] - normal * means[1]) * inverse


@rule("native_layer_norm")
def layer_norm(x: Array, shape: Shape, weight: Array | None, bias: Array | None, eps: float) -> list[Array]:
    axes = _last(x, len(shape))
    mean, variance = _moments(x, axes)
    return [nn.layer_norm(x, weight, bias, axis=axes, eps=eps), mean, 1 / ops.sqrt(variance + eps)]


@rule("native_layer_norm_backward")
def layer_norm_backward(
    g: Array,
    x: Array,
    shape: Shape,
    mean: Array,
    inverse: Array,
    weight: Array | None,
    bias: Array | None,
    mask: Sequence[bool],
) -> list[Array | None]:
    rows, normal = range(x.ndim - len(shape)), (x - mean) * inverse
    for_x = _through_norm(g if weight is None else g * weight, normal, inverse, _last(x, len(shape)))
    return only_wanted(mask, for_x, ops.sum(g * normal, rows), ops.sum(g, rows))


def _grouped(x: Array, groups: int) -> Array:
    return ops.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))


@rule("native_group_norm")
def group_norm(
    x: Array, weight: Array | None, bias: Array | None, n: Dim, c: Dim, pixels: Dim, groups: int, eps: float
) -> list[Array]:
    mean, variance = _moments(_grouped(x, groups), range(2, x.ndim + 1))
    return [nn.group_norm(x, groups, weight, bias, eps=eps), mean, 1 / ops.sqrt(variance + eps)]


@rule("native_group_norm_backward")
def group_norm_backward(
    g: Array,
    x: Array,
    mean: Array,
    inverse: Array,
    weight: Array | None,
    n: Dim,
    c: Dim,
    pixels: Dim,
    groups: int,
    mask: Sequence[bool],
) -> list[Array | None]:
    mean, inverse = (ops.reshape(each, (n, groups, *[1] * (x.ndim - 1))) for each in (mean, inverse))
    normal, others = (_grouped(x, groups) - mean) * inverse, _all_but_channels(x)
    inner = _grouped(g if weight is None else g * nn.per_channel(weight, x), groups)
    for_x = _through_norm(inner, normal, inverse, range(2, x.ndim + 1))
    return only_wanted(mask, for_x, ops.sum(g * ops.reshape(normal, x.shape), others), ops.sum(g, others))


def _all_but_channels(x: Array) -> list[int]:
    return [0, *range(2, x.ndim)]


def _by_channel(x: Array, *vectors: Array | None) -> list[Any]:
    return [None if each is None else nn.per_channel(each, x) for each in vectors]


def _of_the_batch(
    x: Array, weight: Array | None, bias: Array | None, eps: float
) -> tuple[list[Array], Array]:
    mean, variance = _moments(x, _all_but_channels(x))
    y = nn.batch_norm(x, mean, variance, *_by_channel(x, weight, bias), eps=eps)
    return [y, mean, 1 / ops.sqrt(variance + eps)], variance


@rule("_native_batch_norm_legit.no_stats")
def batch_norm_untracked(
    x: Array, weight: Array | None, bias: Array | None, training: bool, momentum: float, eps: float
) -> list[Array]:
    return _of_the_batch(x, weight, bias, eps)[0]


@rule("_native_batch_norm_legit_no_training")
def batch_norm_frozen(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    mean: Array,
    variance: Array,
    momentum: float,
    eps: float,
    result: Sequence[Result],
) -> list[Array]:
    y = nn.batch_norm(x, *_by_channel(x, mean, variance, weight, bias), eps=eps)
    # The gradient reads the running statistics, so these two are only there.
    return [y, *(ops.zeros(each.shape, each.dtype) for each in result[1:3])]


@rule("_native_batch_norm_legit_functional")
def batch_norm(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    mean: Array,
    variance: Array,
    training: bool,
    momentum: float,
    eps: float,
    result: Sequence[Result],
) -> list[Array]:
    if not training:
        return [*batch_norm_frozen(x, weight, bias, mean, variance, momentum, eps, result), mean, variance]
    found, biased = _of_the_batch(x, weight, bias, eps)
    count = ops.asarray(dims.product(x.shape[axis] for axis in _all_but_channels(x)), x.dtype)
    news = found[1], biased * (count / (count - 1))
    return found + [old * (1 - momentum) + new.ravel() * momentum for old, new in zip((mean, variance), news)]


@decomposition("native_batch_norm")
def _declaring_what_it_writes(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, momentum: float, eps: float
) -> Any:
    if mean is None and variance is None:
        return aten._native_batch_norm_legit(x, weight, bias, training, momentum, eps)
    if training:
        return aten._native_batch_norm_legit(x, weight, bias, mean, variance, training, momentum, eps)
    return aten._native_batch_norm_legit_no_training(x, weight, bias, mean, variance, momentum, eps)


@rule("native_batch_norm_backward")
def batch_norm_backward(
    g: Array,
    x: Array,
    weight: Array | None,
    running_mean: Array | None,
    running_variance: Any,
    mean: Array | None,
    inverse: Array | None,
    training: bool,
    eps: float,
    mask: Sequence[bool],
) -> list[Array | None]:
    statistics = (mean, inverse) if training else (running_mean, 1 / ops.sqrt(running_variance + eps))
    middle, factor, scale = _by_channel(x, *statistics, weight)
    normal, others = (x - middle) * factor, _all_but_channels(x)
    for_weight, for_bias = (ops.sum(each, others, keepdims=True) for each in (g * normal, g))
    if training:
        count = ops.asarray(dims.product(x.shape[axis] for axis in others), x.dtype)
        g = g - for_bias / count - normal * (for_weight / count)
    return only_wanted(mask, g * (factor if scale is None else factor * scale), for_weight, for_bias)


def _rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> tuple[Tensor, Tensor]:
    """The result, and the root mean square."""
    require(len(shape) > 0, "normalized_shape must have at least one size")
    if [*x.shape[x.ndim - len(shape) :]] != [*shape] or (weight is not None and [*weight.shape] != [*shape]):
        raise RuntimeError(
            f"the input must end in, and the weight must have, the normalized_shape {[*shape]}"
        )
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    eps = torch.finfo(wide.dtype).eps if eps is None else eps
    root = torch.sqrt((wide * wide).mean(tuple(range(-len(shape), 0)), keepdim=True) + eps)
    return (wide / root if weight is None else wide / root * weight).to(x.dtype), root


@override(aten.rms_norm.default)
def rms_norm(*args: Any) -> Tensor:
    return _rms_norm(*args)[0]


@override(aten._fused_rms_norm.default)
def fused_rms_norm(*args: Any) -> tuple[Tensor, Tensor]:
    y, root = _rms_norm(*args)
    return y, root.reciprocal()


@override(aten._weight_norm.default)
def weight_norm(v: Tensor, g: Tensor, axis: int = 0) -> Tensor:
    """An axis of -1 means one norm for the whole."""
    wide = v.to(torch.promote_types(v.dtype, torch.float32))
    return (wide * (g / torch.norm_except_dim(wide, 2, axis))).to(v.dtype)


def _saving_float32(operator: Operator) -> None:
    """In a compiled graph PyTorch would round the saved statistics of narrow floats, on some devices."""
    composite = partial(operator._op_dk, torch._C.DispatchKey.CompositeImplicitAutograd)

    @override(operator)
    def widened(*args: Any) -> Any:
        if args[0].dtype not in (torch.float16, torch.bfloat16) or not torch.is_grad_enabled():
            return composite(*args)
        wide = [x.float() if isinstance(x, Tensor) else x for x in args]
        y = composite(*wide).to(args[0].dtype)
        if operator is aten.batch_norm.default and args[5]:
            for running, updated in zip(args[3:5], wide[3:5]):
                if running is not updated:
                    running.copy_(updated)
        return y


for _operator in (aten.layer_norm.default, aten.group_norm.default, aten.batch_norm.default):
    _saving_float32(_operator)


@decomposition("_batch_norm_no_update")
def _with_a_reserve(x: Tensor, *rest: Any) -> Any:
    return *aten._native_batch_norm_legit_no_training(x, *rest), x.new_empty(0, dtype=torch.uint8)


@decomposition("_batch_norm_with_update_functional")
def _updating_with_a_reserve(x: Tensor, *rest: Any) -> Any:
    *results, mean, variance = aten._native_batch_norm_legit_functional(x, *rest[:4], True, *rest[4:])
    return *results, x.new_empty(0, dtype=torch.uint8), mean, variance


@decomposition("batch_norm_backward")
def _without_the_reserve(*args: Any) -> Any:
    return aten.native_batch_norm_backward(*args[:-1])
