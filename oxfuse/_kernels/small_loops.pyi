from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from oxfuse._kernels.executor import Executor
from oxfuse._kernels.loops import Loop

OPCODES: dict[tuple[str, str], int]
FUNCTIONS: dict[str, int]

class Callee: ...

class LoopCall(Callee):
    def __init__(self, loop: Loop, rows: int, cols: int, tiles: Sequence[tuple[int, int, int]]) -> None: ...

class PlanCall(Callee):
    def __init__(self, executor: Executor, offsets: Sequence[int]) -> None: ...

class Machine:
    def __init__(
        self,
        code: NDArray[np.int32],
        image: bytes,
        callees: Sequence[Callee],
        *,
        tables: int,
        fault: Callable[[int, int, int], None],
    ) -> None: ...
