from enum import IntEnum

from oxfuse._kernels.fused import Bytecode
from oxfuse._kernels.kernel import Kernel, LoopNest, Size
from oxfuse._kernels.loops import Loop
from oxfuse._kernels.microkernels import MacroKernel

class Masking(IntEnum):
    NONE = ...
    ADDITIVE = ...
    EXCLUSIVE = ...

class AttentionKernel(Kernel):
    def __init__(
        self,
        nest: LoopNest,
        macro: MacroKernel,
        *,
        softmax: Bytecode,
        softmax_operands: int,
        epilogue: Bytecode,
        depth: Size,
        width: Size,
        keys_row: Size,
        values_row: Size,
        isa: str,
        masking: Masking = ...,
        multiply: Loop | None = None,
    ) -> None: ...
