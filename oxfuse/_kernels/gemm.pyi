from collections.abc import Sequence
from typing import Protocol

from oxfuse._kernels.decoding import Decoder
from oxfuse._kernels.fused import Bytecode
from oxfuse._kernels.kernel import Kernel, LoopNest, Size
from oxfuse._kernels.microkernels import MacroKernel, PostOpKind

MAX_POST_OPS: int

class _PostOp(Protocol):
    @property
    def kind(self) -> PostOpKind: ...
    @property
    def operand(self) -> int: ...

class GemmKernel(Kernel):
    def __init__(
        self,
        nest: LoopNest,
        macro: MacroKernel,
        *,
        taps: Size,
        depth: Size,
        right_row: Size,
        packed: bool,
        post_ops: Sequence[_PostOp],
        destination: int | None,
        epilogue: Bytecode,
        decoder: Decoder | None = None,
    ) -> None: ...
