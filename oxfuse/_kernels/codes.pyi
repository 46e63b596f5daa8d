from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxfuse._kernels.loops import Loop

class CodeLoop(Loop):
    def __init__(
        self,
        name: str,
        operands: Sequence[np.dtype[Any]],
        result: np.dtype[Any],
        isa: str,
        *,
        has_scale: bool = False,
        table: NDArray[np.uint8] | None = None,
        constants: Sequence[tuple[float, float]] | None = None,
    ) -> None: ...
