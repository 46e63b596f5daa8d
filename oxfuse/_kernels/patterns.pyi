from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

class Pattern:
    def __init__(
        self,
        expression: Any,
        starts: NDArray[Any],
        moves: NDArray[Any],
        classify: Callable[[str], int] | None = None,
    ) -> None: ...
    def matches(self, texts: list[str]) -> NDArray[Any]: ...

def tokens(pattern: Pattern, shortest: int, texts: list[str]) -> tuple[list[str], list[int]]: ...
def separated(separators: list[Pattern], shortest: int, texts: list[str]) -> tuple[list[str], list[int]]: ...
