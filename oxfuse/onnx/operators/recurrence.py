"""What the recurrent layers share: directions, layouts, lengths, activations and the gates' products."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT32
from oxfuse.onnx.operators.lookup import rows
from oxfuse.onnx.operators.operands import check_shape, chosen, same_type, wide
from oxfuse.onnx.operators.quantized_matmul import matmul_integer
from oxfuse.onnx.operators.registry import find_operator
from oxfuse.ops.array import Array
from oxfuse.ops.quantization import quantize_to_fit

Activation: TypeAlias = Callable[[Array], Array]

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# Each activation, and the settings that it takes from activation_alpha and activation_beta.
_ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"], ()),
    **dict.fromkeys(["LeakyRelu", "ThresholdedRelu", "Elu"], ("alpha",)),
    **dict.fromkeys(["Affine", "ScaledTanh", "HardSigmoid"], ("alpha", "beta")),
}


def _activate(name: str, settings: dict[str, float], x: Array) -> Array:
    if name == "Affine":
        return x * settings.get("alpha", 1.0) + settings.get("beta", 0.0)
    if name == "ScaledTanh":
        return ops.tanh(x * settings.get("beta", 1.0)) * settings.get("alpha", 1.0)
    return find_operator(name, 22).apply([x], settings, 1)[0]


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    spellings = {name.lower(): name for name in _ACTIVATIONS}
    unused = {"alpha": list(alphas), "beta": list(betas)}
    functions: list[Activation] = []
    for given in names:
        if (name := spellings.get(given.lower())) is None:
            raise InvalidAttribute(f"an activation is one of {', '.join(_ACTIVATIONS)}, not {given!r}")
        settings = {key: unused[key].pop(0) for key in _ACTIVATIONS[name] if unused[key]}
        functions.append(functools.partial(_activate, name, settings))
    return functions


@dataclass(frozen=True)
class Weights:
    """W or R, as [directions, gates * hidden, inputs]. Quantized ones have scales and zero points."""

    matrices: Array
    quantization: tuple[Array, Array] | None = None

    def times(self, x: Array, direction: int, start: Dim, size: Dim) -> Array:
        """`x @ Wᵀ`, for a slice of the results."""
        matrix = ops.window(self.matrices[direction], 0, start, size).mT
        if self.quantization is None:
            return x @ wide(matrix)
        scale, zero = (
            each[direction] if each.ndim == 1 else ops.window(each[direction], 0, start, size)
            for each in self.quantization
        )
        codes, x_scale, x_zero = quantize_to_fit(x)
        return ops.astype(matmul_integer(codes, matrix, x_zero, zero), FLOAT32) * (x_scale * scale)


@dataclass(frozen=True)
class Cell:
    """What one direction's steps share."""

    direction: int
    hidden: Dim
    r: Weights
    bias: Array | None
    activations: Sequence[Activation]
    clip: float | None

    def gates(self, x: Array, first: int, count: int = 1) -> Array:
        """The slice of the last axis that belongs to `count` gates."""
        return ops.window(x, -1, first * self.hidden, count * self.hidden)

    def recurrent(self, h: Array, first: int, count: int) -> Array:
        """`h @ Rᵀ + Rb` for these gates."""
        product = self.r.times(h, self.direction, first * self.hidden, count * self.hidden)
        return product if self.bias is None else product + self.gates(self.bias, first, count)

    def activate(self, which: int, x: Array) -> Array:
        return self.activations[which](x if self.clip is None else ops.clip(x, -self.clip, self.clip))


# From a cell, the input's half of each gate and the states, to the next states. The first is the output.
Transition: TypeAlias = Callable[[Cell, Array, Sequence[Array]], list[Array]]


@dataclass(frozen=True)
class Layer:
    """The attributes that the three operators share."""

    direction: str
    layout: int
    hidden_size: int | None
    clip: float | None
    activations: Sequence[str]
    alphas: Sequence[float]
    betas: Sequence[float]

    def run(
        self,
        step: Transition,
        gates: int,
        defaults: Sequence[str],
        operands: tuple[Array, Weights, Weights, Array | None],
        lengths: Array | None,
        initial: Sequence[Array | None],
    ) -> list[Array]:
        x, w, r, b = operands
        same_type(x, b, *initial, *(each.matrices for each in (w, r) if each.quantization is None))
        dtype, backwards = x.dtype, directions(self.direction)
        count, each = len(backwards), len(defaults)
        names = self.activations or [*defaults] * count
        if len(names) != count * each:
            raise InvalidAttribute(
                f"a {self.direction} layer needs {count * each} activations, not {len(names)}"
            )
        activations = _activations(names, self.alphas, self.betas)
        check_shape(x, "X", [None] * 3)
        check_shape(r.matrices, "R", (count, None, self.hidden_size))
        x, hidden = self._in_layout(wide(x)), r.matrices.shape[2]
        check_shape(r.matrices, "R", (count, gates * hidden, hidden))
        check_shape(w.matrices, "W", (count, gates * hidden, x.shape[2]))
        if b is not None:
            check_shape(b, "B", (count, 2 * gates * hidden))
        states = [self._initial(state, (count, x.shape[1], hidden), x) for state in initial]

        results = []
        for i, reverse in enumerate(backwards):
            wb, rb = (None, None) if b is None else ops.split(wide(b[i]), 2)
            projected = w.times(x, i, 0, gates * hidden)
            cell = Cell(i, hidden, r, rb, activations[i * each : (i + 1) * each], self.clip)
            inputs, first = projected if wb is None else projected + wb, [state[i] for state in states]
            results.append(_sweep(functools.partial(step, cell), inputs, first, lengths, reverse))
        ys, *last = zip(*results)
        y = _stacked([self._in_layout(y) for y in ys], 1 + self.layout)
        return [ops.astype(z, dtype) for z in (y, *(_stacked(state, self.layout) for state in last))]

    def _in_layout(self, x: Array) -> Array:
        if self.layout not in (0, 1):
            raise InvalidAttribute(f"layout is 0 or 1, not {self.layout}")
        return ops.swapaxes(x, 0, 1) if self.layout else x

    def _initial(self, state: Array | None, shape: Sequence[Dim], like: Array) -> Array:
        if state is None:
            return ops.zeros(shape, like.dtype)
        check_shape(state, "an initial state", (shape[self.layout], shape[1 - self.layout], shape[2]))
        return ops.reshape(self._in_layout(wide(state)), shape)


def directions(direction: str) -> list[bool]:
    return chosen(_DIRECTIONS, direction, "direction")


def _stacked(parts: Sequence[Array], axis: int) -> Array:
    """One part is only viewed."""
    return ops.stack(parts, axis=axis) if len(parts) > 1 else ops.expand_dims(parts[0], axis)


def _sweep(
    step: Callable[[Array, Sequence[Array]], list[Array]],
    inputs: Array,
    states: Sequence[Array],
    lengths: Array | None,
    reverse: bool,
) -> list[Array]:
    """Every step's output, and the last states. Beyond a row's length its states rest and its output is 0."""

    def body(carries: Sequence[Array], xs: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        new = step(xs[0], carries)
        if lengths is not None:
            new = [ops.where(xs[1], *pair) for pair in zip(new, carries)]
        return new, new[:1]

    steps, batch, _ = inputs.shape
    xs = [inputs]
    if lengths is not None:
        check_shape(lengths, "sequence_lens", [batch])
        # Looking up checks the range.
        lengths = ops.reshape(rows(ops.iota(steps + 1), lengths), (batch, 1))
        xs.append(ops.reshape(ops.iota(steps), (steps, 1, 1)) < lengths)
    last, (y,) = ops.scan(body, states, xs, reverse=reverse)
    if lengths is None:
        return [y, *last]
    return [ops.where(xs[1], y, 0), *(ops.where(lengths > 0, state, 0) for state in last)]
