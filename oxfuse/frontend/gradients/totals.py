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
    shape: Shape
    """In which `take` saw the elements."""

    def added_to(self, x: Array) -> Array:
        """In place, whatever the axis."""
        key = (*[slice(None)] * self.axis, self.indices)
        return ops.reshape(ops.update_at(ops.reshape(x, self.shape), key, self.g, "add"), x.shape)


Part: TypeAlias = Array | Piece | Rows


class Total:
    """Adds in the order given. Pieces that lie apart are joined first, which changes only signs of zeros.

    So the gradient of a loop over an array's rows costs one copy of the array, not one for each row.
    """

    def __init__(self, value: Value, start: Array | None = None, rows_last: bool = False) -> None:
        """The sum goes on from `start`, in its type.

        With `rows_last`, those are added in place at the end, so that a loop's step costs only its rows.
        """
        self._value, self._sum, self._rows_last = value, start, rows_last
        self._dtype = value.dtype if start is None else start.dtype
        self._pieces: deque[Piece] = deque()
        self._rows: list[Rows] = []

    def add(self, part: Part) -> None:
        if isinstance(part, Rows) and self._rows_last:
            self._rows.append(part)
        elif isinstance(part, Rows):
            zeros = ops.zeros(part.shape, part.g.dtype)
            self.add(ops.scatter(zeros, part.indices, part.g, part.axis, combine="add"))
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
        for rows in self._rows:
            self._sum = rows.added_to(
                ops.zeros(self._value.shape, self._dtype) if self._sum is None else self._sum
            )
        self._rows.clear()
        return self._sum

    def only_rows(self) -> list[Rows]:
        """The parts, if all are rows that wait to be added."""
        return self._rows if self._sum is None and not self._pieces else []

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
