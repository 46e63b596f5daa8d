"""The functions of `ox.linalg` that factor nothing."""

from collections.abc import Sequence
from functools import reduce

from numpy.typing import DTypeLike

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph import dims
from oxfuse.ops.array import Array
from oxfuse.ops.matrices.operands import as_matrices, as_square
from oxfuse.ops.matrices.systems import inv
from oxfuse.ops.promotion import Operand


def diagonal(x: Operand, /, *, offset: int = 0) -> Array:
    """Of the last two axes."""
    return ops.diagonal(as_matrices(x), offset, -2, -1)


def trace(x: Operand, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    """The `sum` of `diagonal`."""
    return ops.sum(diagonal(x, offset=offset), -1, dtype=dtype)


def outer(x1: Operand, x2: Operand, /) -> Array:
    """Of two vectors."""
    a, b = ops.asarray(x1), ops.asarray(x2)
    if (a.ndim, b.ndim) != (1, 1):
        raise ShapeRule(f"operands must be vectors, not {dims.show(a.shape)} and {dims.show(b.shape)}")
    return ops.outer(a, b)


@ops.widened
def cross(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Array:
    """Of vectors of three elements along `axis`. The other axes broadcast."""
    a, b = (ops.moveaxis(x, axis, -1) for x in ops.promote(x1, x2))
    for x in (a, b):
        ops.require(x.shape[-1], "equals", 3, lambda: "a cross product needs vectors of three elements")
    elements = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return ops.stack(elements, axis=axis)


@ops.widened
def matrix_power(x: Operand, n: int, /) -> Array:
    """The squares that the bits of `n` select, multiplied from the lowest. If it is negative, of `inv`."""
    a, n = as_square(x), int(ops.to_dim(n))
    if n == 0:
        return ops.broadcast_to(ops.eye(a.shape[-1], dtype=a.dtype), a.shape)
    squares = [inv(a) if n < 0 else a]
    while len(squares) < n.bit_length():
        squares.append(squares[-1] @ squares[-1])
    return reduce(ops.matmul, [square for bit, square in enumerate(squares) if abs(n) >> bit & 1])


def multi_dot(arrays: Sequence[Operand], /) -> Array:
    """`matmul` from the left. The order changes the bits, so sizes never choose it."""
    if len(arrays) < 2:
        raise InvalidAttribute("multi_dot needs at least two arrays")
    return reduce(ops.matmul, arrays[2:], ops.matmul(arrays[0], arrays[1]))
