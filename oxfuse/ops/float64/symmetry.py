"""Odd functions, written for positive arguments only."""

from collections.abc import Callable

from oxfuse.ops.array import Array
from oxfuse.ops.elementwise import where

# Below this, x + x^3 / 3 rounds to x.
_LINEAR = 2.0**-27


def odd(of_magnitude: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Extends a function that starts as x + O(x^3). Tiny arguments, and so both zeros, return themselves."""

    def function(x: Array) -> Array:
        magnitude = abs(x)
        result = of_magnitude(magnitude)
        return where(magnitude < _LINEAR, x, where(x < 0, -result, result))

    return function
