from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

def has_loop(op: str, operand: str, result: str) -> bool: ...
def apply_loop(isa: str, op: str, operands: Sequence[NDArray[Any]], out: NDArray[Any]) -> None: ...
