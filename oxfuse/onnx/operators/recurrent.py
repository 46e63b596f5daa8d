"""RNN, GRU and LSTM. A gate is `(x @ Wᵀ + Wb) + (h @ Rᵀ + Rb)`, with the first half for all steps at once."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph.dims import Dim
from oxfuse.onnx.operators.heads import check_shape, rows, wide
from oxfuse.onnx.operators.operands import same_type
from oxfuse.onnx.operators.registry import find_operator, operator
from oxfuse.ops.array import Array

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
class _Cell:
    """What one direction's steps share."""

    direction: int
    r: Array
    bias: Array | None
    activations: Sequence[Activation]
    clip: float | None

    def gates(self, x: Array, first: int, count: int = 1) -> Array:
        """The stretch of the last axis that belongs to `count` gates."""
        hidden = self.r.shape[1]
        return ops.window(x, -1, first * hidden, count * hidden)

    def recurrent(self, h: Array, first: int, count: int) -> Array:
        """`h @ Rᵀ + Rb` for these gates."""
        product = h @ self.gates(self.r.mT, first, count)
        return product if self.bias is None else product + self.gates(self.bias, first, count)

    def activate(self, which: int, x: Array) -> Array:
        return self.activations[which](x if self.clip is None else ops.clip(x, -self.clip, self.clip))


# From a cell, the input's half of each gate and the states, to the next states. The first is the output.
Step: TypeAlias = Callable[[_Cell, Array, Sequence[Array]], list[Array]]


@dataclass(frozen=True)
class _Layer:
    """The attributes that the three operators share."""

    direction: str
    layout: int
    hidden_size: int | None
    clip: float | None
    activations: Sequence[Activation]

    def run(
        self,
        step: Step,
        gates: int,
        operands: tuple[Array, Array, Array, Array | None],
        lengths: Array | None,
        initial: Sequence[Array | None],
    ) -> list[Array]:
        same_type(*operands, *initial)
        x, w, r, b = operands
        dtype, backwards = x.dtype, _directions(self.direction)
        count, each = len(backwards), len(self.activations) // len(backwards)
        check_shape(x, "X", [None] * 3)
        check_shape(r, "R", (count, None, self.hidden_size))
        x, hidden = self._in_layout(wide(x)), r.shape[2]
        check_shape(r, "R", (count, gates * hidden, hidden))
        check_shape(w, "W", (count, gates * hidden, x.shape[2]))
        if b is not None:
            check_shape(b, "B", (count, 2 * gates * hidden))
        states = [self._initial(state, (count, x.shape[1], hidden), x) for state in initial]

        results = []
        for i, reverse in enumerate(backwards):
            wb, rb = (None, None) if b is None else ops.split(wide(b[i]), 2)
            projected = x @ wide(w[i]).mT
            cell = _Cell(i, wide(r[i]), rb, self.activations[i * each : (i + 1) * each], self.clip)
            inputs, first = projected if wb is None else projected + wb, [state[i] for state in states]
            results.append(_sweep(functools.partial(step, cell), inputs, first, lengths, reverse))
        ys, *last = zip(*results)
        y = ops.stack([self._in_layout(y) for y in ys], axis=1 + self.layout)
        return [ops.astype(z, dtype) for z in (y, *(ops.stack(state, axis=self.layout) for state in last))]

    def _in_layout(self, x: Array) -> Array:
        if self.layout not in (0, 1):
            raise InvalidAttribute(f"layout is 0 or 1, not {self.layout}")
        return ops.swapaxes(x, 0, 1) if self.layout else x

    def _initial(self, state: Array | None, shape: Sequence[Dim], like: Array) -> Array:
        if state is None:
            return ops.zeros(shape, like.dtype)
        check_shape(state, "an initial state", (shape[self.layout], shape[1 - self.layout], shape[2]))
        return ops.reshape(self._in_layout(wide(state)), shape)


def _directions(direction: str) -> list[bool]:
    if direction not in _DIRECTIONS:
        raise InvalidAttribute(f"direction is one of {', '.join(_DIRECTIONS)}, not {direction!r}")
    return _DIRECTIONS[direction]


def _names(given: Sequence[str], defaults: Sequence[str], direction: str) -> Sequence[str]:
    names = [*defaults] * len(_directions(direction))
    if given and len(given) != len(names):
        raise InvalidAttribute(f"a {direction} layer needs {len(names)} activations, not {len(given)}")
    return given or names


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
        if lengths is None:
            return new, new[:1]
        return [ops.where(xs[1], *pair) for pair in zip(new, carries)], [ops.where(xs[1], new[0], 0)]

    steps, batch, _ = inputs.shape
    xs = [inputs]
    if lengths is not None:
        check_shape(lengths, "sequence_lens", [batch])
        # Looking up checks the range.
        lengths = ops.reshape(rows(ops.iota(steps + 1), lengths), (batch, 1))
        xs.append(ops.reshape(ops.iota(steps), (steps, 1, 1)) < lengths)
    last, (y,) = ops.scan(body, states, xs, reverse=reverse)
    return [y, *(last if lengths is None else (ops.where(lengths > 0, state, 0) for state in last))]


@operator("RNN", since=7)
def rnn(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Array]:
    def step(cell: _Cell, given: Array, states: Sequence[Array]) -> list[Array]:
        return [cell.activate(0, given + cell.recurrent(states[0], 0, 1))]

    # The schema's default lists two activations even for one direction.
    names = _names(activations[: len(_directions(direction))], ["Tanh"], direction)
    layer = _Layer(
        direction, layout, hidden_size, clip, _activations(names, activation_alpha, activation_beta)
    )
    return layer.run(step, 1, (x, w, r, b), sequence_lens, [initial_h])


@operator("GRU", since=7)
def gru(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Array]:
    def step(cell: _Cell, given: Array, states: Sequence[Array]) -> list[Array]:
        (h,) = states
        own = cell.recurrent(h, 0, 3 if linear_before_reset else 2)
        update, reset = (cell.activate(0, cell.gates(given, i) + cell.gates(own, i)) for i in range(2))
        kept = reset * cell.gates(own, 2) if linear_before_reset else cell.recurrent(reset * h, 2, 1)
        return [(1 - update) * cell.activate(1, cell.gates(given, 2) + kept) + update * h]

    names = _names(activations, ["Sigmoid", "Tanh"], direction)
    layer = _Layer(
        direction, layout, hidden_size, clip, _activations(names, activation_alpha, activation_beta)
    )
    return layer.run(step, 3, (x, w, r, b), sequence_lens, [initial_h])


@operator("LSTM", since=7)
def lstm(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    p: Array | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> list[Array]:
    def step(cell: _Cell, given: Array, states: Sequence[Array]) -> list[Array]:
        h, c = states
        sums = given + cell.recurrent(h, 0, 4)

        def gate(i: int, seen: Array) -> Array:
            total = cell.gates(sums, i)
            return cell.activate(0, total if p is None else total + cell.gates(p[cell.direction], i) * seen)

        # ONNX stores the gates in the order input, output, forget, cell.
        admit = gate(0, c)
        c = (1 - admit if input_forget else gate(2, c)) * c + admit * cell.activate(1, cell.gates(sums, 3))
        return [gate(1, c) * cell.activations[2](c), c]

    if p is not None:
        same_type(x, p)
        check_shape(p, "P", (len(_directions(direction)), 3 * r.shape[-1]))
    names = _names(activations, ["Sigmoid", "Tanh", "Tanh"], direction)
    layer = _Layer(
        direction, layout, hidden_size, clip, _activations(names, activation_alpha, activation_beta)
    )
    return layer.run(step, 4, (x, w, r, b), sequence_lens, [initial_h, initial_c])
