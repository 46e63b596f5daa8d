from enum import IntEnum

from oxfuse._kernels.fused import Bytecode
from oxfuse._kernels.kernel import Kernel, LoopNest
from oxfuse._kernels.loops import Loop

class Order(IntEnum):
    IN_LANES = ...
    IN_TURN = ...
    RUNNING = ...

class ColumnKernel(Kernel):
    def __init__(
        self,
        nest: LoopNest,
        order: Order,
        *,
        sweep: Bytecode,
        finish: Bytecode,
        combine: Loop,
        identity: int,
        divide: Loop | None,
        direct: Loop | None,
        source: int,
        laps: bool,
    ) -> None: ...
