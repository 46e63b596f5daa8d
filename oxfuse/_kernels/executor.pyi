from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from oxfuse._kernels.formulas import Formulas
from oxfuse._kernels.kernel import Kernel, Size

_Array: TypeAlias = NDArray[Any]

class IndexFault(Exception): ...

class Binding:
    outputs: list[tuple[tuple[int, ...], np.dtype[Any]]]
    def new_outputs(self) -> list[_Array]: ...

class Executor:
    def __init__(
        self,
        kernels: Sequence[Kernel],
        formulas: Formulas,
        *,
        dtypes: Sequence[np.dtype[Any]],
        buffer_bytes: Sequence[Size],
        shapes: Sequence[Sequence[Size]],
        constants: Sequence[_Array],
        threads: int,
    ) -> None: ...
    def bind(self, symbols: Mapping[str, int], skipped: Collection[int] = ()) -> Binding: ...
    def run(
        self,
        binding: Binding,
        arrays: list[_Array],
        times: _Array | None = None,
        cancelled: _Array | None = None,
    ) -> bool: ...
