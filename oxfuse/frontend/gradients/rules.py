"""The table of rules, and the arithmetic that they share."""

from collections.abc import Callable
from typing import TypeAlias

from oxfuse import ops
from oxfuse.frontend.gradients.totals import Part
from oxfuse.graph.dtypes import FLOAT64, real_dtype
from oxfuse.ops.array import Array

# rule(i, g, y, *operands, **attributes) is the gradient for operand `i`, given the gradient `g` for the
# result `y`. It may still have the axes and the type that the operand took on, and is None if it is zero.
Rule: TypeAlias = Callable[..., Part | None]

RULES: dict[str, Rule] = {}
"""By the name of a primitive or of a custom VJP."""


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def times(a: Array, b: Array) -> Array:
    """A product in which zero beats infinity and NaN, so that what has no effect spoils no gradient."""
    # With a custom VJP, or a second derivative would take a factor that happens to be zero for a constant.
    return ops.with_custom_vjp("multiply", ops.where((a == 0) | (b == 0), 0, a * b), a, b)


def over(a: Array, b: Array) -> Array:
    """A quotient that is zero wherever `a` is."""
    return ops.with_custom_vjp("divide", ops.where(a == 0, 0, a / b), a, b)


def ones_where(condition: Array, like: Array) -> Array:
    return ops.astype(condition, real_dtype(like.dtype))


def in_float64(x: Array) -> Array:
    """Or in complex128."""
    return ops.astype(x, ops.result_type(x, FLOAT64))
