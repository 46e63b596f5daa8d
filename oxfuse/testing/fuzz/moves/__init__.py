"""A move adds a few nodes to a sketch, and returns the values that later ones may use.

It need not be careful about shapes and types: the sketch undoes a move that does not fit.
"""

from oxfuse.testing.fuzz.moves import (  # noqa: F401
    contractions,
    elementwise,
    encodings,
    factorizations,
    host,
    loops,
    movement,
    reductions,
)
from oxfuse.testing.fuzz.moves.table import MOVES, WEIGHTED

__all__ = ["MOVES", "WEIGHTED"]
