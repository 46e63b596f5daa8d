from collections.abc import Iterable, Sequence

class Size:
    def __init__(self, index: int) -> None: ...

class Operand:
    def __init__(
        self, buffer: int, *, offset: Size, row: Size, step: Size, outer: Iterable[Size] = ()
    ) -> None: ...

class LoopNest:
    def __init__(
        self, *, outer: Sequence[Size], rows: Size, cols: Size, operands: Sequence[Operand]
    ) -> None: ...

class Kernel: ...
