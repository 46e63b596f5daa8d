from collections.abc import Sequence
from typing import Any

import numpy as np

from oxfuse._kernels.decoding import Decoder
from oxfuse._kernels.kernel import Kernel, Operand, Size
from oxfuse._kernels.loops import Copy, Loop

class GatherKernel(Kernel):
    def __init__(
        self,
        copy: Copy,
        *,
        table: Operand,
        outer: Size,
        indices: Operand,
        result: Operand,
        count: Size,
        size: Size,
        inner: Size,
    ) -> None: ...

class PickKernel(Kernel):
    def __init__(
        self, *, table: Operand, indices: Operand, result: Operand, count: Size, size: Size, inner: Size
    ) -> None: ...

class PositionsKernel(Kernel):
    def __init__(
        self, *, indices: Operand, result: Operand, count: Size, size: Size, inner: Size
    ) -> None: ...

class DecodingGatherKernel(Kernel):
    def __init__(
        self,
        copy: Copy,
        decoder: Decoder,
        *,
        indices: Operand,
        result: Operand,
        count: Size,
        size: Size,
        inner: Size,
    ) -> None: ...

class ScatterKernel(Kernel):
    def __init__(
        self,
        combine: Loop,
        op: str | None,
        *,
        updates: Operand,
        indices: Operand,
        result: Operand,
        count: Size,
        size: Size,
        inner: Size,
    ) -> None: ...

class NumbersKernel(Kernel):
    def __init__(self, *, result: Operand, count: Size, values: Sequence[Size] = ()) -> None: ...

class Count(Loop):
    def __init__(self, operands: Sequence[np.dtype[Any]], result: np.dtype[Any]) -> None: ...
