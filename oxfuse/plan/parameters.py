"""Every number that depends on the symbols, in one table. Binding is filling it in."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from oxfuse.graph.dims import Dim, Expr
from oxfuse.graph.sizes import Sizes


class Parameters:
    """A list of dimensions, of which each distinct expression is evaluated once."""

    def __init__(self, given: Iterable[Dim]) -> None:
        given = list(given)
        numbers: dict[Expr, int] = {}
        self._fixed = _wrapped([0 if isinstance(dim, Expr) else dim for dim in given])
        self._places = np.flatnonzero([isinstance(dim, Expr) for dim in given])
        sources = [numbers.setdefault(dim, len(numbers)) for dim in given if isinstance(dim, Expr)]
        self._sources = np.array(sources, np.intp)
        self._expressions = tuple(numbers)

    def bind(self, sizes: Sizes) -> NDArray[np.int64]:
        if not self._expressions:
            return self._fixed
        values = _wrapped(sizes.shape(self._expressions))
        table = self._fixed.copy()
        table[self._places] = values[self._sources]
        return table


def _wrapped(numbers: Iterable[int]) -> NDArray[np.int64]:
    """Only a stride that nothing follows can overflow, or an element of `sizes`, which wraps by rule 11."""
    return np.array([number % 2**64 for number in numbers], np.uint64).view(np.int64)
