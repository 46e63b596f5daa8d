from typing import Any

import numpy as np

from oxfuse._kernels.step import Step

class Take(Step):
    def __init__(self, wide: bool) -> None: ...

class Scatter(Take):
    def __init__(self, wide: bool, isa: str, combine: str, dtype: np.dtype[Any]) -> None: ...

class Iota(Step): ...
class CopyWords(Step): ...
