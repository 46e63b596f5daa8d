"""Gradients of arithmetic, of the functions of one element, and of the activations."""

import math
from collections.abc import Callable

from oxfuse import ops
from oxfuse.frontend.gradients.rules import RULES, Rule, over, rule, times
from oxfuse.ops.array import Array


def _one_less_square(x: Array) -> Array:
    return (1 - x) * (1 + x)


# From the operand and the result: the derivative, or what it is the reciprocal of.
_FACTORS: dict[str, Callable[[Array, Array], Array]] = {
    "abs": lambda x, y: ops.sign(x),
    "exp": lambda x, y: y,
    "expm1": lambda x, y: ops.exp(x),
    "sin": lambda x, y: ops.cos(x),
    "cos": lambda x, y: -ops.sin(x),
    "tan": lambda x, y: 1 + y * y,
    "sinh": lambda x, y: ops.cosh(x),
    "cosh": lambda x, y: ops.sinh(x),
    "tanh": lambda x, y: _one_less_square(y),
    "erf": lambda x, y: ops.exp(-(x * x)) * (2 / math.sqrt(math.pi)),
    "sigmoid": lambda x, y: y * (1 - y),
    "softplus": lambda x, y: ops.nn.sigmoid(x),
}
_DIVISORS: dict[str, Callable[[Array, Array], Array]] = {
    "sqrt": lambda x, y: y * 2,
    "log": lambda x, y: x,
    "log1p": lambda x, y: 1 + x,
    "log2": lambda x, y: x * 0.6931471805599453,
    "log10": lambda x, y: x * 2.302585092994046,
    "asin": lambda x, y: ops.sqrt(_one_less_square(x)),
    "acos": lambda x, y: -ops.sqrt(_one_less_square(x)),
    "atan": lambda x, y: 1 + x * x,
    "asinh": lambda x, y: ops.sqrt(1 + x * x) if ops.is_complex(x) else ops.hypot(x, 1),
    "acosh": lambda x, y: ops.sqrt(x - 1) * ops.sqrt(x + 1),
    "atanh": lambda x, y: _one_less_square(x),
}


def _chained(apply: Callable[[Array, Array], Array], term: Callable[[Array, Array], Array]) -> Rule:
    return lambda i, g, y, x: apply(g, term(x, y))


RULES.update({name: _chained(times, term) for name, term in _FACTORS.items()})
RULES.update({name: _chained(over, term) for name, term in _DIVISORS.items()})


@rule("add", "cast", "broadcast", "real")
def _unchanged(i: int, g: Array, y: Array, *operands: Array, **_: object) -> Array:
    return g


@rule("floor", "ceil", "round", "tree_votes")
def _flat(i: int, g: Array, y: Array, x: Array, **_: object) -> None:
    return None


@rule("negative")
def _negative(i: int, g: Array, y: Array, x: Array) -> Array:
    return -g


# As in JAX, the gradient for `x + yi` is `∂x - ∂y i`. A holomorphic function then has its real rule.
@rule("complex")
def _complex(i: int, g: Array, y: Array, real: Array, imag: Array) -> Array:
    return -ops.imag(g) if i else ops.real(g)


@rule("imag")
def _imag(i: int, g: Array, y: Array, z: Array) -> Array:
    return ops.make_complex(0, -g)


@rule("subtract")
def _subtract(i: int, g: Array, y: Array, a: Array, b: Array) -> Array:
    return -g if i else g


@rule("multiply", "fma")
def _multiply(i: int, g: Array, y: Array, *operands: Array) -> Array:
    return g if i == 2 else times(g, operands[1 - i])


@rule("divide")
def _divide(i: int, g: Array, y: Array, a: Array, b: Array) -> Array:
    return -times(over(g, b), y) if i else over(g, b)


@rule("remainder")
def _remainder(i: int, g: Array, y: Array, a: Array, b: Array) -> Array:
    return -times(g, ops.round((a - y) / b)) if i else g


@rule("maximum")
def _maximum(i: int, g: Array, y: Array, *pair: Array) -> Array:
    return _chosen(g, pair[i] < pair[1 - i], pair[0] == pair[1])


@rule("minimum")
def _minimum(i: int, g: Array, y: Array, *pair: Array) -> Array:
    return _chosen(g, pair[i] > pair[1 - i], pair[0] == pair[1])


def _chosen(g: Array, lost: Array, tied: Array) -> Array:
    return ops.where(lost, 0, ops.where(tied, g * 0.5, g))


@rule("where")
def _where(i: int, g: Array, y: Array, condition: Array, yes: Array, no: Array) -> Array:
    return ops.where(condition, g, 0) if i == 1 else ops.where(condition, 0, g)


@rule("relu")
def _relu(i: int, g: Array, y: Array, x: Array) -> Array:
    # Asking the result means that the operand need never be stored.
    return ops.where(y <= 0, 0, g)


@rule("pow")
def _pow(i: int, g: Array, y: Array, base: Array, exponent: Array) -> Array:
    if i:
        return times(g, times(y, ops.log(ops.where(base == 0, 1, base))))
    # ONNX's Pow may have an exponent of another type.
    return times(g, ops.astype(times(exponent, _one_power_lower(base, exponent)), base.dtype))


def _one_power_lower(base: Array, exponent: Array) -> Array:
    """`base ** (exponent - 1)`, which for a square is exactly the base, and then costs nothing."""
    known = ops.known_numbers(exponent)
    if known is not None and (known == 2).all():
        return base
    lower = exponent - 1 if known is None else ops.asarray(known - 1)
    return ops.with_custom_vjp("pow", ops.where(exponent == 2, base, ops.pow(base, lower)), base, lower)


@rule("logaddexp")
def _logaddexp(i: int, g: Array, y: Array, *pair: Array) -> Array:
    # Two equal infinities have no difference, and share like any other tie.
    return times(g, ops.nn.sigmoid(ops.where(ops.isinf(y) & (pair[0] == pair[1]), 0, pair[i] - pair[1 - i])))


@rule("hypot")
def _hypot(i: int, g: Array, y: Array, *pair: Array) -> Array:
    return times(g, over(pair[i], y))


@rule("atan2")
def _atan2(i: int, g: Array, y: Array, rise: Array, run: Array) -> Array:
    length = ops.hypot(rise, run)
    return times(g, over(over(-rise if i else run, length), length))
