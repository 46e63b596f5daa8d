"""Connectionist temporal classification: the loss and its gradient, by the forward-backward algorithm."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from oxfuse import ops
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import INT64
from oxfuse.ops.array import Array
from oxfuse.torch.aten.checks import checked, require
from oxfuse.torch.aten.embeddings import never_negative
from oxfuse.torch.aten.table import NATIVE, Result, rule

# For CUDA tensors, PyTorch asks. The answer is no, since cuDNN is switched off.
NATIVE.update(["_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"])


class _Lattice(NamedTuple):
    """The states of each row are its labels, with a blank before, between and after them."""

    labels: Array
    """[rows, states]"""
    emissions: Array
    """[steps, rows, states]: each label's log-probability."""
    live: Array
    """[steps, rows, 1]: whether the row has this step."""
    skips: Array
    """Whether a state can be reached from the one two before it."""
    final: Array
    """0 in the two states where a path may end, and -inf in the others."""


def _lattice(x: Array, targets: Array, steps: Any, lengths: Any, blank: int, states: Dim | None) -> _Lattice:
    ops.require(x.ndim, "equals", 3, lambda: "log_probs must be [steps, rows, classes]")
    require(0 <= blank < int(x.shape[2]) and targets.ndim in (1, 2), "blank or targets do not fit log_probs")
    steps, lengths = (ops.reshape(ops.asarray(each, INT64), (x.shape[1], 1)) for each in (steps, lengths))
    steps = checked(steps, (steps >= 0) & (steps <= x.shape[0]), "an input length lies outside log_probs")
    total = ops.sum(lengths) == targets.size if targets.ndim == 1 else lengths <= targets.shape[1]
    lengths = checked(lengths, (lengths >= 0) & total, "the target lengths do not fit the targets")
    state = ops.iota(2 * ops.measure(ops.maximum(ops.max(lengths), 0)) + 1 if states is None else states)

    if targets.ndim == 1:
        starts = ops.cumulative_sum(lengths, 0) - lengths
    else:
        starts = ops.iota(x.shape[1])[:, None] * targets.shape[1]
    flat = ops.concat([ops.astype(targets, INT64), ops.asarray([blank])], axis=None)
    labels = ops.take(flat, ops.where((state % 2 == 1) & (state < 2 * lengths), starts + state // 2, -1))
    return _Lattice(
        labels,
        ops.take_along_axis(x, never_negative(labels, x.shape[2])[None], 2),
        ops.iota(x.shape[0])[:, None, None] < steps,
        labels != _moved(labels, 2, blank),
        ops.where((state == 2 * lengths) | (state == 2 * lengths - 1), ops.zeros((), x.dtype), -math.inf),
    )


def _moved(x: Array, by: int, fill: float = -math.inf) -> Array:
    """Towards later states, or earlier ones if `by` is negative."""
    padded = ops.pad(x, [(0, 0), (max(by, 0), max(-by, 0))], constant_values=fill)
    return ops.window(padded, 1, max(-by, 0), x.shape[1])


def _log_sum(a: Array, b: Array, c: Array) -> Array:
    top = ops.maximum(ops.maximum(a, b), c)
    top = ops.where(top == -math.inf, 0, top)
    return ops.log(ops.exp(a - top) + ops.exp(b - top) + ops.exp(c - top)) + top


@rule("_ctc_loss")
def ctc_loss(
    x: Array,
    targets: Array,
    steps: Any,
    lengths: Any,
    blank: int,
    zero_infinity: bool,
    result: Sequence[Result] | None,
) -> list[Array]:
    lattice = _lattice(x, targets, steps, lengths, blank, result[1].shape[2] if result else None)

    def advance(carried: list[Array], step: list[Array]) -> tuple[list[Array], list[Array]]:
        (alpha,), (emission, live) = carried, step
        reached = _log_sum(alpha, _moved(alpha, 1), ops.where(lattice.skips, _moved(alpha, 2), -math.inf))
        alpha = ops.where(live, reached + emission, alpha)
        return [alpha], [alpha]

    start = ops.where(ops.iota(lattice.final.shape[1]) == 0, ops.zeros_like(lattice.final), -math.inf)
    (last,), (alphas,) = ops.scan(advance, [start], [lattice.emissions, lattice.live])
    ends = last + lattice.final
    top = ops.max(ends, 1, keepdims=True)
    top = ops.where(top == -math.inf, 0, top)
    return [0 - (ops.log(ops.sum(ops.exp(ends - top), 1)) + top[:, 0]), ops.swapaxes(alphas, 0, 1)]


@rule("_ctc_loss_backward")
def ctc_loss_backward(
    g: Array,
    x: Array,
    targets: Array,
    steps: Any,
    lengths: Any,
    loss: Array,
    alphas: Array,
    blank: int,
    zero_infinity: bool,
) -> Array:
    """As PyTorch's, it is the gradient for the logits whose log-softmax is `x`."""
    lattice = _lattice(x, targets, steps, lengths, blank, alphas.shape[2])

    def retreat(carried: list[Array], step: list[Array]) -> tuple[list[Array], list[Array]]:
        (beta,), (emission, live) = carried, step
        later = beta + emission
        reached = _log_sum(later, _moved(later, -1), _moved(ops.where(lattice.skips, later, -math.inf), -2))
        return [ops.where(live, reached, beta)], [beta]

    _, (betas,) = ops.scan(retreat, [lattice.final], [lattice.emissions, lattice.live], reverse=True)
    visits = ops.exp(ops.swapaxes(alphas, 0, 1) + betas + loss[:, None])
    expected = ops.scatter_along_axis(ops.zeros_like(x), lattice.labels[None], visits, 2, combine="add")
    counts = lattice.live & (loss[:, None] != math.inf) if zero_infinity else lattice.live
    return ops.where(counts, (ops.exp(x) - expected) * g[:, None], 0)
