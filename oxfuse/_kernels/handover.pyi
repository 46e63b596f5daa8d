from collections.abc import Sequence
from typing import Any

def handed_over(
    results: list[Any], arrays: Sequence[object], donated: Sequence[int], sequences: tuple[type, ...]
) -> list[Any]: ...
