from collections.abc import Sequence
from typing import Any

from oxfuse._kernels.gemm import GemmKernel
from oxfuse._kernels.kernel import LoopNest, Size
from oxfuse._kernels.microkernels import MacroKernel

class ConvAxis:
    def __init__(
        self,
        *,
        inputs: Size,
        outputs: Size,
        taps: Size,
        start: Size,
        stride: Size,
        dilation: Size,
        step: Size,
    ) -> None: ...

class ConvKernel(GemmKernel):
    def __init__(
        self, nest: LoopNest, macro: MacroKernel, *, axes: Sequence[ConvAxis], padding: int = 0, **gemm: Any
    ) -> None: ...
