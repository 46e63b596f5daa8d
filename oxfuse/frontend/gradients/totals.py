"""The sum of what a value's uses contribute to its gradient."""

from collections import deque
from typing import NamedTuple, TypeAlias

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import COMPLEX
from oxfuse.graph.model import Value
from oxfuse.graph.primitives import with_size
from oxfuse.ops.array import Array


class Piece(NamedTuple):
    """A gradient that is `g` from `start` on along an axis, and zero elsewhere."""

    g: Array
    axis: int
    start: Dim

    @property
    def stop(self) -> Dim:
        return self.start + self.g.shape[self.axis]

    def precedes(self, other: "Piece") -> bool:
        return self.axis == other.axis and dims.at_most(self.stop, other.start)


class Rows(NamedTuple):
    """A gradient that is `g` where `take` reads at these indices, and zero elsewhere."""

    g: Array
    indices: Array
    axis: int


Part: TypeAlias = Array | Piece | Rows


class Total:
    """Adds in the order given. Pieces that lie apart are joined first, which changes only signs of zeros.

    So the gradient of a loop over an array's rows costs one copy of the array, not one for each row.
    """

    def __init__(self, value: Value, start: Array | None = None) -> None:
        """With a `start`, the sum goes on in its type, and rows are added to it in place."""
        self._value, self._sum, self._in_place = value, start, start is not None
        self._dtype = value.dtype if start is None else start.dtype
        self._pieces: deque[Piece] = deque()

    def add(self, part: Part) -> None:
        if isinstance(part, Rows):
            self._add_pieces()
            self._add_rows(part)
        elif not isinstance(part, Piece):
            self._add_pieces()
            self._add(_sum_to(part, self._value.shape))
        elif self._pieces and part.precedes(self._pieces[0]):
            self._pieces.appendleft(part)
        else:
            if self._pieces and not self._pieces[-1].precedes(part):
                self._add_pieces()
            self._pieces.append(part)

    def result(self) -> Array | None:
        self._add_pieces()
        return self._sum

    def _add_rows(self, rows: Rows) -> None:
        def added_to(x: Array) -> Array:
            return ops.scatter(x, rows.indices, rows.g, rows.axis, combine="add")

        if self._in_place and self._sum is not None:
            self._sum = added_to(self._sum)
        else:
            self._add(added_to(ops.zeros(self._value.shape, rows.g.dtype)))

    def _add(self, g: Array) -> None:
        g = ops.astype(g if self._value.dtype in COMPLEX else ops.real(g), self._dtype)
        self._sum = g if self._sum is None else self._sum + g

    def _add_pieces(self) -> None:
        if not self._pieces:
            return
        shape, axis, dtype = self._value.shape, self._pieces[0].axis, self._pieces[0].g.dtype

        def gap(size: Dim) -> list[Array]:
            return [ops.zeros(with_size(shape, axis, size), dtype)] if size != 0 else []

        parts: list[Array] = []
        covered: Dim = 0
        for piece in self._pieces:
            parts += *gap(piece.start - covered), piece.g
            covered = piece.stop
        parts += gap(shape[axis] - covered)
        self._pieces.clear()
        self._add(ops.concat(parts, axis) if len(parts) > 1 else parts[0])


def _sum_to(g: Array, shape: Shape) -> Array:
    """Undo a broadcast from `shape`, by one sum."""
    if g.shape == shape:
        return g
    parted: list[Dim] = []
    axes = []
    for size, broadcast in zip((1,) * (g.ndim - len(shape)) + shape, g.shape, strict=True):
        # Only a run shows whether a symbolic size broadcast. There is one copy of it if it did not.
        if size != broadcast:
            axes.append(len(parted))
            parted.append(broadcast // size if size != 0 else 1)
        if size != 1 or size == broadcast:
            parted.append(size)
    return ops.reshape(ops.sum(ops.reshape(g, parted), axes) if axes else g, shape)
