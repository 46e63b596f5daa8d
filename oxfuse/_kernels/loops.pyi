from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

class Loop:
    def __init__(self, operands: Sequence[np.dtype[Any]], result: np.dtype[Any]) -> None: ...
    def __call__(self, operands: Sequence[NDArray[Any]], out: NDArray[Any]) -> None: ...

class VectorLoop(Loop):
    name: str

class FunctionLoop(Loop):
    def __init__(
        self, operands: Sequence[np.dtype[Any]], result: np.dtype[Any], isa: str, name: str
    ) -> None: ...

class Copy(Loop):
    def __init__(self, dtype: np.dtype[Any], isa: str) -> None: ...

def vector_loop(
    operands: Sequence[np.dtype[Any]], result: np.dtype[Any], isa: str, name: str, width: int
) -> Loop | None: ...
