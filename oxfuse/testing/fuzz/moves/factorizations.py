"""Moves that factor stacks of matrices."""

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT32, FLOAT64
from oxfuse.ops.array import Array
from oxfuse.testing.fuzz.moves.table import move
from oxfuse.testing.fuzz.sketch import RUNS, Sketch

# On the reference backend, each step of an iteration takes a millisecond.
_SIZES = (0, 1, 2, 2, 3, 3)


def _size(s: Sketch) -> dims.Dim:
    return s.symbol([s.choose(_SIZES) for _ in range(RUNS)]) if s.chance(0.2) else s.choose(_SIZES)


@move(1)
def elimination(s: Sketch) -> list[Array]:
    dtype, order = s.choose((FLOAT32, FLOAT64)), _size(s)
    front = _size(s), s.choose((1, 2)), order
    a, b = s.operand((*front, order), dtype), s.operand((*front, s.dim()), dtype)
    return [
        *ops.emit_all("lu", ops.astype(s.choose((a, b, b.mT)), FLOAT64)),
        ops.emit("solve", a, b),
        ops.emit("solve_triangular", a, b, lower=s.chance(0.5), unit=s.chance(0.5)),
        ops.emit("cholesky", a + 4 * ops.eye(order, dtype=dtype)),
    ]


@move(1)
def reflection(s: Sketch) -> list[Array]:
    op, order, vectors = s.choose(("qr", "svd", "eigh", "schur")), _size(s), s.chance(0.7)
    rows = order + s.choose((0, 1, 3)) * (op in ("qr", "svd"))
    a = s.operand((_size(s), s.choose((1, 2)), rows, order), FLOAT64)
    if op in ("eigh", "schur"):
        return ops.emit_all(op, a, vectors=vectors)
    return ops.emit_all(op, a, columns=s.choose((rows, order)) if vectors else 0)
