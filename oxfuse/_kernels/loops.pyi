from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

def has_loop(op: str, operand: np.dtype[Any], result: np.dtype[Any]) -> bool: ...
def apply_loop(isa: str, op: str, operands: Sequence[NDArray[Any]], out: NDArray[Any]) -> None: ...
