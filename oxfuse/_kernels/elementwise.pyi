from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oxfuse._kernels.loops import Loop

INTEGER_OPS: Mapping[str, int]

class IntegerLoop(Loop):
    def __init__(self, operands: Sequence[np.dtype[Any]], result: np.dtype[Any], op: str) -> None: ...

class Logic(Loop):
    name: str
    def __init__(self, operands: Sequence[np.dtype[Any]], result: np.dtype[Any], op: str) -> None: ...

class FloatRemainder(Loop): ...
class Where(Loop): ...
