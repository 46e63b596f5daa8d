"""Every number that depends on the symbols, in one table. Binding is filling it in."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from oxfuse.graph.dims import Dim, Expr
from oxfuse.graph.sizes import Sizes


class Words:
    """A list of dimensions, of which each distinct expression is evaluated once."""

    def __init__(self, words: Iterable[Dim]) -> None:
        words = list(words)
        numbers: dict[Expr, int] = {}
        self._fixed = _wrapped([0 if isinstance(word, Expr) else word for word in words])
        self._places = np.flatnonzero([isinstance(word, Expr) for word in words])
        sources = [numbers.setdefault(word, len(numbers)) for word in words if isinstance(word, Expr)]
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
