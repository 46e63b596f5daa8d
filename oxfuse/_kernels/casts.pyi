from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxfuse._kernels.loops import Loop

class Convert(Loop):
    def __init__(self, source: np.dtype[Any], target: np.dtype[Any], to_odd: bool = False) -> None: ...

class ConvertHalf(Loop):
    def __init__(self, source: np.dtype[Any], target: np.dtype[Any]) -> None: ...

class LookUp(Loop):
    def __init__(self, source: np.dtype[Any], table: NDArray[Any]) -> None: ...

class HalfBits(Loop):
    def __init__(self, source: np.dtype[Any], target: np.dtype[Any]) -> None: ...
