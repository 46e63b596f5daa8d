import numpy as np
from numpy.typing import NDArray

BOUNDS_ARE_CHECKED: bool

def aligned_bytes(size: int) -> NDArray[np.uint8]: ...
