"""The table of moves."""

from collections.abc import Callable

from oxfuse.testing.fuzz.sketch import Move

MOVES: dict[str, Move] = {}
# Each name as many times as its weight. Hypothesis shrinks towards the front.
WEIGHTED: list[str] = []


def move(weight: int) -> Callable[[Move], Move]:
    def register(function: Move) -> Move:
        MOVES[function.__name__] = function
        WEIGHTED.extend([function.__name__] * weight)
        return function

    return register
