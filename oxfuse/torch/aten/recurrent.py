"""Recurrent layers and cells, whose kernels PyTorch chooses by device. Autograd records their steps.

Each gate is the contract's `(x @ Wᵀ + Wb) + (h @ Rᵀ + Rb)`. Narrow floats are rounded only in the results.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import linear

from oxfuse.torch.aten.checks import require
from oxfuse.torch.aten.table import NATIVE
from oxfuse.torch.overrides import override

aten = torch.ops.aten

States: TypeAlias = Sequence[Tensor]
Cell: TypeAlias = Callable[[Tensor, Tensor, States], States]
"""The next states, from the input's share of the gates, the hidden state's share, and the states."""

NATIVE.add("_pack_padded_sequence")


def _lstm(given: Tensor, own: Tensor, states: States) -> States:
    admit, keep, news, show = (given + own).chunk(4, -1)
    memory = keep.sigmoid() * states[1] + admit.sigmoid() * news.tanh()
    return [show.sigmoid() * memory.tanh(), memory]


def _gru(given: Tensor, own: Tensor, states: States) -> States:
    size = states[0].shape[-1]
    (given, news), (own, kept) = (each.split([2 * size, size], -1) for each in (given, own))
    reset, update = (given + own).sigmoid().chunk(2, -1)
    return [(1 - update) * (news + reset * kept).tanh() + update * states[0]]


def _widened(tensors: Sequence[Any]) -> list[Any]:
    types = {x.dtype for x in tensors if x is not None}
    autocasts = torch.is_autocast_enabled(tensors[0].device.type)
    require(len(types) == 1 or autocasts, f"the input, states and weights must have one dtype, not {types}")
    return [x if x is None else x.to(torch.promote_types(x.dtype, torch.float32)) for x in tensors]


def _listed(states: Tensor | States) -> States:
    return [states] if isinstance(states, Tensor) else states


def _require_rows(states: States, shape: Sequence[int]) -> None:
    if any(x.shape[:-1] != tuple(shape) for x in states):
        raise RuntimeError(f"each state must have the shape {[*shape]}, and then its features")


def _direction(
    cell: Cell,
    x: Tensor,
    sizes: Sequence[int] | None,
    states: States,
    weights: States,
    biased: bool,
    reverse: bool,
) -> tuple[Tensor, States]:
    """One layer in one direction. Packed steps have `sizes` rows, and the other rows keep their states."""
    w, r, *rest = weights
    w_bias, r_bias, *projection = rest if biased else (None, None, *rest)
    shares = linear(x, w, w_bias)
    steps, outputs = shares.unbind() if sizes is None else shares.split(sizes), []
    for given in steps[::-1] if reverse else steps:
        rows = given.shape[0]
        whole = rows == states[0].shape[0]
        live = states if whole else [each[:rows] for each in states]
        h, *others = cell(given, linear(live[0], r, r_bias), live)
        outputs.append(linear(h, projection[0]) if projection else h)
        new = [outputs[-1], *others]
        states = new if whole else [torch.cat([first, old[rows:]]) for first, old in zip(new, states)]
    return (torch.stack if sizes is None else torch.cat)(outputs[::-1] if reverse else outputs), states


def _layers(
    cell: Cell,
    x: Tensor,
    sizes: Sequence[int] | None,
    initial: Tensor | States,
    weights: States,
    biased: bool,
    depth: int,
    dropout: float,
    training: bool,
    both_ways: bool,
) -> list[Tensor]:
    dtype, initial, ways = x.dtype, _listed(initial), 1 + both_ways
    require(x.shape[0] > 0, "a sequence must have at least one step")
    _require_rows(initial, (depth * ways, x.shape[1] if sizes is None else sizes[0]))
    x, *wide = _widened([x, *initial, *weights])
    initial, weights, count = wide[: len(initial)], wide[len(initial) :], len(weights) // (depth * ways)
    finals = []
    for layer in range(depth):
        x, outputs = torch.dropout(x, dropout, training) if layer else x, []
        for way in range(ways):
            i = layer * ways + way
            states, own = [each[i] for each in initial], weights[i * count : (i + 1) * count]
            y, final = _direction(cell, x, sizes, states, own, biased, way == 1)
            outputs.append(y)
            finals.append(final)
        x = torch.cat(outputs, -1) if both_ways else outputs[0]
    return [y.to(dtype) for y in (x, *map(torch.stack, zip(*finals)))]


def _register(name: str, cell: Cell, gates: int) -> None:
    @override(getattr(aten, name).input)
    def padded(x: Tensor, *settings: Any) -> tuple[Tensor, ...]:
        *rest, batch_first = settings
        y, *finals = _layers(cell, x.transpose(0, 1) if batch_first else x, None, *rest)
        return y.transpose(0, 1) if batch_first else y, *finals

    @override(getattr(aten, name).data)
    def packed(x: Tensor, sizes: Tensor, *settings: Any) -> tuple[Tensor, ...]:
        return tuple(_layers(cell, x, sizes.tolist(), *settings))

    @override(getattr(aten, f"{name}_cell").default)
    def step(
        given: Tensor, initial: Any, w: Tensor, r: Tensor, w_bias: Any = None, r_bias: Any = None
    ) -> Any:
        x, w, r, w_bias, r_bias, *states = _widened([given, w, r, w_bias, r_bias, *_listed(initial)])
        _require_rows(states, x.shape[:-1])
        require(all(gates * each.shape[-1] == r.shape[0] for each in states), "a state has the wrong size")
        first, *others = (
            y.to(given.dtype) for y in cell(linear(x, w, w_bias), linear(states[0], r, r_bias), states)
        )
        return (first, *others) if others else first


_register("lstm", _lstm, 4)
_register("gru", _gru, 3)
_register("rnn_tanh", lambda given, own, states: [(given + own).tanh()], 1)
_register("rnn_relu", lambda given, own, states: [(given + own).relu()], 1)
