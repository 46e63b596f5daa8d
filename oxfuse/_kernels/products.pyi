from oxfuse._kernels.panels import Multiplier
from oxfuse._kernels.program import Program
from oxfuse._kernels.step import Step

class Product(Step):
    def __init__(self, multiplier: Multiplier, epilogue: Program, packed: bool) -> None: ...
