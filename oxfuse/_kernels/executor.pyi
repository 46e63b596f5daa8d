from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxfuse._kernels.repetition import Repetition
from oxfuse._kernels.step import Step

class IndexFault(Exception): ...

class Binding:
    @property
    def arena_bytes(self) -> int: ...

class Executor:
    def __init__(
        self,
        steps: Iterable[Step],
        first_words: NDArray[np.int64],
        arrays: int,
        slots: int,
        constants: Iterable[NDArray[Any]],
        threads: int,
    ) -> None: ...
    def bind(self, words: NDArray[np.int64]) -> Binding: ...
    def run(
        self,
        binding: Binding,
        arrays: list[NDArray[Any]],
        times: NDArray[np.float64] | None = None,
        loop: Repetition | None = None,
        cancelled: NDArray[np.intp] | None = None,
    ) -> bool: ...
