from collections.abc import Sequence

from oxfuse._kernels.step import Step

class Program:
    def __init__(self, isa: str, instructions: Sequence[object], registers: int, cycles: float) -> None: ...

class Fused(Step):
    def __init__(self, program: Program, whole_rows: bool, square: bool) -> None: ...
