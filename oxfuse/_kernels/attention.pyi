from oxfuse._kernels.panels import Multiplier
from oxfuse._kernels.program import Program
from oxfuse._kernels.step import Step

class Attention(Step):
    def __init__(
        self, multiplier: Multiplier, weigh: Program, epilogue: Program, weigh_operands: int
    ) -> None: ...
