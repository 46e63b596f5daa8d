from collections.abc import Sequence
from typing import Any

import numpy as np

from oxfuse._kernels.kernel import Kernel, Operand, Size

class SortKernel(Kernel):
    def __init__(
        self,
        dtype: np.dtype[Any],
        descending: bool,
        *,
        keys: Operand,
        result: Operand,
        shape: Sequence[Size],
        count: Size,
    ) -> None: ...
