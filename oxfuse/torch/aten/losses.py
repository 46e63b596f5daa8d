"""Losses, with their gradients."""

from oxfuse import ops
from oxfuse.graph.dims import Dim
from oxfuse.ops.array import Array
from oxfuse.torch.aten.embeddings import never_negative
from oxfuse.torch.aten.table import rule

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
