"""One step of gradient descent. The inputs are all the tensors, then their gradients, then each state."""

from collections.abc import Callable, Sequence

from oxfuse import ops
from oxfuse.errors import WrongArity
from oxfuse.onnx.operators.operands import chosen
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array


def _each(step: Callable[..., Sequence[Array]], inputs: Sequence[Array], kinds: int) -> list[Array]:
    count, rest = divmod(len(inputs), kinds)
    if rest or not count:
        expected = f"{kinds} for each tensor"
        raise WrongArity(f"takes {expected} after R and T", expected=expected, found=len(inputs) + 2)
    results = [step(*inputs[i::count]) for i in range(count)]
    return [ops.astype(new, old.dtype) for kind in zip(*results) for new, old in zip(kind, inputs)]


@operator("ai.onnx.preview.training.Momentum")
def momentum(
    r: Array, t: Array, *inputs: Array, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Array]:
    ahead = chosen({"standard": False, "nesterov": True}, mode, "mode")

    def step(x: Array, gradient: Array, v: Array) -> Sequence[Array]:
        g = norm_coefficient * x + gradient
        v = alpha * v + ops.where(t > 0, beta * g, g)
        return x - r * (g + alpha * v if ahead else v), v

    return _each(step, inputs, 3)


@operator("ai.onnx.preview.training.Adagrad")
def adagrad(
    r: Array,
    t: Array,
    *inputs: Array,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Array]:
    rate = r / (1 + ops.astype(t, r.dtype) * decay_factor)

    def step(x: Array, gradient: Array, h: Array) -> Sequence[Array]:
        g = norm_coefficient * x + gradient
        h = h + g * g
        return x - rate * g / (ops.sqrt(h) + epsilon), h

    return _each(step, inputs, 3)


@operator("ai.onnx.preview.training.Adam")
def adam(
    r: Array,
    t: Array,
    *inputs: Array,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Array]:
    steps = ops.astype(t, r.dtype)
    rate = ops.where(t > 0, r * ops.sqrt(1 - beta**steps) / (1 - alpha**steps), r)

    def step(x: Array, gradient: Array, v: Array, h: Array) -> Sequence[Array]:
        g = norm_coefficient * x + gradient
        v, h = alpha * v + (1 - alpha) * g, beta * h + (1 - beta) * g * g
        return (1 - norm_coefficient_post) * (x - rate * v / (ops.sqrt(h) + epsilon)), v, h

    return _each(step, inputs, 4)
