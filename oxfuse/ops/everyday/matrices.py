"""Matrices with a pattern, and the products that `ops/linalg.py` lacks."""

from numpy.typing import DTypeLike

from oxfuse import ops
from oxfuse.errors import ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import BOOL, INT64
from oxfuse.ops import Array, Operand


def vector(x: Operand, what: str) -> Array:
    x = ops.asarray(x)
    if x.ndim != 1:
        raise ShapeRule(f"{what} must be a vector, not of shape {dims.show(x.shape)}")
    return x


def identity(n: Dim, /, dtype: DTypeLike | None = None) -> Array:
    return ops.eye(n, dtype=dtype)


def diag(x: Operand, /, k: int = 0) -> Array:
    """Diagonal `k` of a matrix, or the matrix that has a vector there."""
    x, k = ops.asarray(x), int(ops.to_dim(k))
    if x.ndim == 2:
        return ops.diagonal(x, k)
    padded = ops.pad(vector(x, "what is not a matrix"), (0, abs(k)))
    return ops.where(ops.eye(padded.size, k=k, dtype=BOOL), padded[:, None] if k > 0 else padded, False)


def trace(
    x: Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Array:
    """As `numpy.trace`: the sum of `diagonal`."""
    return ops.sum(ops.diagonal(x, offset, axis1, axis2), -1, dtype=dtype)


def vander(x: Operand, /, N: Dim | None = None, increasing: bool = False) -> Array:
    """A column for each power of `x` below `N`. Each power is the one before it times `x`."""
    x = vector(x, "x")
    x = x if x.dtype.kind not in "biu" else ops.astype(x, ops.result_type(x, INT64))
    factors = ops.where(ops.iota(x.size if N is None else N) == 0, True, x[:, None])
    powers = ops.cumulative_prod(factors, 1)
    return powers if increasing else ops.flip(powers, 1)


def inner(x1: Operand, x2: Operand, /) -> Array:
    """One matrix product over the last axis of each."""
    a, b = ops.promote(x1, x2)
    return ops.tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else ops.multiply(x1, x2)


def vdot(x1: Operand, x2: Operand, /) -> Array:
    """`vecdot` of all the elements."""
    return ops.vecdot(*(x.ravel() for x in ops.promote(x1, x2)))


def cross(x1: Operand, x2: Operand, /, *, axis: int | None = None) -> Array:
    """`linalg.cross`, by default along the last axis."""
    from oxfuse.ops import matrices  # It is slow to import.

    return matrices.cross(x1, x2, axis=-1 if axis is None else axis)


def kron(x1: Operand, x2: Operand, /) -> Array:
    """A block for each element of `x1`: that element times `x2`."""
    a, b = ops.promote(x1, x2)
    rank = max(a.ndim, b.ndim)
    outer, block = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = ops.reshape(a, [n for size in outer for n in (size, 1)])
    b = ops.reshape(b, [n for size in block for n in (1, size)])
    return ops.reshape(a * b, [m * n for m, n in zip(outer, block)])
