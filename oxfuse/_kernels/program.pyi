from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from oxfuse._kernels.executor import Executor
from oxfuse._kernels.formulas import Formulas
from oxfuse._kernels.small_loops import Machine

_Array: TypeAlias = NDArray[Any]
_Registers: TypeAlias = Sequence[int]
_Shape: TypeAlias = tuple[int, ...]

class Stopped(Exception): ...
class Statement: ...

class Block:
    def __init__(self, statements: Sequence[Statement]) -> None: ...

class Move(Statement):
    def __init__(self, sources: _Registers, targets: _Registers, spent: _Registers) -> None: ...

class Check(Statement):
    def __init__(
        self,
        formulas: Formulas,
        symbols: _Registers,
        *,
        learnt: _Registers,
        values: _Registers,
        axes: Sequence[int],
    ) -> None: ...

class Segment(Statement):
    def __init__(
        self,
        executor: Executor,
        symbols: _Registers,
        *,
        reads: _Registers,
        writes: _Registers,
        takeovers: Mapping[int, tuple[int, int, bool]],
        repeats: bool,
    ) -> None: ...

class Python(Statement):
    def __init__(
        self,
        function: Callable[[list[_Array], Any, tuple[int, ...]], Sequence[_Array]],
        symbols: _Registers,
        *,
        no_symbols: object,
        counters: _Registers,
        reads: _Registers,
        writes: _Registers,
    ) -> None: ...

class Measure(Statement):
    def __init__(self, size: int, carrier: int, *, most: int, otherwise: Python) -> None: ...

class Branch(Statement):
    def __init__(self, condition: int, then: Block, otherwise: Block) -> None: ...

class Loop(Statement):
    def __init__(
        self, body: Block, if_never: Block, *, count: int, condition: int, iteration: int, counter: int
    ) -> None: ...

class Stack(Statement):
    def __init__(
        self,
        row: int,
        rows: int,
        *,
        counter: int,
        count: int,
        max_bytes: int,
        check: Callable[[int, _Shape, _Shape], None],
        repeats: bool,
    ) -> None: ...

class SmallLoop(Statement):
    def __init__(
        self,
        machine: Machine,
        *,
        count: int,
        condition: int,
        loads: Sequence[_Registers],
        stacks: Sequence[_Registers],
        tables: Sequence[_Registers],
        stores: Sequence[_Registers],
        check: Callable[[int, int], None],
        repeats: bool,
    ) -> None: ...

class Program:
    def __init__(
        self,
        block: Block,
        statements: Sequence[Statement],
        *,
        dtypes: Sequence[np.dtype[Any]],
        symbols: Sequence[str],
        symbol_count: int,
        arguments: _Registers,
        constants: Mapping[int, _Array],
        results: _Registers,
        leaving: Collection[int],
        explain: Callable[[Statement, Exception], Exception],
    ) -> None: ...
    def run(
        self,
        arrays: Sequence[_Array],
        symbols: Mapping[str, int],
        seed: tuple[int, ...],
        donated: Collection[int] = (),
        cancelled: _Array | None = None,
    ) -> list[_Array]: ...
