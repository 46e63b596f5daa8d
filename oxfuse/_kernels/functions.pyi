import numpy as np
from numpy.typing import NDArray

from oxfuse._kernels.superinstructions import Superinstruction

class PowerEstimate(Superinstruction):
    def __init__(self, isa: str) -> None: ...

def evaluate(isa: str, name: str, x: NDArray[np.float32], out: NDArray[np.float32]) -> None: ...
