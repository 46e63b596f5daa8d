from typing import Any

from numpy.typing import NDArray

def suppress(
    boxes: NDArray[Any],
    scores: NDArray[Any],
    eligible: NDArray[Any],
    overlap: NDArray[Any],
    most: NDArray[Any],
) -> NDArray[Any]: ...
