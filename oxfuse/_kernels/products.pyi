from oxfuse._kernels.panels import Multiplier
from oxfuse._kernels.program import Program
from oxfuse._kernels.step import Step
from oxfuse._kernels.touches import Touches

class Product(Step):
    def __init__(self, multiplier: Multiplier, touches: Touches, epilogue: Program, packed: bool) -> None: ...
