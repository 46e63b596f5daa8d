from typing import Any

from numpy.typing import NDArray

from oxfuse._kernels.kernel import Kernel, Operand, Size

class TreesKernel(Kernel):
    def __init__(
        self, tables: Any, combine: str, neutral: float, *, x: Operand, result: Operand, rows: Size
    ) -> None: ...

def keys_of(numbers: NDArray[Any]) -> NDArray[Any]: ...
