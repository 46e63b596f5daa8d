"""Recurrent layers and cells, whose kernels PyTorch chooses by device.

Each gate is the contract's `(x @ Wᵀ + Wb) + (h @ Rᵀ + Rb)`. Narrow floats are rounded only in the results.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import linear

from oxfuse.torch.aten.checks import require
from oxfuse.torch.aten.recurrence import recurrence
from oxfuse.torch.aten.table import NATIVE
from oxfuse.torch.overrides import override

aten = torch.ops.aten

States: TypeAlias = Sequence[Tensor]

NATIVE.add("_pack_padded_sequence")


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
    cell: str, x: Tensor, live: Tensor | None, states: States, weights: States, biased: bool, reverse: bool
) -> tuple[Tensor, States]:
    """One layer in one direction. If `x` is packed, `live` says which rows each step has."""
    w, r, *rest = weights
    w_bias, r_bias = rest[:2] if biased else (None, None)
    projection = rest[-1] if len(rest) % 2 else None
    shares, mask = linear(x, w, w_bias), None
    if live is not None:
        places, mask = live.nonzero().to(x.device).unbind(1), live[..., None].to(x.device)
        shares = shares.new_zeros((*live.shape, shares.shape[1])).index_put(places, shares)
    history = recurrence(cell, reverse, mask, shares, r, r_bias, projection, *states)
    return history[0] if live is None else history[0][places], [
        each[0 if reverse else -1] for each in history
    ]


def _layers(
    cell: str,
    x: Tensor,
    live: Tensor | None,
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
    _require_rows(initial, (depth * ways, (x if live is None else live).shape[1]))
    x, *wide = _widened([x, *initial, *weights])
    initial, weights, count = wide[: len(initial)], wide[len(initial) :], len(weights) // (depth * ways)
    finals = []
    for layer in range(depth):
        x, outputs = torch.dropout(x, dropout, training) if layer else x, []
        for way in range(ways):
            i = layer * ways + way
            states, own = [each[i] for each in initial], weights[i * count : (i + 1) * count]
            y, final = _direction(cell, x, live, states, own, biased, way == 1)
            outputs.append(y)
            finals.append(final)
        x = torch.cat(outputs, -1) if both_ways else outputs[0]
    return [y.to(dtype) for y in (x, *map(torch.stack, zip(*finals)))]


def _register(cell: str, gates: int) -> None:
    @override(getattr(aten, cell).input)
    def padded(x: Tensor, *settings: Any) -> tuple[Tensor, ...]:
        *rest, batch_first = settings
        y, *finals = _layers(cell, x.transpose(0, 1) if batch_first else x, None, *rest)
        return y.transpose(0, 1) if batch_first else y, *finals

    @override(getattr(aten, cell).data)
    def packed(x: Tensor, sizes: Tensor, *settings: Any) -> tuple[Tensor, ...]:
        return tuple(
            _layers(cell, x, torch.arange(int(sizes[0]), device=sizes.device) < sizes[:, None], *settings)
        )

    @override(getattr(aten, f"{cell}_cell").default)
    def step(
        given: Tensor, initial: Any, w: Tensor, r: Tensor, w_bias: Any = None, r_bias: Any = None
    ) -> Any:
        x, w, r, w_bias, r_bias, *states = _widened([given, w, r, w_bias, r_bias, *_listed(initial)])
        _require_rows(states, x.shape[:-1])
        require(all(gates * each.shape[-1] == r.shape[0] for each in states), "a state has the wrong size")
        history = recurrence(cell, False, None, linear(x, w, w_bias)[None], r, r_bias, None, *states)
        first, *others = (y[0].to(given.dtype) for y in history)
        return (first, *others) if others else first


for _cell, _gates in {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}.items():
    _register(_cell, _gates)
