from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from oxfuse._kernels.kernel import Kernel

_Array: TypeAlias = NDArray[Any]

class IndexFault(Exception): ...

class Repetition:
    def __init__(
        self,
        count: int,
        counter: _Array,
        go_on: _Array,
        carried: Sequence[tuple[_Array, _Array]],
        stacked: Sequence[tuple[_Array, _Array]],
    ) -> None: ...

class Binding:
    arena_bytes: int
    outputs: list[tuple[tuple[int, ...], np.dtype[Any]]]
    def new_outputs(self) -> list[_Array]: ...

class Executor:
    def __init__(
        self,
        kernels: Sequence[Kernel],
        *,
        dtypes: Sequence[np.dtype[Any]],
        slots: int,
        constants: Sequence[_Array],
        threads: int,
    ) -> None: ...
    def bind(
        self,
        sizes: NDArray[np.int64],
        *,
        buffer_bytes: Sequence[int],
        outputs: Sequence[tuple[tuple[int, ...], np.dtype[Any]]],
        skipped: Collection[int] = (),
    ) -> Binding: ...
    def run(
        self,
        binding: Binding,
        arrays: list[_Array],
        times: _Array | None = None,
        loop: Repetition | None = None,
        cancelled: _Array | None = None,
    ) -> bool: ...
