"""Every number that depends on the symbols, in one table. Binding is filling it in."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from oxfuse.graph.dims import Dim
from oxfuse.graph.formulas import formulas
from oxfuse.graph.sizes import Sizes


class Parameters:
    """A list of dimensions. An executor can run its `formulas` between two steps."""

    def __init__(self, given: Iterable[Dim], on_overflow: Callable[[Sizes], None] | None = None) -> None:
        self.formulas = formulas(list(given), on_overflow)

    def bind(self, sizes: Sizes) -> NDArray[np.int64]:
        return self.formulas.entries(sizes.symbols)
