from typing import TypeAlias

from oxfuse._kernels.kernel import Kernel, Operand, Size

_Stack: TypeAlias = tuple[Operand, Size, Size, bool]

class MatrixKernel(Kernel):
    def __init__(
        self, isa: str, *, operands: list[_Stack], results: list[_Stack], batch: Size, is_float32: bool
    ) -> None: ...
