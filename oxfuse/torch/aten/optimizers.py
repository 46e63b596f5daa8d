"""The fused optimizers, and GradScaler's operators. Factors are computed in float64, and rounded once."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT64
from oxfuse.ops.array import Array
from oxfuse.torch.aten.arithmetic import lerp
from oxfuse.torch.aten.table import Varying, converted, rule, widened

Arrays: TypeAlias = Sequence[Array]


def _number(x: Array) -> Array:
    """It takes the type of the array beside it."""
    return ops.Number(ops.reshape(converted(x, FLOAT64), ()).value)


def _stepped(
    step: Callable[..., Arrays],
    lists: Sequence[Arrays],
    maximize: bool,
    scale: Array | None,
    found_inf: Array | None,
) -> list[Arrays]:
    """`lists` are parameters, gradients and states, of which the last may be empty.

    `step` gets a position and an item of each. It gives a parameter and its states.
    """
    columns: list[list[Array]] = [[] for _ in lists]
    for i, old in enumerate(zip(*filter(None, lists), strict=True)):
        x, g, *states = map(widened, old)
        g = g if scale is None else g / _number(scale)
        x, *states = step(i, x, -g if maximize else g, *states)
        for column, before, after in zip(columns, old, (x, g, *states)):
            after = converted(after, before.dtype)
            column.append(after if found_inf is None else ops.where(_number(found_inf) == 1, before, after))
    return list(columns)


def _decayed(g: Array, x: Array, decay: Array) -> Array:
    return ops.where(decay == 0, g, g + x * decay)


def _counts(steps: Arrays) -> Array:
    return ops.concat([converted(step, FLOAT64) for step in steps], axis=None)


def _adam(name: str, decoupled: bool) -> None:
    @rule(name, widens=False)
    def adam(
        parameters: Arrays,
        gradients: Arrays,
        means: Arrays,
        squares: Arrays,
        peaks: Arrays,
        steps: Arrays,
        lr: Varying,
        beta1: Varying,
        beta2: Varying,
        weight_decay: Varying,
        eps: Varying,
        amsgrad: bool,
        maximize: bool,
        grad_scale: Array | None,
        found_inf: Array | None,
    ) -> list[Arrays]:
        rate, counts = _number(lr), _counts(steps)
        sizes, roots = rate / (1 - beta1**counts), ops.sqrt(1 - beta2**counts)

        def step(i: int, x: Array, g: Array, mean: Array, square: Array, *peak: Array) -> Arrays:
            x, g = (x * (1 - rate * weight_decay), g) if decoupled else (x, _decayed(g, x, weight_decay))
            mean = lerp(mean, g, converted(1 - beta1, x.dtype))
            square = square * beta2 + g * (1 - beta2) * g
            largest = ops.maximum(peak[0], square) if amsgrad else square
            spread = ops.sqrt(largest) / _number(roots[i]) + eps
            return (
                x - mean * _number(sizes[i]) / spread,
                mean,
                square,
                largest if amsgrad or not peak else peak[0],
            )

        return _stepped(step, [parameters, gradients, means, squares, peaks], maximize, grad_scale, found_inf)


_adam("_fused_adam", decoupled=False)
_adam("_fused_adamw", decoupled=True)


@rule("_fused_sgd", widens=False)
def sgd(
    parameters: Arrays,
    gradients: Arrays,
    velocities: Arrays,
    weight_decay: Varying,
    momentum: Varying,
    lr: Varying,
    dampening: Varying,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
    grad_scale: Array | None,
    found_inf: Array | None,
) -> list[Arrays]:
    def step(i: int, x: Array, g: Array, velocity: Array | None = None) -> Arrays:
        g = _decayed(g, x, weight_decay)
        if velocity is None:
            return [x - g * _number(lr)]
        velocity = g if is_first_step else velocity * momentum + g * (1 - dampening)
        return x - (g + velocity * momentum if nesterov else velocity) * _number(lr), velocity

    return _stepped(step, [parameters, gradients, velocities], maximize, grad_scale, found_inf)


@rule("_fused_adagrad", widens=False)
def adagrad(
    parameters: Arrays,
    gradients: Arrays,
    sums: Arrays,
    steps: Arrays,
    lr: Varying,
    lr_decay: Varying,
    weight_decay: Varying,
    eps: Varying,
    maximize: bool,
    grad_scale: Array | None,
    found_inf: Array | None,
) -> list[Arrays]:
    sizes = _number(lr) / (1 + (_counts(steps) - 1) * lr_decay)

    def step(i: int, x: Array, g: Array, total: Array) -> Arrays:
        g = _decayed(g, x, weight_decay)
        total = total + g * g
        return x - g * _number(sizes[i]) / (ops.sqrt(total) + eps), total

    found = _stepped(step, [parameters, gradients, sums], maximize, grad_scale, found_inf)
    # Only the overload for a number returns the steps.
    return [*found, steps] if isinstance(lr, ops.Number) else found


@rule("_amp_foreach_non_finite_check_and_unscale", widens=False)
def unscale(gradients: Arrays, found_inf: Array, factor: Array) -> list[Arrays | Array]:
    for g in gradients:
        found_inf = ops.where(ops.all(ops.isfinite(g)), found_inf, 1)
    return [[converted(widened(g) * _number(factor), g.dtype) for g in gradients], found_inf]


@rule("_amp_update_scale")
def update_scale(
    scale: Array, successes: Array, found_inf: Array, growth: float, backoff: float, interval: int
) -> Arrays:
    grown, shrunk = (
        converted(converted(scale, FLOAT64) * factor, scale.dtype) for factor in (growth, backoff)
    )
    failed, due = _number(found_inf) != 0, ops.reshape(successes, ()) + 1 == interval
    scale = ops.where(failed, shrunk, ops.where(due & ops.isfinite(grown), grown, scale))
    return [scale, ops.where(failed | due, 0, successes + 1)]
