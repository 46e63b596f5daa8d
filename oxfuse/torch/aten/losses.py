"""Losses, with their gradients."""

import torch

from oxfuse import ops
from oxfuse.graph.dims import Dim
from oxfuse.ops import nn
from oxfuse.ops.array import Array
from oxfuse.torch.aten.checks import checked, require
from oxfuse.torch.aten.embeddings import never_negative
from oxfuse.torch.aten.table import rule
from oxfuse.torch.overrides import UNDECOMPOSED, describe_result

aten = torch.ops.aten

NONE, MEAN, SUM = range(3)


def _classes(x: Array, target: Array, weight: Array | None, ignored: Dim) -> tuple[int, Array, Array, Array]:
    """The axis of classes. Then, with that axis: each target, whether it counts, and its weight."""
    axis = min(x.ndim - 1, 1)
    target = ops.reshape(target, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    counts = ops.astype(target, "int64") != ignored
    target = never_negative(ops.where(counts, target, 0), x.shape[axis])
    weights = (
        ops.astype(counts, x.dtype) if weight is None else ops.where(counts, ops.take(weight, target), 0)
    )
    return axis, target, counts, weights


@rule("nll_loss_forward", "nll_loss2d_forward")
def nll_loss(x: Array, target: Array, weight: Array | None, reduction: int, ignored: Dim) -> list[Array]:
    axis, target, counts, weights = _classes(x, target, weight, ignored)
    losses, total = ops.where(counts, -ops.take_along_axis(x, target, axis) * weights, 0), ops.sum(weights)
    if reduction == NONE:
        return [losses, total if x.ndim == 1 else ops.zeros((), x.dtype)]
    return [ops.sum(losses) / total if reduction == MEAN else ops.sum(losses), total]


@rule("nll_loss_backward", "nll_loss2d_backward")
def nll_loss_backward(
    g: Array, x: Array, target: Array, weight: Array | None, reduction: int, ignored: Dim, total: Array
) -> Array:
    axis, target, counts, weights = _classes(x, target, weight, ignored)
    g = ops.reshape(g, target.shape) if reduction == NONE else g / total if reduction == MEAN else g
    return ops.where(counts & (ops.positions_along(x.shape, axis) == target), -g * weights, 0)


def _reduced(losses: Array, reduction: int) -> Array:
    return losses if reduction == NONE else ops.mean(losses) if reduction == MEAN else ops.sum(losses)


def _times(slopes: Array, g: Array, reduction: int, count: Dim | None = None) -> Array:
    """The gradient, from the slope of each of the `count` losses."""
    count = slopes.size if count is None else count
    return slopes * (g / ops.asarray(count, g.dtype) if reduction == MEAN else g)


def _weighted(losses: Array, weight: Array | None) -> Array:
    return losses if weight is None else losses * weight


@rule("mse_loss")
def mse_loss(x: Array, target: Array, reduction: int) -> Array:
    return _reduced(ops.square(x - target), reduction)


@rule("mse_loss_backward")
def mse_loss_backward(g: Array, x: Array, target: Array, reduction: int) -> Array:
    return _times((x - target) * 2, g, reduction)


@rule("smooth_l1_loss")
def smooth_l1_loss(x: Array, target: Array, reduction: int, beta: float) -> Array:
    require(beta >= 0, f"beta must be at least 0, unlike {beta}")
    d = abs(x - target)
    return _reduced(ops.where(d < beta, d * 0.5 * d / beta, d - beta / 2), reduction)


@rule("smooth_l1_loss_backward")
def smooth_l1_loss_backward(g: Array, x: Array, target: Array, reduction: int, beta: float) -> Array:
    d = x - target
    return _times(ops.where(abs(d) < beta, d / beta, ops.sign(d)), g, reduction)


@rule("huber_loss")
def huber_loss(x: Array, target: Array, reduction: int, delta: float) -> Array:
    require(delta > 0, f"delta must be positive, unlike {delta}")
    d = abs(x - target)
    return _reduced(ops.where(d < delta, d * 0.5 * d, (d - delta / 2) * delta), reduction)


@rule("huber_loss_backward")
def huber_loss_backward(g: Array, x: Array, target: Array, reduction: int, delta: float) -> Array:
    return _times(ops.clip(x - target, -delta, delta), g, reduction)


@rule("soft_margin_loss")
def soft_margin_loss(x: Array, target: Array, reduction: int) -> Array:
    return _reduced(nn.softplus(-(x * target)), reduction)


@rule("soft_margin_loss_backward")
def soft_margin_loss_backward(g: Array, x: Array, target: Array, reduction: int) -> Array:
    return _times(-target * nn.sigmoid(-(x * target)), g, reduction)


@rule("binary_cross_entropy")
def binary_cross_entropy(x: Array, target: Array, weight: Array | None, reduction: int) -> Array:
    """As in PyTorch, no logarithm is below -100."""
    valid = (ops.minimum(x, target) >= 0) & (ops.maximum(x, target) <= 1)
    x = checked(x, valid, "all elements of input and target should be between 0 and 1")
    losses = (target - 1) * ops.maximum(ops.log1p(-x), -100) - target * ops.maximum(ops.log(x), -100)
    return _reduced(_weighted(losses, weight), reduction)


@rule("binary_cross_entropy_backward")
def binary_cross_entropy_backward(
    g: Array, x: Array, target: Array, weight: Array | None, reduction: int
) -> Array:
    return _times(_weighted((x - target) / ops.maximum((1 - x) * x, 1e-12), weight), g, reduction)


@rule("binary_cross_entropy_with_logits")
def logistic_loss(
    x: Array, target: Array, weight: Array | None, positive: Array | None, reduction: int
) -> Array:
    losses = (1 - target) * nn.softplus(x) + _weighted(target, positive) * nn.softplus(-x)
    return _reduced(_weighted(losses, weight), reduction)


UNDECOMPOSED.extend([aten.multi_margin_loss.default, aten.multilabel_margin_loss_forward.default])
for _operator in (aten.multi_margin_loss_backward, aten.multilabel_margin_loss_backward):
    describe_result(_operator.default, lambda g, x, *_: x.new_empty(x.shape))


def _as_rows(x: Array) -> Array:
    return x if x.ndim == 2 else ops.reshape(x, (1, x.size))


def _margins(x: Array, target: Array, margin: float, weight: Array | None) -> tuple[Array, Array, Array]:
    """By how much each class comes too near to the target, where the target is, and each row's factor."""
    x = _as_rows(x)
    target = never_negative(ops.reshape(target, (x.shape[0], 1)), x.shape[1])
    chosen = ops.iota(x.shape[1]) == target
    excess = ops.where(chosen, 0, ops.maximum(margin - ops.take_along_axis(x, target) + x, 0))
    factor = ops.ones((), x.dtype) if weight is None else ops.take(weight, target)
    return excess, chosen, factor / ops.asarray(x.shape[1], x.dtype)


@rule("multi_margin_loss")
def multi_margin_loss(
    x: Array, target: Array, power: int, margin: float, weight: Array | None, reduction: int
) -> Array:
    excess, _, factor = _margins(x, target, margin, weight)
    return _reduced(ops.sum(excess if power == 1 else excess * excess, 1, keepdims=True) * factor, reduction)


@rule("multi_margin_loss_backward")
def multi_margin_loss_backward(
    g: Array, x: Array, target: Array, power: int, margin: float, weight: Array | None, reduction: int
) -> Array:
    excess, chosen, factor = _margins(x, target, margin, weight)
    slopes = ops.sign(excess) if power == 1 else excess * 2
    slopes = ops.where(chosen, -ops.sum(slopes, 1, keepdims=True), slopes) * factor
    return ops.reshape(_times(slopes, ops.reshape(g, (g.size, 1)), reduction, slopes.shape[0]), x.shape)


def _label_margins(x: Array, target: Array) -> tuple[Array, Array, Array]:
    """The excess of each class over each label as [rows, labels, classes], the labels, and their classes."""
    x, target = _as_rows(x), _as_rows(target)
    target = checked(target, (target >= -1) & (target < x.shape[1]), "a target is out of range")
    counts = ops.cumulative_sum(target < 0, 1) == 0
    labels = ops.where(counts, target, 0)
    chosen = ops.scatter_along_axis(ops.zeros(x.shape, "bool"), labels, counts, combine="add")
    excess = ops.maximum(1 - ops.take_along_axis(x, labels)[..., None] + x[:, None], 0)
    return ops.where(counts[..., None] & ~chosen[:, None], excess, 0), labels, chosen


@rule("multilabel_margin_loss_forward")
def multilabel_margin_loss(x: Array, target: Array, reduction: int) -> list[Array]:
    excess, _, chosen = _label_margins(x, target)
    return [_reduced(ops.sum(excess, (1, 2)) / ops.asarray(excess.shape[2], x.dtype), reduction), chosen]


@rule("multilabel_margin_loss_backward")
def multilabel_margin_loss_backward(
    g: Array, x: Array, target: Array, reduction: int, chosen: Array
) -> Array:
    excess, labels, _ = _label_margins(x, target)
    active, (rows, classes) = ops.sign(excess), labels.shape
    slopes = ops.scatter_along_axis(ops.sum(active, 1), labels, -ops.sum(active, 2), combine="add")
    slopes = slopes / ops.asarray(classes, x.dtype)
    return ops.reshape(_times(slopes, ops.reshape(g, (g.size, 1)), reduction, rows), x.shape)
