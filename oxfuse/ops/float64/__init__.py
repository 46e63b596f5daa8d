"""Rule 7: the functions of float64, each one algorithm made of rule 1 and integer operations."""

from collections.abc import Callable

from oxfuse.ops.array import Array

FUNCTIONS: dict[str, Callable[[Array], Array]] = {}


def power(x: Array, y: Array) -> Array:
    raise NotImplementedError
