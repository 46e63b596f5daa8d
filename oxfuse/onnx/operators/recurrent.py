"""RNN, GRU and LSTM. A gate is `(x @ Wᵀ + Wb) + (h @ Rᵀ + Rb)`, with the first half for all steps at once."""

from collections.abc import Sequence

from oxfuse.errors import InvalidAttribute
from oxfuse.onnx.operators.operands import check_shape, same_type
from oxfuse.onnx.operators.recurrence import Cell, Layer, Weights, directions
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array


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
    def step(cell: Cell, given: Array, states: Sequence[Array]) -> list[Array]:
        return [cell.activate(0, given + cell.recurrent(states[0], 0, 1))]

    # The schema's default lists two activations even for one direction.
    names = activations[: len(directions(direction))]
    layer = Layer(direction, layout, hidden_size, clip, names, activation_alpha, activation_beta)
    return layer.run(step, 1, ["Tanh"], (x, Weights(w), Weights(r), b), sequence_lens, [initial_h])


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
    def step(cell: Cell, given: Array, states: Sequence[Array]) -> list[Array]:
        (h,) = states
        own = cell.recurrent(h, 0, 3 if linear_before_reset else 2)
        both = cell.activate(0, cell.gates(given, 0, 2) + cell.gates(own, 0, 2))
        update, reset = cell.gates(both, 0), cell.gates(both, 1)
        kept = reset * cell.gates(own, 2) if linear_before_reset else cell.recurrent(reset * h, 2, 1)
        return [(1 - update) * cell.activate(1, cell.gates(given, 2) + kept) + update * h]

    layer = Layer(direction, layout, hidden_size, clip, activations, activation_alpha, activation_beta)
    return layer.run(step, 3, ["Sigmoid", "Tanh"], (x, Weights(w), Weights(r), b), sequence_lens, [initial_h])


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
    layer = Layer(direction, layout, hidden_size, clip, activations, activation_alpha, activation_beta)
    operands = x, Weights(w), Weights(r), b
    return _lstm(layer, operands, sequence_lens, [initial_h, initial_c], p, input_forget)


@operator("com.microsoft.DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    p: Array | None = None,
    w_scale: Array | None = None,
    w_zero_point: Array | None = None,
    r_scale: Array | None = None,
    r_zero_point: Array | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Array]:
    if w_scale is None or w_zero_point is None or r_scale is None or r_zero_point is None:
        raise InvalidAttribute("W and R each need a scale and a zero point")
    layer = Layer(direction, 0, hidden_size, clip, activations, activation_alpha, activation_beta)
    operands = x, Weights(w.mT, (w_scale, w_zero_point)), Weights(r.mT, (r_scale, r_zero_point)), b
    return _lstm(layer, operands, sequence_lens, [initial_h, initial_c], p, input_forget)


def _lstm(
    layer: Layer,
    operands: tuple[Array, Weights, Weights, Array | None],
    lengths: Array | None,
    initial: Sequence[Array | None],
    p: Array | None,
    input_forget: int,
) -> list[Array]:
    def step(cell: Cell, given: Array, states: Sequence[Array]) -> list[Array]:
        h, c = states
        sums = given + cell.recurrent(h, 0, 4)

        # Without peepholes, one long loop activates three gates.
        three = cell.activate(0, cell.gates(sums, 0, 3))

        def gate(i: int, seen: Array) -> Array:
            if p is None:
                return cell.gates(three, i)
            return cell.activate(0, cell.gates(sums, i) + cell.gates(p[cell.direction], i) * seen)

        # ONNX stores the gates in the order input, output, forget, cell.
        admit = gate(0, c)
        c = (1 - admit if input_forget else gate(2, c)) * c + admit * cell.activate(1, cell.gates(sums, 3))
        return [gate(1, c) * cell.activations[2](c), c]

    if p is not None:
        x, _, r, _ = operands
        same_type(x, p)
        check_shape(p, "P", (len(directions(layer.direction)), 3 * r.matrices.shape[-1]))
    return layer.run(step, 4, ["Sigmoid", "Tanh", "Tanh"], operands, lengths, initial)
