from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

_Pairs: TypeAlias = Sequence[tuple[NDArray[Any], NDArray[Any]]]

class Repetition:
    def __init__(
        self, count: int, counter: NDArray[Any], go_on: NDArray[Any], carried: _Pairs, stacked: _Pairs
    ) -> None: ...
