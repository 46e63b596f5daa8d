"""The loop of a recurrent layer as one operator, and its gradient as another.

The cells are written once for our arrays and PyTorch's tensors. On those, autograd can record each step.
"""

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from oxfuse import ops
from oxfuse.frontend.gradients.transforms import vjp
from oxfuse.ops import nn
from oxfuse.ops.array import Array
from oxfuse.torch.aten.table import rule

_OURS = SimpleNamespace(sigmoid=nn.sigmoid, tanh=ops.tanh, relu=nn.relu, where=ops.where)


def _gates(x: Any, count: int) -> list[Any]:
    size = x.shape[-1] // count
    return [x[..., i * size : (i + 1) * size] for i in range(count)]


def _lstm(xp: Any, given: Any, own: Any, h: Any, memory: Any) -> list[Any]:
    admit, keep, news, show = _gates(given + own, 4)
    memory = xp.sigmoid(keep) * memory + xp.sigmoid(admit) * xp.tanh(news)
    return [xp.sigmoid(show) * xp.tanh(memory), memory]


def _gru(xp: Any, given: Any, own: Any, h: Any) -> list[Any]:
    given, own = _gates(given, 3), _gates(own, 3)
    reset, update = (xp.sigmoid(given[i] + own[i]) for i in (0, 1))
    return [(1 - update) * xp.tanh(given[2] + reset * own[2]) + update * h]


_CELLS: dict[str, Callable[..., list[Any]]] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda xp, given, own, h: [xp.tanh(given + own)],
    "rnn_relu": lambda xp, given, own, h: [xp.relu(given + own)],
}
"""The next states, from the input's share of the gates, the hidden state's share, and the states."""


def _step(
    xp: Any, cell: str, weights: Sequence[Any], states: Sequence[Any], given: Any, live: Any = None
) -> list[Any]:
    """A row that is not `live` keeps its states."""
    r, bias, projection = weights
    own = states[0] @ r.mT
    h, *others = _CELLS[cell](xp, given, own if bias is None else own + bias, *states)
    new = [h if projection is None else h @ projection.mT, *others]
    return new if live is None else [xp.where(live, *pair) for pair in zip(new, states)]


_library = torch.library.Library("oxfuse", "FRAGMENT")
_SETTINGS = "str cell, bool reverse, Tensor? live, Tensor?[] operands"
_library.define(f"recurrence({_SETTINGS}) -> Tensor[]")
_library.define(f"recurrence_backward(Tensor[] gradients, Tensor[] history, {_SETTINGS}) -> Tensor[]")


@rule("oxfuse.recurrence")
def _scanned(cell: str, reverse: bool, live: Array | None, operands: Sequence[Any]) -> list[Array]:
    shares, r, bias, projection, *initial = operands

    def advance(states: list[Array], step: list[Array]) -> tuple[list[Array], list[Array]]:
        new = _step(_OURS, cell, (r, bias, projection), states, *step)
        return new, new

    return ops.scan(advance, initial, [shares] if live is None else [shares, live], reverse=reverse)[1]


@rule("oxfuse.recurrence_backward")
def _scanned_backward(
    gradients: Sequence[Array],
    history: Sequence[Array],
    cell: str,
    reverse: bool,
    live: Array | None,
    operands: Sequence[Any],
) -> list[Array]:
    """The gradient of a weight is one product, whose terms go through the steps from the first."""
    shares, r, bias, projection, *initial = operands
    count = len(initial)
    before = [
        ops.concat([x[1:], first[None]] if reverse else [first[None], x[:-1]])
        for first, x in zip(initial, history)
    ]
    owns = before[0] @ r.mT if bias is None else before[0] @ r.mT + bias

    def retreat(later: list[Array], step: list[Array]) -> tuple[list[Array], list[Array]]:
        totals = [carried + g for carried, g in zip(later, step)]
        for_h, *others = totals if live is None else [ops.where(step[-1], g, 0) for g in totals]
        (h, *_), pullback = vjp(partial(_CELLS[cell], _OURS), *step[count : 2 * count + 2])
        for_given, for_own, *earlier = pullback(
            [for_h if projection is None else for_h @ projection, *others]
        )
        earlier[0] = earlier[0] + for_own @ r
        if live is not None:
            earlier = [ops.where(step[-1], *pair) for pair in zip(earlier, totals)]
        return earlier, [for_given, for_own, for_h, h]

    steps = [*gradients, shares, owns, *before, *([] if live is None else [live])]
    for_initial, stacks = ops.scan(retreat, [*map(ops.zeros_like, initial)], steps, reverse=not reverse)
    for_own, for_h, h, earlier = (ops.merge_axes(x, 0, x.ndim - 1) for x in (*stacks[1:], before[0]))
    found = [stacks[0], for_own.mT @ earlier, ops.sum(for_own, 0), for_h.mT @ h, *for_initial]
    return [g for g, x in zip(found, operands) if x is not None]


@torch.library.register_fake("oxfuse::recurrence", lib=_library)  # type: ignore[untyped-decorator]
def _results(cell: str, reverse: bool, live: Tensor | None, operands: Sequence[Any]) -> list[Tensor]:
    return [x.new_empty((operands[0].shape[0], *x.shape)) for x in operands[4:]]


@torch.library.register_fake("oxfuse::recurrence_backward", lib=_library)  # type: ignore[untyped-decorator]
def _gradients(
    gradients: Any, history: Any, cell: str, reverse: bool, live: Any, operands: Sequence[Any]
) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in operands if x is not None]


def _in_steps(cell: str, reverse: bool, live: Tensor | None, *operands: Any) -> tuple[Tensor, ...]:
    shares, r, bias, projection, *states = operands
    steps, history = list(zip(shares) if live is None else zip(shares, live)), []
    for step in steps[::-1] if reverse else steps:
        history.append(states := _step(torch, cell, (r, bias, projection), states, *step))
    return tuple(map(torch.stack, zip(*(history[::-1] if reverse else history))))


def _reaches_rules() -> bool:
    """An override also serves threads outside `exact`."""
    return bool(torch._C._len_torch_dispatch_stack())


class _Whole(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, cell: str, reverse: bool, live: Tensor | None, *operands: Any) -> Any:
        history = torch.ops.oxfuse.recurrence(cell, reverse, live, operands)
        context.settings = cell, reverse, live
        context.save_for_backward(*history, *operands)
        return tuple(history)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        saved, again = context.saved_tensors, torch.is_grad_enabled()
        history, operands = saved[: len(gradients)], saved[len(gradients) :]
        if _reaches_rules() and not again:
            found = iter(
                torch.ops.oxfuse.recurrence_backward(gradients, history, *context.settings, operands)
            )
            return None, None, None, *(None if x is None else next(found) for x in operands)
        with torch.enable_grad():
            # Views, since an operand may depend on another, and must get only what reaches it directly.
            operands = [None if x is None else x.view_as(x) for x in operands]
            wanted = [x for x, needed in zip(operands, context.needs_input_grad[3:]) if needed]
            results = _in_steps(*context.settings, *operands)
            found = iter(torch.autograd.grad(results, wanted, gradients, create_graph=again))
        return tuple(next(found) if needed else None for needed in context.needs_input_grad)


def recurrence(cell: str, reverse: bool, live: Tensor | None, *operands: Any) -> tuple[Tensor, ...]:
    """Each state after each step, given the input's shares, R, its bias, a projection, and the states."""
    transformed = torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    run = _Whole.apply if _reaches_rules() and not transformed else _in_steps
    return run(cell, reverse, live, *operands)
