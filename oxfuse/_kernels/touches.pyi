from collections.abc import Sequence

class Touches:
    def __init__(self, touches: Sequence[tuple[str, int]], destination: int | None = None) -> None: ...
