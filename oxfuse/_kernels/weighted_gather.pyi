from oxfuse._kernels.kernel import Kernel, Operand, Size
from oxfuse._kernels.loops import Copy, Loop

class WeightedGatherKernel(Kernel):
    def __init__(
        self,
        isa: str,
        copy: Copy,
        convert: Loop | None,
        *,
        table: Operand,
        indices: Operand,
        weights: Operand,
        result: Operand,
        outer: Size,
        size: Size,
        inner: Size,
        taps: Size,
        picks: Size,
        from_left: bool,
    ) -> None: ...
