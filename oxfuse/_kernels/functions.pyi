import numpy as np
from numpy.typing import NDArray

def evaluate(isa: str, name: str, x: NDArray[np.float32], out: NDArray[np.float32]) -> None: ...
