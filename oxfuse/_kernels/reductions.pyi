from collections.abc import Mapping
from typing import Any

import numpy as np

from oxfuse._kernels.loops import Loop

FOLD_OPS: Mapping[str, int]

class Fold(Loop):
    def __init__(self, source: np.dtype[Any], result: np.dtype[Any], op: str) -> None: ...
