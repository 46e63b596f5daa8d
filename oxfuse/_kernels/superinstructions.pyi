from collections.abc import Sequence

BLOCKS: int
TEMPORARIES: int

def micro_ops(isa: str) -> dict[str, int]: ...

class Superinstruction: ...

class MicroProgram(Superinstruction):
    def __init__(self, isa: str, width: int, code: Sequence[int], sizes: Sequence[int]) -> None: ...
