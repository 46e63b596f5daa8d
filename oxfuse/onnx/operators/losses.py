"""Losses of classifiers."""

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph.dims import show
from oxfuse.graph.dtypes import INT64
from oxfuse.onnx.operators.operands import same_type, wide
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops import nn
from oxfuse.ops.array import Array


@operator("NegativeLogLikelihoodLoss", since=12)
@ops.widened
def negative_log_likelihood_loss(
    input: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Array:
    same_type(input, weight)
    if reduction not in ("none", "sum", "mean"):
        raise InvalidAttribute(f"reduction is none, sum or mean, not {reduction!r}")
    rows = ops.moveaxis(input, 1, -1)
    *shape, classes = rows.shape
    for have, want in zip((target.ndim, *target.shape), (len(shape), *shape)):
        ops.require(
            have, "equals", want, lambda: f"labels {show(target.shape)} do not fit {show(input.shape)}"
        )
    counted = ops.ones(shape, bool) if ignore_index is None else ops.astype(target, INT64) != ignore_index
    labels = ops.take(ops.iota(classes), ops.where(counted, target, 0))
    picked = ops.take(rows, ops.reshape(ops.iota(target.size), shape) * classes + labels)
    weights = ops.where(
        counted, ops.asarray(1, input.dtype) if weight is None else ops.take(weight, labels), 0
    )
    losses = ops.where(counted, -picked * weights, 0)
    if reduction == "none":
        return losses
    return ops.sum(losses) if reduction == "sum" else ops.sum(losses) / ops.sum(weights)


@operator("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy_loss(
    scores: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[Array]:
    same_type(scores, weights)
    logs = nn.log_softmax(wide(scores), 1)
    loss = negative_log_likelihood_loss(logs, labels, weights, ignore_index=ignore_index, reduction=reduction)
    return [ops.astype(each, scores.dtype) for each in (loss, logs)]
