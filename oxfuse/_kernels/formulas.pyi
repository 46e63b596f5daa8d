from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

class Operation(IntEnum):
    MULTIPLY_ADD = 0
    FLOOR_DIVIDE = 1
    MINIMUM = 2
    MAXIMUM = 3
    BROADCAST = 4
    EQUALS = 5
    AT_MOST = 6
    STRETCHES_TO = 7

class Formulas:
    symbols: tuple[str, ...]
    def __init__(
        self,
        *,
        symbols: Sequence[str],
        entries: int,
        blank: Sequence[int],
        code: Sequence[tuple[int, int, int, int, int]],
        in_python: Callable[[Mapping[str, int]], NDArray[np.int64]],
    ) -> None: ...
    def entries(self, values: Mapping[str, int]) -> NDArray[np.int64]: ...
