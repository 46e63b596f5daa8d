"""The values that symbols take in one run, and the conditions that they must meet."""

import math
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, TypeAlias

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Expr, Factor

Relation: TypeAlias = Literal["equals", "is at most", "stretches to"]


class Sizes:
    """Evaluates dimensions for given symbol values, remembering each result."""

    __slots__ = ("_results", "key", "symbols")

    def __init__(self, symbols: Mapping[str, int]) -> None:
        self.symbols = symbols
        self.key = tuple(symbols.items())
        self._results: dict[str, int] = {}

    def __getitem__(self, dim: Dim) -> int:
        if not isinstance(dim, Expr):
            return dim
        result = self._results.get(dim.text)
        if result is None:
            result = sum(n * math.prod(map(self._factor, factors)) for factors, n in dim.terms.items())
            self._results[dim.text] = result
        return result

    def shape(self, shape: Iterable[Dim]) -> tuple[int, ...]:
        return tuple([self[dim] for dim in shape])

    def _factor(self, factor: Factor) -> int:
        if not factor.function:
            return self.symbols[factor.name]
        result = self._results.get(factor)
        if result is None:
            result = self._results[factor] = dims.evaluate(factor.function, self.shape(factor.operands))
        return result


class Guard(NamedTuple):
    """A comparison of two dimensions. One that cannot be decided while building is checked at binding."""

    left: Dim
    relation: Relation
    right: Dim

    def decide(self) -> bool | None:
        """True if it holds whatever the symbols are, False if it never does, else None."""
        left, relation, right = self
        if left == right or (relation == "stretches to" and left == 1):
            return True
        if relation == "is at most":
            return True if dims.at_most(left, right) else False if dims.at_most(right + 1, left) else None
        apart = dims.at_most(left + 1, right) or dims.at_most(right + 1, left)
        return False if apart and (relation == "equals" or dims.at_most(2, left) or left == 0) else None

    def holds(self, sizes: Sizes) -> bool:
        return bool(Guard(sizes[self.left], self.relation, sizes[self.right]).decide())

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"


# For shapes without symbols.
STATIC = Sizes({})
